"""Checksums of files."""

import hashlib
from functools import lru_cache
from pathlib import Path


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
