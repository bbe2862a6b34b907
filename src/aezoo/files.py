"""Writing files and folders so that a crash leaves either the old one or the new one, whole."""

import errno
import hashlib
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from aezoo.errors import AezooError

PARTIAL = ".partial-"
"""How the name of something still being written begins."""


class WriteError(AezooError):
    """The disk is full, or refuses the write."""


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name `path` and the cause when the system refuses a write inside the block."""
    try:
        yield
    except OSError as error:
        cause = "the disk is full" if error.errno == errno.ENOSPC else error.strerror or error
        raise WriteError(f"cannot write {path}: {cause}.") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path. The file or folder made there takes `path`'s place on success.

    A folder can only take the place of nothing, or of an empty folder. A link is written through,
    and a device or pipe is written to directly.
    """
    if path.exists() and not (path.is_file() or path.is_dir()):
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


def check_destination(path: Path, inputs: Iterable[str | Path], *, model: bool = False) -> None:
    """Refuse, before any work, an output that would destroy an input or cannot be written."""
    for given in filter(None, inputs):
        source = Path(given)
        inside = path.is_file() and source.is_dir() and path.stem.lower() in ("train", "test")
        if path.exists() and source.exists() and source.samefile(path.parent if inside else path):
            raise AezooError(f"writing {path} would overwrite the input. Choose another name.")
    if model and (path.is_dir() or (path.is_file() and not _is_model_or_empty(path))):
        raise AezooError(f"{path} exists and is not a model file. Choose another name.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not path.exists() and not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise WriteError(f"cannot write {path}: {folder} is not a folder that you may write to.")


def _is_model_or_empty(path: Path) -> bool:
    if path.suffix.lower() == ".aezoo" or not path.stat().st_size:
        return True
    with path.open("rb") as handle:
        return b"manifest.json" in handle.read(64)  # the name of a model file's first member


def cache_folder() -> Path:
    """Where aezoo keeps what it can always make again: downloads and compiled code."""
    import platformdirs

    return Path(
        os.environ.get("AEZOO_CACHE_DIR") or platformdirs.user_cache_dir("aezoo")
    ).expanduser()


def discard(folder: Path) -> None:
    """Remove a folder, if it is there, so that nobody ever sees half of it under its name."""
    doomed = folder.with_name(f"{PARTIAL}{uuid.uuid4().hex[:12]}")
    try:
        folder.rename(doomed)
    except FileNotFoundError:
        return
    shutil.rmtree(doomed, ignore_errors=True)


def sha256(path: Path) -> str:
    with path.open("rb") as handle:
        return hashlib.file_digest(handle, "sha256").hexdigest()


def folder_hashes(folder: Path) -> dict[str, str]:
    """The SHA-256 of every file below `folder`, by relative path."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): sha256(path) for path in files}


_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


def spreadsheet_text(cell: str) -> str:
    """`cell`, with an apostrophe before it if a spreadsheet would run it as a formula."""
    runs = cell.startswith(("\t", "\r")) or cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if runs and cell not in ("+", "-") and not _NUMBER.fullmatch(cell) else cell
