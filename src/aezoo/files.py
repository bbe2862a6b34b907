"""aezoo's dealings with the disk, so that nothing is lost and a refused write is explained.

`check_destination` refuses an output that would destroy something, and `replacing` then writes it
whole or not at all. Checksums show later that it is unchanged. `allocate` keeps a large array in a
file without a name, which the system may page out and always removes.
"""

import errno
import hashlib
import math
import mmap
import os
import re
import shutil
import stat
import tempfile
import uuid
import zipfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import platformdirs

from aezoo.errors import AezooError

if TYPE_CHECKING:  # `aezoo --help` imports this module, and must not wait for NumPy
    import numpy as np

MODEL_SUFFIXES = (".aezoo", ".model", ".zip", "")
PARTIAL = ".partial-"
"""How the name of something still being written begins."""

_NAMES_NO_FORMAT = re.compile(r"\.(v?\d+|bak|bin|dat|new|old|out|tmp)")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_MOST_BYTES_IN_MEMORY = 2**28
_ALIGNMENT = 64
"""JAX reads an array that starts at a multiple of this without copying it."""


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


def check_destination(
    path: Path, suffixes: Collection[str], inputs: Iterable[str | Path] = ()
) -> None:
    """Refuse to write a file at `path` if that would lose something, mislead, or fail.

    Args:
        path: The file to be written. A device or a pipe is always accepted.
        suffixes: The lower-case suffixes of the formats on offer, such as ".csv". "" stands for
            any name that promises no format, such as `out`, `out.2` or `out.tmp`.
        inputs: The files that are read. A folder stands for every file below it. They are
            recognised under any name, and through links.
    """
    is_model_output = MODEL_SUFFIXES[0] in suffixes
    with writing(path):
        if path.is_dir():
            raise AezooError(f"{path} is a folder. Name a file.")
        if path.is_file():
            _check_replaceable(path, inputs, is_model_output)
        if is_stream(path):
            return
        final = Path(os.path.realpath(path))
        if not (is_model_output and _is_model(path)):
            _check_suffix(path, suffixes)
            _check_suffix(final, [*suffixes, ""])
        folder = next(parent for parent in final.parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise WriteError(f"cannot write {path}: {folder} is not a folder that you may write to.")


def _check_suffix(path: Path, suffixes: Collection[str]) -> None:
    suffix = path.suffix.lower()
    if ("" if _NAMES_NO_FORMAT.fullmatch(suffix) else suffix) not in suffixes:
        raise AezooError(
            f"cannot write {path}: the name does not fit the format. "
            f"Name a file that ends in {', '.join(filter(None, suffixes))}."
        )


def _check_replaceable(path: Path, inputs: Iterable[str | Path], is_model_output: bool) -> None:
    status, seen = path.stat(), set[Path]()
    for file in (file for given in inputs for file in _files(Path(given), seen)):
        with suppress(OSError):  # an input that cannot be reached is for its reader to report
            if os.path.samestat(status, file.stat()):
                raise AezooError(
                    f"writing {path} would overwrite the input {file}. Choose another name."
                )
    # The superuser may write anything, so the permission bits are asked as well.
    if not (status.st_mode & stat.S_IWUSR and os.access(path, os.W_OK)):
        raise AezooError(f"{path} is read-only. Choose another name, or make it writable.")
    if status.st_size and _is_model(path) != is_model_output:
        state = "exists and is not a model file" if is_model_output else "is a model file"
        raise AezooError(f"{path} {state}. Choose another name.")


def _files(path: Path, seen: set[Path]) -> Iterator[Path]:
    with suppress(OSError):
        if not path.is_dir():
            yield path
        elif (real := path.resolve()) not in seen:
            seen.add(real)
            for child in path.iterdir():
                yield from _files(child, seen)


def _is_model(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
        return "manifest.json" in names and any(name.startswith("weights/") for name in names)
    except zipfile.BadZipFile:
        # A model that was cut short still begins with the name of its first member.
        with path.open("rb") as handle:
            start = handle.read(64)
        return start.startswith(b"PK") and b"manifest.json" in start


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


def spreadsheet_text(cell: str) -> str:
    """`cell`, with an apostrophe before it if a spreadsheet would run it as a formula."""
    runs = cell.startswith(("\t", "\r")) or cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if runs and cell not in ("+", "-") and not _NUMBER.fullmatch(cell) else cell


def sha256(path: Path) -> str:
    with path.open("rb") as handle:
        return hashlib.file_digest(handle, "sha256").hexdigest()


def remembered_sha256(path: Path) -> str:
    """`sha256` for a file that is asked about often. It is read again only once it changes."""
    status = path.stat()
    stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return _sha256_as_of(path.absolute(), stamp)


@lru_cache(maxsize=2**16)
def _sha256_as_of(path: Path, stamp: tuple[int, ...]) -> str:
    return sha256(path)


def folder_hashes(folder: Path) -> dict[str, str]:
    """The SHA-256 of every file below `folder`, by relative path."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): sha256(path) for path in files}


def cache_folder() -> Path:
    """The folder of downloaded datasets, which several people may share."""
    return Path(
        os.environ.get("AEZOO_CACHE_DIR") or platformdirs.user_cache_dir("aezoo")
    ).expanduser()


def allocate(shape: tuple[int, ...], dtype: Any) -> "np.ndarray":
    """An empty array: in memory if it is small, and otherwise in a mapped file."""
    import numpy as np

    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= _MOST_BYTES_IN_MEMORY:
        return aligned(shape, dtype)
    with tempfile.TemporaryFile() as file, writing(Path(tempfile.gettempdir())):
        # Written out first, because a full disk would otherwise kill the process at some page.
        row = bytes(size // shape[0])
        file.writelines(row for _ in range(shape[0]))
        file.flush()
        return np.asarray(np.memmap(file, dtype, "r+", shape=shape))


def aligned(shape: tuple[int, ...], dtype: Any) -> "np.ndarray":
    """An empty array in memory."""
    import numpy as np

    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(size + _ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)


def mapping(array: Any) -> mmap.mmap | None:
    """The map that holds an array from `allocate`, or None if the array is in memory."""
    import numpy as np

    while isinstance(array, np.ndarray) and isinstance(array.base, np.ndarray):
        array = array.base
    # A map that copies on writing would lose its changes when it was released.
    is_shared = isinstance(array, np.memmap) and array.mode == "r+"
    return cast("mmap.mmap", array.base) if is_shared else None


def release(array: Any) -> None:
    """Give a mapped array's pages back to the system. Its values stay, in its file."""
    if (pages := mapping(array)) and hasattr(mmap, "MADV_DONTNEED"):
        pages.madvise(mmap.MADV_DONTNEED)
