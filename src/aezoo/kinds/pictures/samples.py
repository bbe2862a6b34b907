"""Samples that are picture files."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from aezoo.data import limits
from aezoo.data.samples import Samples, array_content
from aezoo.kinds.pictures import decoding
from aezoo.kinds.pictures.files import PictureFile, in_parallel
from aezoo.kinds.pictures.masks import Mask
from aezoo.progress import bar
from aezoo.threads import Result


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
        # A file's name need not be valid text, but output must be.
        return [os.fsencode(path).decode(errors="backslashreplace") for path in self.paths]

    @property
    def files(self) -> Sequence[PictureFile]:
        return self.held_files or list(map(PictureFile, self.paths))

    def each(self, read: Callable[[PictureFile], Result]) -> Iterator[Result]:
        """What `read` makes of each file, in order. Several are read at once."""
        if self.held_files is None:  # a chunk, whose progress is that of all the chunks
            yield from in_parallel(read, self.files)
            return
        with bar(f"reading {self.origin}", len(self)) as advance:
            for result in in_parallel(read, self.files):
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
