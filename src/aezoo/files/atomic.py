"""Writing files and folders so that a crash leaves either the old one or the new one, whole."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from aezoo.errors import AezooError

PARTIAL = ".partial-"
"""How the name of something still being written begins."""


class WriteError(AezooError):
    """The disk is full, or refuses the write."""


@contextmanager
def writing(path: Path | str) -> Iterator[None]:
    """Name `path` and the cause when the system refuses a write inside the block."""
    try:
        yield
    except OSError as error:
        cause = "the disk is full" if error.errno == errno.ENOSPC else error.strerror or error
        raise WriteError(f"cannot write {path}: {cause}.") from error


def is_stream(path: Path) -> bool:
    """Whether `path` is a device, a pipe, or an open file's alias such as /dev/stdout."""
    alias = path.parent in (Path("/dev"), Path("/dev/fd")) and path.is_file()
    return alias or (path.exists() and not (path.is_file() or path.is_dir()))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path. The file or folder made there takes `path`'s place on success.

    A folder can only take the place of nothing, or of an empty folder. A link is written through,
    and a device or pipe is written to directly.
    """
    if is_stream(path):
        with writing(path):
            yield path
        return
    final = path.resolve()
    # The suffix stays, because writers choose their format by it.
    scratch = final.with_name(f"{PARTIAL}{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        with writing(path):
            final.parent.mkdir(parents=True, exist_ok=True)
            yield scratch
            for written in (scratch, *scratch.rglob("*")):
                if written.is_file():
                    with written.open("r+b") as handle:
                        os.fsync(handle.fileno())
            if final.is_file() and scratch.is_file():
                shutil.copymode(final, scratch)
            scratch.replace(final)
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch, ignore_errors=True)
        elif scratch.exists():
            scratch.unlink()


def discard(folder: Path) -> None:
    """Remove a folder, if it is there, so that nobody ever sees half of it under its name."""
    doomed = folder.with_name(f"{PARTIAL}{uuid.uuid4().hex[:12]}")
    try:
        folder.rename(doomed)
    except FileNotFoundError:
        return
    shutil.rmtree(doomed, ignore_errors=True)
