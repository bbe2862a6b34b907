"""Masks, which show where a picture's defects are, and which files are masks.

A mask is named after a picture, and is set apart from it: by a word such as "mask" in its own name
or a folder's, or just by its format. People in masks are such pictures too, so the files must also
be black and white where their pictures are not, unless they lie in folders named after the classes.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from aezoo.data.samples import listed, reading
from aezoo.errors import AezooError, counted
from aezoo.files import sha256
from aezoo.kinds.part_names import words
from aezoo.kinds.pictures import decoding

UNKNOWN = -1
_MOST_NUMBERED = 31
"""A mask with no larger value numbers its defects. A brighter one is a picture of them."""

_MARKS = r"masks?|ground[-_ ]?truths?|gt|labels?|annotations?|seg|segmentations?"
_MARKED = re.compile(rf"(?<![a-z])({_MARKS})(?![a-z])|(?<=[a-z])mask$")
_ADDED = re.compile(rf"(?<=.)[-_. ]?(?<![a-z])({_MARKS})[-_ ]?\d*$|^({_MARKS}|image|img)[-_. ]?")
"""What tells the names of a picture and its masks apart, as in 7_mask_2, or img_7 and gt_7."""
_ONLY_MASKS = re.compile(r"masks?|ground[-_ ]?truths?")
"""Black-and-white files in such a folder are no class, even if they match no picture."""
_LOOKED_AT, _LOOKED_SIDE = 7, 256


class Mask(NamedTuple):
    paths: tuple[Path, ...] = ()
    """One picture's mask files, each of which shows some of its defects."""
    good: bool = False
    """Whether a picture without a mask file is known to have no defect."""

    def digest(self) -> bytes:
        if not self.paths:
            return b"good" if self.good else b"unknown"
        return b"".join(map(_digest, self.paths))

    def values(self, height: int, width: int) -> np.ndarray:
        """int8 at this size: 1 where at least half of a pixel is defect, and elsewhere 0."""
        if not self.paths:
            return np.full((height, width), 0 if self.good else UNKNOWN, np.int8)
        from PIL import Image

        size, box = (width, height), Image.Resampling.BOX
        shares = [Image.fromarray(_defects(path)).resize(size, box) for path in self.paths]
        return (np.max(list(map(np.asarray, shares)), axis=0) >= 127).astype(np.int8)


def _digest(path: Path) -> bytes:
    with reading(path, "a mask"):
        return sha256(path).encode()


def _defects(path: Path) -> np.ndarray:
    """uint8 (height, width), 255 at a defect."""
    levels = decoding.brightness(path)
    most = float(levels.max())
    # Half the brightest, for the sake of soft edges and of a JPEG's ripples.
    defect = levels > (most / 2 if most > _MOST_NUMBERED or levels.dtype.kind == "f" else 0)
    return defect * np.uint8(255)


def is_good(label: str, training_classes: Collection[str]) -> bool:
    """Whether this is the class of pictures without defects."""
    return label.casefold() in ("good", "ok", "normal") or set(training_classes) == {label}


def is_marked(name: str) -> bool:
    """Whether a folder's name says that it may hold masks."""
    return bool(_MARKED.search(words(name)))


def folded_name(name: str) -> str:
    """A file's name without what file systems differ in: case, and how accents are stored."""
    return unicodedata.normalize("NFC", name).casefold()


@lru_cache(maxsize=1024)
def _words(folders: tuple[str, ...]) -> frozenset[str]:
    return frozenset(words(" ".join(folders)).split())


@dataclass
class MaskFiles:
    pictures: list[Path]
    """The files that are no masks."""
    others: list[Path] = field(default_factory=list)
    """The masks that lay among them."""
    by_picture: dict[Path, list[Path]] | None = None
    """None if there are no masks."""

    def of(
        self, paths: Sequence[Path], labels: Sequence[str], trained: Collection[str] = ()
    ) -> list[Mask] | None:
        """Each picture's masks. `trained` has the classes of a training part, if there is one."""
        if self.by_picture is None:
            return None
        own = [tuple(self.by_picture.get(path, ())) for path in paths]
        masked = {label for label, files in zip(labels, own, strict=True) if files}
        # Whatever it is called, the only class without masks is the one without defects.
        clear = trained or (set(labels) - masked - {""} if masked else ())
        return [Mask(f, is_good(label, clear)) for label, f in zip(labels, own, strict=True)]

    def note(self, origin: Path, notes: list[str]) -> None:
        if self.others:
            names = [path.relative_to(origin).as_posix() for path in self.others]
            notes.append(
                f"{origin}: took {counted(len(self.others), 'file')} as masks, and not as "
                f"pictures: {listed(names, 3)}."
            )


class _File(NamedTuple):
    path: Path
    folders: tuple[str, ...]
    stem: str

    @classmethod
    def of(cls, path: Path) -> "_File":
        *folders, name = folded_name(path.as_posix()).split("/")
        return cls(path, tuple(folders), name.rpartition(".")[0])


class _Suspects(NamedTuple):
    """Files that are all masks, or none of them."""

    files: list[_File]
    depth: int | None = None
    """The number of folders down to the one that marks them, if one does."""


_ByName = dict[tuple[tuple[str, ...], str], list[_File]]
"""The files of one name at any depth below a folder."""


def find_masks(
    root: Path, paths: list[Path], beside: dict[Path, list[Path]] | None = None
) -> MaskFiles:
    """Tell the masks from the pictures among `paths`, which lie below `root`.

    `beside` has further marked folders with their files, none of which is a picture of the data.
    """
    files, top = list(map(_File.of, paths)), len(root.parts)
    outside = [
        _Suspects(list(map(_File.of, own)), len(folder.parts))
        for folder, own in (beside or {}).items()
    ]
    if not (suspects := [*outside, *_suspects(files, top)]):
        return MaskFiles(paths)
    classes = {name for file in files for name in file.folders[top : top + 1]}
    classes = {name for name in classes if not is_marked(name)}
    by_name: _ByName = defaultdict(list)
    for file in files:
        name = _ADDED.sub("", file.stem)
        for depth in 0, *range(top + 1, len(file.folders) + 1):
            by_name[file.folders[:depth], name].append(file)
    masks: set[Path] = set()
    by_picture = defaultdict(list)
    for own, depth in suspects:
        own = [file for file in own if file.path not in masks]
        named = _namesakes(_Suspects(own, depth), by_name, masks)
        drawn = [mask.path for mask in named]
        pictures = [each[0].path for each in named.values()]
        if not named and depth == top + 1 and own and _ONLY_MASKS.fullmatch(own[0].folders[top]):
            drawn = [file.path for file in own]
            pictures = sorted(set(paths) - set(drawn))
        by_class = any(classes & {*file.folders[depth : depth + 1]} for file in own if depth)
        if by_class or (pictures and _are_drawn(drawn) and not _are_drawn(pictures)):
            masks.update(file.path for file in own)
            for mask, candidates in named.items():
                if picture := _nearest(mask, candidates):
                    by_picture[picture.path].append(mask.path)
    pictures, others = ([p for p in paths if (p in masks) == is_mask] for is_mask in (False, True))
    return MaskFiles(pictures, others, dict(by_picture) if masks else None)


def _suspects(files: list[_File], top: int) -> list[_Suspects]:
    """Each marked folder's files; each folder's marked files; each non-JPEG with a twin."""
    by_folder = defaultdict(list)
    for file in files:
        by_folder[file.folders].append(file)
    below: dict[tuple[str, ...], list[_File]] = defaultdict(list)
    named, twins = [], []
    for folders, own in by_folder.items():
        for depth in range(top + 1, len(folders) + 1):
            if is_marked(own[0].path.parts[depth - 1]):
                below[folders[:depth]] += own
        named.append(_Suspects([file for file in own if _MARKED.search(file.stem)]))
        if len({file.stem for file in own}) < len(own):
            counts = Counter(file.stem for file in own)
            twins += [
                _Suspects([file]) for file in own if counts[file.stem] > 1 and not _jpeg(file)
            ]
    marked = [_Suspects(below[folders], len(folders)) for folders in sorted(below)]
    return [each for each in (*marked, *named, *twins) if each.files]


def _jpeg(file: _File) -> bool:
    return file.path.suffix.lower() in (".jpg", ".jpeg")


def _namesakes(suspects: _Suspects, by_name: _ByName, masks: set[Path]) -> dict[_File, list[_File]]:
    """The pictures that each suspect is named after: those close by, or else those anywhere."""
    files, depth = suspects
    own, found = {file.path for file in files}, {}
    for close in True, False:
        for file in files:
            within = file.folders[: depth - 1 if depth else None] if close else ()
            below = file.folders[depth:] if depth else ()
            # Its last folder may be named after the picture, and have all of that one's masks.
            for name, folders in [(file.stem, below), *((last, below[:-1]) for last in below[-1:])]:
                if named := [
                    each
                    for each in by_name.get((within, _ADDED.sub("", name)), ())
                    if all(map(each.folders.__contains__, folders))
                    and not (each.path in own or each.path in masks)
                ]:
                    found[file] = named
                    break
        if found:
            break
    return found


def _nearest(mask: _File, pictures: list[_File]) -> _File | None:
    """The one whose folders are named most like the mask's; of several, the one with defects."""
    shared = [
        (
            len(_words(mask.folders) & _words(each.folders)),
            not any(is_good(folder, ()) for folder in each.folders),
            each.stem in mask.stem,
        )
        for each in pictures
    ]
    best = max(shared)
    return pictures[shared.index(best)] if shared.count(best) == 1 else None


def _are_drawn(paths: list[Path]) -> bool:
    """Whether most of a few of these files are black and white."""
    some = paths[:: max(1, len(paths) // _LOOKED_AT)][:_LOOKED_AT]
    return 2 * sum(map(_is_drawn, some)) > len(some)


def _is_drawn(path: Path) -> bool:
    """Black with a few flat shades, or else black and white but for soft edges and ripples."""
    try:
        values = decoding.brightness(path)
    except AezooError:  # which is reported when the file is used
        return False
    step = 1 + max(values.shape) // _LOOKED_SIDE
    levels, counts = np.unique(values[::step, ::step], return_counts=True)
    if len(levels) <= 16:
        return bool(levels[0] == 0 or (len(levels) == 1 and levels[0] == 255))
    return bool(np.average(abs(levels / levels[-1] - 0.5) > 0.44, weights=counts) >= 0.9)
