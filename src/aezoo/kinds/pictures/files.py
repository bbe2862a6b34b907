"""Picture files, of which no more is read than is asked for, and several at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from aezoo.data.samples import reading
from aezoo.files import sha256
from aezoo.kinds.pictures import decoding
from aezoo.threads import Result, threaded_map, usable_cores

_MOST_THREADS = 8
"""Each may hold a whole photograph."""
_LEAST_SHARED_BYTES = 4096
"""Smaller files keep Python busier than the decoder, and threads would only slow them."""


@dataclass(eq=False, slots=True)
class PictureFile:
    """It remembers the little that is asked of it again: its header, thumbnail and digest."""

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


def in_parallel(
    read: Callable[[PictureFile], Result], files: Sequence[PictureFile]
) -> Iterator[Result]:
    """`map`, with several files at a time."""
    is_worth_it = len(files) > 1 and _size(files[0].path) >= _LEAST_SHARED_BYTES
    return threaded_map(read, files, min(usable_cores(), _MOST_THREADS) if is_worth_it else 1)


def _size(path: Path) -> int:
    with reading(path, "a picture"):
        return path.stat().st_size
