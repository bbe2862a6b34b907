"""Which reader a path needs, and where its training and test parts are.

Tables and pictures share this, since a table may list pictures, a folder of pictures may have its
labels in a table, and an array may be either. Which of the two the data is shows once it is read.
A model of a table can also read shards of activations.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from aezoo.data import arrays
from aezoo.data.parts import USUAL_DATA, Parts, check_path
from aezoo.data.samples import listed, reading
from aezoo.errors import AezooError
from aezoo.kinds.activations.reading import shard_parts
from aezoo.kinds.part_names import Role, is_plain, roles
from aezoo.kinds.pictures.folders import (
    IMAGES,
    PicturePart,
    holds_pictures,
    is_picture,
    listing,
    mask_folders,
)
from aezoo.kinds.pictures.masks import is_marked

_TABLES = (".csv", ".tsv", ".tab", ".parquet", ".pq", ".xlsx", ".xlsm")


def stored_parts(source: Any, notes: list[str]) -> Parts | None:
    """The readers of a path or of "tfds:NAME". None for data that is in memory."""
    if isinstance(source, str) and source.startswith("tfds:"):
        from aezoo.kinds.tfds import tfds_parts

        return tfds_parts(source.removeprefix("tfds:"))
    if not isinstance(source, Path):
        return None
    return shard_parts(source, notes) or _on_disk(source, notes)


def _on_disk(path: Path, notes: list[str]) -> Parts:
    check_path(path)
    if path.is_dir():
        return replace(_folder(path, notes), name=path.resolve().name)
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
    raise AezooError(f"cannot tell what data {path} holds. Give {USUAL_DATA}.")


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
            return shard_parts(folders[0], notes) or _with_tables(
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
    raise AezooError(f"found no data in {folder}. Give {USUAL_DATA}.")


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
