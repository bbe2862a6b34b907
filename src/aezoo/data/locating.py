"""Which reader a source needs, and where its training and test parts are."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np

from aezoo.data import arrays
from aezoo.data.labels import label_texts
from aezoo.data.part_names import Role, is_plain, roles
from aezoo.data.parts import HeldPart, Part, Parts, ReadRequest
from aezoo.data.samples import ArraySamples, Dataset, Samples, listed, reading
from aezoo.errors import AezooError, suggestion
from aezoo.kinds.pictures.folders import (
    IMAGES,
    Listing,
    PicturePart,
    holds_pictures,
    is_picture,
    listing,
    mask_folders,
)
from aezoo.kinds.pictures.mask_files import is_marked
from aezoo.kinds.tables.records import as_frame
from aezoo.progress import printable

_TABLES = (".csv", ".tsv", ".tab", ".parquet", ".pq", ".xlsx", ".xlsm")
_KINDS = (
    "a table (csv, tsv, parquet, xlsx), an npz or npy file, a picture, or a folder of IDX files, "
    "of pictures, of class folders, or with train.* and test.*"
)


def find_parts(source: Any, notes: list[str]) -> Parts:
    """The readers of a source's training and test parts. Adds to `notes` what it leaves unread."""
    if isinstance(source, Dataset):
        notes += source.notes
        test = None if source.test is None else HeldPart(source.test)
        return Parts(source.name, HeldPart(source.train), test)
    if isinstance(source, str) and source.startswith("builtin:"):
        return _builtin(source.removeprefix("builtin:"))
    if isinstance(source, str) and source.startswith("tfds:"):
        from aezoo.data.tfds import tfds_parts

        return tfds_parts(source.removeprefix("tfds:"))
    if isinstance(source, str | os.PathLike):
        if not os.fspath(source):
            raise AezooError(f"the data's path is empty. Give {_KINDS}.")
        return _on_disk(Path(source).expanduser(), notes)
    if given := given_parts(source):
        train, test = given
        parts = find_parts(train, notes)
        if test is None:
            return replace(parts, test=None)
        tested = find_parts(test, notes)
        return replace(parts, test=tested.test or tested.train)
    x, y = source if _is_pair(source) else (source, None)
    return Parts("data", _in_memory(x, y))


def given_parts(source: Any) -> tuple[Any, Any] | None:
    """The training and the test part, if `source` is the caller's own two. The test may be None."""
    if isinstance(source, Mapping):
        if source.get("train") is None or not set(source) <= {"train", "test"}:
            raise AezooError(
                'data that is a dict holds its parts under the keys "train" and "test", and this '
                f"one has {listed(list(map(str, source)), 5) or 'none'}. Give a table as a "
                "DataFrame."
            )
        return source["train"], source.get("test")
    if not _is_pair(source):
        return None
    pairs = all(_is_pair(part) and hasattr(part[0], "__len__") for part in source)
    # Two samples as nested tuples, beside two labels that are text, are no parts.
    if pairs and not isinstance(source[1][0], str | bytes):
        return source
    # Labels in a DataFrame are one column, or one-hot under other names than the features'.
    one, other = (list(getattr(part, "columns", ())) for part in source)
    named = all(isinstance(name, str) for name in one)
    return source if len(one) > 1 and named and set(one) == set(other) else None


def _is_pair(source: Any) -> bool:
    return isinstance(source, tuple) and len(source) == 2


def _builtin(name: str) -> Parts:
    if name != "digits":
        raise AezooError(f'no built-in data named "{name}". {suggestion(name, ["digits"])}')
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    part = _in_memory((x.reshape(-1, 8, 8) / 16).astype(np.float32), y, origin="digits")
    return Parts("digits", part)


def _in_memory(x: Any, y: Any, origin: str = "the array") -> Part:
    samples: Samples
    x = as_frame(x)
    if isinstance(x, Samples):
        samples = x
    elif hasattr(x, "iloc") and x.ndim == 2:
        from aezoo.kinds.tables.reading import frame_part

        if y is None:
            return frame_part(x)
        samples = frame_part(x).read(ReadRequest(usual_labels=()), [])
    else:
        try:
            values = np.asarray(x)
        except ValueError as error:
            raise AezooError(f"the samples in {origin} differ in shape.") from error
        if values.dtype.kind in "OU" and values.ndim == 2:
            import pandas as pd

            return _in_memory(pd.DataFrame(np.asarray(x, object)), y)
        if not values.ndim:
            raise AezooError(
                f"cannot use a {type(x).__name__} as data. Give a path, an array or a DataFrame."
            )
        arrays.check_array(origin, values.shape, values.dtype)
        samples = ArraySamples(origin=origin, rows=np.arange(1, len(values) + 1), values=values)
    if y is not None:
        labels = label_texts(y, samples.origin)
        arrays.check_label_count(samples.origin, len(samples), len(labels))
        samples = replace(samples, labels=labels)
    return HeldPart(samples)


def _on_disk(path: Path, notes: list[str]) -> Parts:
    with reading(path, "data"):
        if not path.exists():
            siblings = listing(path.parent) if path.parent.is_dir() else Listing([], [], [])
            near = get_close_matches(path.name, siblings.files + siblings.folders, 1, cutoff=0.8)
            hint = f' Did you mean "{path.with_name(near[0])}"?' if near else ""
            raise AezooError(printable(f"there is no file or folder {path}.{hint}"))
    if path.is_dir():
        return replace(_folder(path, notes), name=path.resolve().name)
    if not path.is_file():
        raise AezooError(f"{path} is a pipe or a device. Save the data to a file first.")
    suffix = path.suffix.lower()
    if _suffix(path) in (*_TABLES, ".txt"):
        return _table(path)
    if suffix in arrays.SUFFIXES:
        return arrays.numpy_file(path)
    if is_picture(path.name):
        return Parts(path.stem, PicturePart(path))
    if arrays.is_idx(path):
        beside = [path.with_name(name) for name in listing(path.parent).files]
        others = [file for file in beside if "labels" in file.name.lower()]
        if part := arrays.idx_parts([path, *others]).get(path):
            return Parts(path.stem, part)
    if suffix in (".xls", ".ods", ".numbers"):
        raise AezooError(f"cannot read {suffix} files. Save {path} as xlsx or CSV UTF-8.")
    if suffix in (".zip", ".gz", ".tar", ".tgz", ".bz2", ".xz", ".7z") and not arrays.is_idx(path):
        raise AezooError(f"{path} is an archive. Unpack it first.")
    raise AezooError(f"cannot tell what data {path} holds. Give {_KINDS}.")


def _folder(folder: Path, notes: list[str], above: tuple[Path, ...] = ()) -> Parts:
    found = listing(folder)
    files = [folder / name for name in found.files]
    if idx := [path for path in files if arrays.is_idx(path)]:
        return arrays.idx_folder(folder, idx)
    data_files = [path for path in files if _suffix(path) in (*_TABLES, *arrays.SUFFIXES)]
    folders = [folder / name for name in found.folders]

    if parts := _named_parts(folder, files, data_files, folders, notes):
        return parts

    unmarked = [path for path in folders if not is_marked(path.name)]
    if (
        len(unmarked) == 1
        and IMAGES.fullmatch(unmarked[0].name)
        and not _has_own_pictures(unmarked[0])
    ):
        folders = unmarked  # whose reader looks at the masks beside it
    loose = any(is_picture(name) for name in found.files)
    wrapped = len(folders) == 1 and not (loose or _has_own_pictures(folders[0]))
    if wrapped and (not data_files or holds_pictures(folder)):
        # Unpacking an archive often leaves the data one folder further down.
        if folder.resolve() not in above:
            return _with_tables(
                _folder(folders[0], notes, (*above, folder.resolve())), folder, files
            )
    elif holds_pictures(folder):
        return _with_tables(Parts(folder.name, PicturePart(folder)), folder, files + folders)
    if len(data_files) == 1:
        return _on_disk(data_files[0], notes)
    if data_files:
        raise AezooError(
            f"{folder} holds {listed([path.name for path in data_files], 5)}. Name one of them, "
            "or call them train.* and test.*."
        )
    raise AezooError(f"found no data in {folder}. Give {_KINDS}.")


def _named_parts(
    folder: Path, files: list[Path], data_files: list[Path], folders: list[Path], notes: list[str]
) -> Parts | None:
    """The files or folders that are named as the training and the test part, if there are any."""
    train, test = _train_and_test(folder, data_files, folders)
    if not (first := train or test):
        return None
    others = [path for path in files + folders if path not in (train, test)]
    pictured = [path for path in folders if path in others and holds_pictures(path)]
    first_table = first if first.is_file() and _suffix(first) in _TABLES else None

    def located(path: Path) -> Parts:
        if path.is_file() and _suffix(path) in _TABLES:
            return _table(path, pictured, None if path == first else first_table)
        return _on_disk(path, notes)

    parts = located(first)
    if train and test:
        parts = replace(parts, test=located(test).train)
    # A table may list those pictures, and those tables may label pictures. They say so when read.
    masks = [
        each for path in (train, test) if path and path.is_dir() for each in mask_folders(path)
    ]
    unread = [path for path in data_files + folders if path in others and path not in masks]
    if first_table:
        unread = [path for path in unread if path not in pictured]
    elif isinstance(parts.train, PicturePart):
        unread = [path for path in unread if not _may_hold_labels(path)]
    if unread:
        notes.append(f"{folder}: left {listed([path.name for path in unread], 5)} unread.")
    return _with_tables(parts, folder, others)


def _table(path: Path, pictured: Sequence[Path] = (), training: Path | None = None) -> Parts:
    from aezoo.kinds.pictures.listed_parts import TableOrPictures

    return Parts(_stem(path), TableOrPictures(path, pictured, training))


def _with_tables(parts: Parts, root: Path, entries: list[Path]) -> Parts:
    """Gives folders of pictures the tables, among these entries of `root`, that may list them."""
    if not (isinstance(parts.train, PicturePart) or isinstance(parts.test, PicturePart)):
        return parts
    files = [path for path in entries if not path.is_dir()]
    folders = [path for path in entries if path.is_dir()]
    for folder in folders:
        # Such as images/labels.csv or annotations/labels.csv, but not a table in a class's folder.
        if (len(folders) == 1 and parts.train == PicturePart(root)) or not holds_pictures(folder):
            files += [folder / name for name in listing(folder).files]
    if not (tables := list(filter(_may_hold_labels, files))):
        return parts
    from aezoo.kinds.pictures.listed_parts import FolderWithTables

    train, test = parts.train, parts.test
    if isinstance(train, PicturePart):
        train = FolderWithTables(train.path, tables, root)
    if isinstance(test, PicturePart):
        test = FolderWithTables(test.path, tables, root, is_test=True)
    return Parts(parts.name, train, test)


def _may_hold_labels(path: Path) -> bool:
    # The labels in a competition's sample_submission.csv are placeholders.
    name = path.name.lower()
    is_table = _suffix(path) in _TABLES or (_suffix(path) == ".txt" and "label" in name)
    return is_table and "submission" not in name


def _unzipped(path: Path) -> Path:
    """The name that a gzipped text table had before: rows.csv for rows.csv.gz."""
    is_table = path.name.lower().endswith((".csv.gz", ".tsv.gz", ".tab.gz", ".txt.gz"))
    return path.with_suffix("") if is_table else path


def _suffix(path: Path) -> str:
    return _unzipped(path).suffix.lower()


def _stem(path: Path) -> str:
    return _unzipped(path).stem


def _has_own_pictures(folder: Path) -> bool:
    with reading(folder, "a folder"), os.scandir(folder) as entries:
        return any(is_picture(entry.name) and not entry.name.startswith(".") for entry in entries)


def _train_and_test(
    folder: Path, data_files: list[Path], folders: list[Path]
) -> tuple[Path | None, Path | None]:
    """A plain name such as train goes before a longer one, and then folders go before files."""
    by_stem = roles(map(_stem, data_files))
    files = {path: by_stem[_stem(path)] for path in data_files if _stem(path) in by_stem}
    tables = {_stem(path).lower() for path in files if _suffix(path) in _TABLES}
    # Beside train.csv, train/ is no rival part: it holds the pictures that the table lists.
    rivals = [p for p in folders if not (p.name.lower() in tables and holds_pictures(p))]
    own = {path: role for path, role in _part_folders(folders).items() if path in rivals}
    plain = {
        path: role
        for path, role in (files | own).items()
        if is_plain(_stem(path)) and role != "other"
    }
    # Both parts are of one kind. Beside class folders, train_log.csv is no part at all.
    of_folders = any(map(Path.is_dir, plain)) if plain else own or any(map(holds_pictures, rivals))
    longer = own if of_folders else files

    def named(role: Role, among: Mapping[Path, Role]) -> list[Path]:
        found = [path for path in among if among[path] == role]
        return [path for path in found if not is_marked(path.name)] or found

    train, test = named("train", plain), named("test", plain)
    if len({*plain.values(), *longer.values()}) > 1:
        train = train or named("train", longer)
        if train and not test and len(named("test", longer)) == 1:
            test = named("test", longer)
    for role, found in ("train", train), ("test", test):
        if len(found) > 1:
            raise AezooError(
                f"{folder} holds {listed([path.name for path in found])}, so its {role} part is "
                "unclear. Name one of them, or move the others away."
            )
    return next(iter(train), None), next(iter(test), None)


def _part_folders(folders: list[Path]) -> dict[Path, Role]:
    """The folders that are parts of the data, and not classes, as train is beside car and plane."""
    by_name = roles(path.name for path in folders)
    named = {path: by_name[path.name] for path in folders if path.name in by_name}
    if len(kinds := set(named.values())) < 2:  # a train_set alone may be a toy
        named = {path: role for path, role in named.items() if is_plain(path.name)}
    others = [path for path in folders if path not in named]
    if {"train", "test"} <= kinds:
        alone = all(is_marked(path.name) for path in others)
    else:
        alone = not others and all(is_plain(path.name) for path in named)
    main = [path for path, role in named.items() if role != "other"]
    are_parts = alone or any(listing(p).folders or not _has_own_pictures(p) for p in main)
    return named if are_parts else {}
