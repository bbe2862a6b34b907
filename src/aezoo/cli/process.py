"""What a command does to the process that it runs in: its own, or a host program's."""

import atexit
import errno
import gc
import io
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, TextIO

import platformdirs

from aezoo.files import WriteError, writing
from aezoo.progress import log
from aezoo.xla import take_over_process

_ENDED_BY_SIGPIPE = 141
_FIRST_COLLECTION, _LATER_COLLECTIONS = 700_000, 100_000
"""In new objects."""
_MOST_COMPILED_BYTES = 2**26


@contextmanager
def own_process() -> Iterator[None]:
    """Set up a process that ends with the command."""
    # The imports make half a million objects and no garbage. Collecting at the usual pace, and once
    # more on the way out, would take a quarter of a short command's time.
    gc.set_threshold(_FIRST_COLLECTION)
    gc.callbacks.append(lambda *_: gc.set_threshold(_LATER_COLLECTIONS))
    atexit.register(gc.freeze)
    take_over_process()
    # Pillow's warnings are about odd metadata, or about size, which the reader checks.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    if isinstance(sys.stdout, io.TextIOWrapper):
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        yield
    finally:
        try:
            if sys.stdout:
                sys.stdout.flush()
        except OSError:
            # Python would try again on its way out, and report the failure a second time.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def keep_compiled_code() -> None:
    """Turn on JAX's compilation cache, so that a command's second run is quicker than its first.

    JAX must not have been imported yet.
    """
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and (folder := compilation_cache()):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = str(_MOST_COMPILED_BYTES)
        # A cache that cannot be used costs only time.
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def compilation_cache() -> Path | None:
    """A folder for JAX's compiled code, ready for use; or None if there is no safe one.

    Whoever can write there can run code as its reader, so it must be this user's alone.
    """
    folder = platformdirs.user_cache_path("aezoo-compiled")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        # Windows has no such owners or bits, and keeps each user's cache folder private.
        if os.name == "posix" and (status.st_uid != os.geteuid() or status.st_mode & 0o077):
            log.warning(
                "%s is not private to you, so compiled code is not kept there. Delete it.", folder
            )
            return None
        # JAX writes an entry and then its time. A kill between the two leaves an entry that may be
        # cut short, and that makes every later write fail.
        for entry in folder.glob("*-cache"):
            if not entry.with_name(entry.name.removesuffix("cache") + "atime").exists():
                entry.unlink(missing_ok=True)
    except OSError:
        return None
    return folder


@contextmanager
def host_process() -> Iterator[None]:
    """Put back the environment and the warning filters, which importing a library can change."""
    before = dict(os.environ)
    try:
        with warnings.catch_warnings():
            yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before.items() - os.environ.items())


@contextmanager
def checked_stdout() -> Iterator[None]:
    """Make any failure to write standard output, whoever writes it, a `WriteError`.

    A reader that has had enough, as in `| head`, is no failure: the command ends without a word.
    """
    try:
        with redirect_stdout(_CheckedStream(sys.stdout or _ClosedStream())):
            try:
                yield
            finally:
                sys.stdout.flush()
    except WriteError as error:
        if isinstance(error.__cause__, BrokenPipeError):
            sys.exit(_ENDED_BY_SIGPIPE)
        raise


class _CheckedStream:
    def __init__(self, stream: TextIO | io.TextIOBase) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with writing("standard output"):
            return self._stream.write(text)

    def flush(self) -> None:
        with writing("standard output"):
            self._stream.flush()


class _ClosedStream(io.TextIOBase):
    """Stands in for the None that Python offers when it starts without a standard output."""

    def write(self, text: str) -> int:
        raise OSError(errno.EBADF, "it is closed")
