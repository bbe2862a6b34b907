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
from typing import Any, TextIO

from aezoo.files import WriteError, writing
from aezoo.xla import take_over_process

_ENDED_BY_SIGPIPE = 141
_FIRST_COLLECTION, _LATER_COLLECTIONS = 700_000, 100_000
"""In new objects."""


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
