"""Picture files, of which no more is read than is asked for, and several at a time."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from aezoo.data.pictures import decoding
from aezoo.data.samples import reading
from aezoo.files import sha256

Result = TypeVar("Result")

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
    """`map`, in threads that keep only a few files ahead of the caller."""
    workers = min(len(files), os.cpu_count() or 1, _MOST_THREADS)
    if workers < 2 or _size(files[0].path) < _LEAST_SHARED_BYTES:
        yield from map(read, files)
        return
    running: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for file in files:
            if len(running) == 2 * workers:
                yield running.popleft().result()
            running.append(pool.submit(read, file))
        while running:
            yield running.popleft().result()


def _size(path: Path) -> int:
    with reading(path, "a picture"):
        return path.stat().st_size
