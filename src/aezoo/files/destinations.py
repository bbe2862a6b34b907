"""Whether an output may be written at a path."""

import os
import re
import stat
import zipfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from aezoo.errors import AezooError
from aezoo.files.atomic import WriteError, is_stream, writing

MODEL_SUFFIXES = (".aezoo", ".model", ".zip", "")

_NAMES_NO_FORMAT = re.compile(r"\.(v?\d+|bak|bin|dat|new|old|out|tmp)")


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
