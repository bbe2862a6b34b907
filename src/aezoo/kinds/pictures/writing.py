"""Prepared pictures written back: as a folder of PNGs, one sheet of them, or an array."""

import math
import tempfile
from collections.abc import Iterable, Iterator
from itertools import count, islice
from pathlib import Path

import numpy as np

from aezoo.data.preparation import Preparation
from aezoo.errors import AezooError
from aezoo.files import PARTIAL, check_destination, replacing, writing
from aezoo.output import NamedRuns, write_npz
from aezoo.progress import log

SHEET_PICTURES = 100


def write_pictures(
    path: Path, preparation: Preparation, runs: NamedRuns, inputs: Iterable[Path]
) -> None:
    """See `aezoo.model.abilities.Writer`."""
    suffix, channels = path.suffix.lower(), preparation.shape[2]
    with writing(path):
        is_folder = path.is_dir() or not (suffix or path.exists())
    if channels not in (1, 3, 4) and (is_folder or suffix != ".npz"):
        raise AezooError(f"pictures of {channels} channels need an .npz file, not {path}.")
    if is_folder:  # which only gains files, so that no input is at risk
        _picture_folder(path, preparation, runs)
    elif suffix in (".npz", ".png"):
        check_destination(path, [suffix], inputs)
        (write_npz if suffix == ".npz" else _sheet)(path, preparation, runs)
    else:
        raise AezooError(f"cannot write pictures to {path}. Name a folder, a .png or an .npz file.")


def _pictures(preparation: Preparation, runs: NamedRuns) -> Iterator[tuple[str, np.ndarray]]:
    for names, x in runs:
        pictures = np.rint(np.clip(np.asarray(x), 0, 1) * 255).astype(np.uint8)
        yield from zip(names, pictures.reshape(-1, *preparation.shape), strict=True)


def _save_png(picture: np.ndarray, path: Path) -> None:
    from PIL import Image

    Image.fromarray(picture[..., 0] if picture.shape[2] == 1 else picture).save(path, "PNG")


def _sheet(path: Path, preparation: Preparation, runs: NamedRuns) -> None:
    pictures = [p for _, p in islice(_pictures(preparation, runs), SHEET_PICTURES + 1)]
    if not pictures:
        raise AezooError(f"there are no pictures to write to {path}.")
    if len(pictures) > SHEET_PICTURES:
        pictures.pop()
        log.warning(
            "%s shows the first %d pictures. Name a folder to get all.", path, len(pictures)
        )
    height, width, channels = preparation.shape
    across = math.ceil(math.sqrt(len(pictures)))
    down = math.ceil(len(pictures) / across)
    sheet = np.full((down * (height + 1) - 1, across * (width + 1) - 1, channels), 128, np.uint8)
    for index, picture in enumerate(pictures):
        top, left = index // across * (height + 1), index % across * (width + 1)
        sheet[top : top + height, left : left + width] = picture
    with replacing(path) as scratch:
        _save_png(sheet, scratch)


def _picture_folder(path: Path, preparation: Preparation, runs: NamedRuns) -> None:
    """A PNG for each sample, called after it. A name that is taken gets -2, -3 and so on."""
    with writing(path):
        taken = {file.name.casefold() for file in path.iterdir()} if path.is_dir() else set()
    tries: dict[str, int] = {}

    def fill(folder: Path) -> None:
        for name, picture in _pictures(preparation, runs):
            stem = Path(name).stem.lstrip(".").encode()[:200].decode(errors="ignore") or "sample"
            for number in count(tries.get(stem, 1)):
                file = f"{stem}.png" if number == 1 else f"{stem}-{number}.png"
                if file.casefold() not in taken:
                    break
                tries[stem] = number + 1
            taken.add(file.casefold())
            _save_png(picture, folder / file)

    if not path.is_dir():
        with replacing(path) as scratch:
            scratch.mkdir()
            fill(scratch)
        return
    with writing(path), tempfile.TemporaryDirectory(prefix=PARTIAL, dir=path) as waiting:
        fill(Path(waiting))
        for file in list(Path(waiting).iterdir()):
            file.rename(path / file.name)
    if tries:
        log.info("%s: names that were taken got a number, as in %s-2.png.", path, next(iter(tries)))
