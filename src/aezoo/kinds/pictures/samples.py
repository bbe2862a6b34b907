"""Samples that are picture files. No more of a file is read than is asked for."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from aezoo.data import limits
from aezoo.data.samples import Samples, array_content, path_text, reading
from aezoo.files import sha256
from aezoo.kinds.pictures import decoding
from aezoo.kinds.pictures.masks import Mask, is_good
from aezoo.progress import bar
from aezoo.threads import Result, threaded_map, usable_cores

_MOST_THREADS = 8
"""Each may hold a whole photograph."""
_LEAST_SHARED_BYTES = 4096
"""Smaller files keep Python busier than the decoder, and threads would only slow them."""

_GRID = 6
"""A sketch has this many pixels a side."""


@dataclass(eq=False, slots=True)
class PictureFile:
    """One file, which remembers what is asked of it again: its header, thumbnail and digest."""

    path: Path
    _header: decoding.Header | None = None
    _thumbnail: decoding.Picture | None = None
    _digest: bytes | None = None

    def header(self) -> decoding.Header:
        if self._header is None:
            self._header, self._thumbnail = decoding.inspect(self.path)
        return self._header

    def thumbnail(self) -> decoding.Picture:
        """The picture at the size that is kept for a model which asks for no other."""
        if self._thumbnail is None:
            self._thumbnail = decoding.decode(self.path)
        return self._thumbnail

    def digest(self) -> bytes:
        """Of the file's bytes."""
        if self._digest is None:
            with reading(self.path, "a picture"):
                self._digest = bytes.fromhex(sha256(self.path))
        return self._digest


@dataclass(frozen=True, eq=False, kw_only=True)
class PictureSamples(Samples):
    labelled_by_folder = True

    paths: Sequence[Path]
    masks: Sequence[Mask] | None = None
    """Where each picture's defects are, if the data says."""
    held_files: Sequence[PictureFile] | None = None
    """What has been read of the files, where that will be needed more than once."""

    @property
    def names(self) -> Sequence[str]:
        return list(map(path_text, self.paths))

    @property
    def files(self) -> Sequence[PictureFile]:
        return self.held_files or list(map(PictureFile, self.paths))

    def each(self, read: Callable[[PictureFile], Result]) -> Iterator[Result]:
        """What `read` makes of each file, in order. Several are read at once."""
        files, threads = self.files, 1
        if len(files) > 1:
            with reading(files[0].path, "a picture"):
                if files[0].path.stat().st_size >= _LEAST_SHARED_BYTES:
                    threads = min(usable_cores(), _MOST_THREADS)
        if self.held_files is None:  # a chunk, whose progress is that of all the chunks
            yield from threaded_map(read, files, threads)
            return
        with bar(f"reading {self.origin}", len(self)) as advance:
            for result in threaded_map(read, files, threads):
                yield result
                advance()

    def pictures(self, pixels: int = limits.KEPT_PIXELS) -> Iterator[decoding.Picture]:
        """Each picture, shrunk no further than to `pixels`."""
        if pixels > limits.KEPT_PIXELS:
            return self.each(lambda file: decoding.decode(file.path, pixels))
        if self.held_files is None:
            return self.each(lambda file: decoding.decode(file.path))
        return self.each(PictureFile.thumbnail)

    def held(self) -> Self:
        """These samples with their headers read, and their small pictures decoded."""
        held, values = replace(self, held_files=self.files), 0
        for count, header in enumerate(held.each(PictureFile.header), 1):
            values += min(header.height * header.width, limits.KEPT_PIXELS)
            # Judged from the first few, so that nobody waits an hour for a refusal.
            if count % 100 == 0:
                limits.check_size(self.origin, len(self), values // count)
        return held

    def why_no_labels(self) -> str:
        return (
            f"{self.origin} has no labels. Put each class's pictures in a folder of its own, or "
            "add a table with the columns file and label. If all the pictures are normal ones, "
            "fit a detector with --normal good."
        )

    def labels_are_text(self) -> bool:
        """They are if they are the names of folders."""
        if self.labels is None:
            return False
        first = int(np.argmax(self.labels != ""))
        return self.labels[first] in self.paths[first].parts

    def sample_files(self) -> Sequence[Path]:
        return [*self.paths, *(path for mask in self.masks or () for path in mask.paths)]

    @property
    def are_large(self) -> bool:
        return True

    def sketch(self) -> np.ndarray:
        return np.stack([_few_pixels(each.values) / (each.white or 1) for each in self.pictures()])

    def fingerprints(self) -> np.ndarray:
        """Digests of the thumbnails, so that no picture is resized for them."""
        return np.frombuffer(b"".join(self.each(_pixel_digest)), np.uint8).reshape(len(self), 1, -1)

    def _values_with(self, test: Self) -> dict[str, Any]:
        masks = None
        if test.masks is not None:
            # A training picture without masks is either good or not known.
            labels = [""] * len(self) if self.labels is None else self.labels.tolist()
            classes = set(labels)
            own = self.masks or [Mask(good=is_good(label, classes)) for label in labels]
            masks = [*own, *test.masks]
        files = [*self.files, *test.files]
        return {"paths": [*self.paths, *test.paths], "held_files": files, "masks": masks}

    def _values_at(self, indices: np.ndarray) -> dict[str, Any]:
        own = {"paths": self.paths, "masks": self.masks, "held_files": self.held_files}
        return {name: [each[i] for i in indices] for name, each in own.items() if each is not None}

    def _content(self) -> Iterator[bytes | memoryview]:
        yield from self.each(_file_content)
        yield from (mask.digest() for mask in self.masks or ())


def _file_content(file: PictureFile) -> bytes:
    """The pixels, where the thumbnail has them all; and otherwise the file's bytes."""
    if file.header().height * file.header().width > limits.KEPT_PIXELS:
        return file.digest()
    picture = file.thumbnail()
    white = b"" if picture.values.dtype == np.uint8 else repr(picture.white).encode()
    return b"".join([*array_content(picture.values), white])


def _pixel_digest(file: PictureFile) -> bytes:
    """Of its pixels, since a copy may have been saved again, or with other metadata."""
    return hashlib.sha256(b"".join(array_content(file.thumbnail().values))).digest()


def _few_pixels(picture: np.ndarray) -> np.ndarray:
    rows, columns = ((np.arange(_GRID) * 2 + 1) * side // (2 * _GRID) for side in picture.shape[:2])
    return picture[np.ix_(rows, columns)].reshape(_GRID**2, -1).mean(axis=1)
