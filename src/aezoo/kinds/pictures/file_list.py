"""A table that lists pictures: which file a cell names, and which columns hold the labels.

`PictureNames` finds files, `Head` judges the columns by their first rows, and `PictureList` turns
the rows into samples. Labels are one column of classes, or a column of 0 and 1 for each class.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from aezoo.data import limits
from aezoo.data.parts import ReadRequest
from aezoo.data.samples import listed, quoted
from aezoo.errors import AezooError, counted
from aezoo.kinds.pictures.folders import is_picture
from aezoo.kinds.pictures.masks import MaskFiles, folded_name
from aezoo.kinds.pictures.samples import PictureSamples
from aezoo.kinds.tables.cells import folded, is_unnamed, readings
from aezoo.kinds.tables.groups import with_groups
from aezoo.kinds.tables.reading import table_file
from aezoo.kinds.tables.samples import TableSamples
from aezoo.table_options import TableOptions

_FLAG = re.compile(r"((?P<one>1)|0)([.,]0*)?(e[-+]?0+)?|(?P<true>true)|false|nan|", re.I)
_JUDGED_CELLS = 20

_NEARBY = ("*", "*/*", "*/*/*")

HEAD_ROWS = 1000
"""A table's first rows, from which its columns are judged."""
_HEAD_COLUMNS = 50
"""A table that is wider still holds features, whatever its further columns are, or else classes."""
_MOST_COLUMNS = _HEAD_COLUMNS + limits.CLASSES

_ABOUT_THE_FILE = ("width", "height", "fold")


class NoLabelColumn(AezooError):
    """A table lists pictures, and which of its columns labels them is not known."""


class NotOneClass(AezooError):
    """In a table with a column for each class, a row does not give its picture just one."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ListedPictures(PictureSamples):
    labelled_by_folder = False

    def with_options(self, options: TableOptions) -> Self:
        return self  # they were applied to the table


def nearby_pictures(folder: Path) -> Iterator[Path]:
    """Pictures in a folder and two levels below. It may be anyone's home, so it is not walked."""
    for pattern in _NEARBY:
        for path in folder.glob(pattern):
            hidden = any(part.startswith(".") for part in path.parts[len(folder.parts) :])
            if is_picture(path.name) and not hidden:
                yield path


def _part_named(names: Iterable[str]) -> str | None:
    """The part, "train" or "test", that these names speak of, as train_images and testLabels do."""
    found = re.search(r"(?<![a-z])(train|test)", folded_name("/".join(names)))
    return found[1] if found else None


class PictureNames:
    """The pictures below `root`, without their masks, by the names that `table` may give them.

    A name is a path from the table's folder, or any end of a picture's path, such as the file's
    name alone. It may lack the suffix, differ in letter case, use either slash, or begin with the
    folders of another machine.
    """

    def __init__(self, table: Path, root: Path, masks: MaskFiles) -> None:
        self._folder, self.masks = table.parent, masks
        self._folders = {
            path: tuple(map(folded_name, path.parts[len(root.parts) : -1]))
            for path in masks.pictures
        }
        self._by_place = {os.path.normpath(path.absolute()): path for path in self._folders}
        parts = {folders: _part_named(folders) for folders in set(self._folders.values())}
        # Both parts often have a 1.png. A table that names neither labels the training part.
        own = _part_named([table.name])
        self._other = {f for f, part in parts.items() if part and part != (own or "train")}
        apart = own is not None and own in parts.values()
        self._by_name: dict[str, list[Path]] = {}
        for path, folders in self._folders.items():
            if not (apart and folders in self._other):
                for name in (path.name, path.stem):
                    self._by_name.setdefault(folded_name(name), []).append(path)

    def __len__(self) -> int:
        return len(self._folders)

    def find(self, name: str) -> list[Path]:
        """Every picture that the name may mean."""
        name = name.replace("\\", "/")
        # Unlike Path.is_file, this takes a cell that is too long for a file's name.
        if is_picture(name) and os.path.isfile(path := self._folder / name):  # noqa: PTH113
            return [self._by_place.get(os.path.normpath(path.absolute()), path)]
        *folders, last = folded_name(name).removeprefix("./").split("/")
        found = [
            path
            for path in self._by_name.get(last, ())
            if all(a == b for a, b in zip(folders[::-1], self._folders[path][::-1], strict=False))
        ]
        return [path for path in found if self._folders[path] not in self._other] or found


class Head:
    """The first rows of a table as text, without the label and the columns that are set aside."""

    def __init__(self, table: TableSamples, options: TableOptions) -> None:
        self.label_column = table.label_column
        aside = {folded(name) for name in (*options.ignore_column, options.group_column) if name}
        self._table = table
        self._cells: dict[str, list[str]] = {}
        names = [n for n in table.table.column_names[:_MOST_COLUMNS] if n not in table.unreadable]
        self._every = [name for name in names if folded(name) not in aside]
        self.columns = self._every[:_HEAD_COLUMNS]

    def cells(self, column: str) -> list[str]:
        if column not in self._cells:
            first = self._table.table[column].slice(0, HEAD_ROWS).to_pylist()
            self._cells[column] = ["" if cell is None else str(cell) for cell in first]
        return self._cells[column]

    def has_suffixes(self, column: str) -> bool:
        cells = self.cells(column)
        return 2 * sum(map(is_picture, cells)) > len(cells)

    def is_distinct(self, column: str) -> bool:
        cells = self.cells(column)
        return 2 * len(set(cells)) > len(cells)

    def others(self, file_column: str) -> list[str]:
        """The columns that may say something about what the pictures show."""
        return [name for name in self._informative if name != file_column]

    @cached_property
    def _informative(self) -> list[str]:
        return list(filter(self._informs, self.columns))

    def _informs(self, name: str) -> bool:
        return not (folded(name) in _ABOUT_THE_FILE or is_unnamed(name) or self._counts_rows(name))

    def _counts_rows(self, column: str) -> bool:
        cells = self.cells(column)
        return len(set(cells)) == len(cells) > 2 and all(cell.isdigit() for cell in cells)

    def only_other(self, file_column: str) -> str | None:
        """The label column of a table that has none by name and only one to choose from."""
        others = self.others(file_column)
        return others[0] if len(others) == 1 and not self.label_column else None

    def class_columns(self, file_column: str) -> list[str]:
        """The columns of 0 and 1, if there are several, and neither labels nor other numbers."""
        flags: list[str] = []
        for name in () if self.label_column else filter(self._informs, self._every):
            if _are_flags(self.cells(name)):
                flags.append(name)
            elif name != file_column and self._is_numbers(name):
                return []
        return flags if len(flags) > 1 else []

    def has_measurements(self, file_column: str) -> bool:
        """Whether there are columns of numbers, on which a model could be fitted instead."""
        if self.only_other(file_column) or self.class_columns(file_column):
            return False
        return any(map(self._is_numbers, self.others(file_column)))

    def _is_numbers(self, column: str) -> bool:
        cells = self.cells(column)[:20]
        return 2 * sum(bool(readings(cell)) for cell in cells) > len(cells)

    def file_column(self, names: PictureNames) -> str | None:
        """The column that names the most pictures. Those with suffixes go before bare names."""
        origin, scores, found = self._table.origin, {}, {}
        for column in self.columns:
            cells, suffixes = self.cells(column), self.has_suffixes(column)
            found[column] = [names.find(cell) for cell in cells]
            count = len({cell for cell, paths in zip(cells, found[column], strict=True) if paths})
            # Any column of small numbers names a few pictures called 1.png and 2.png.
            if count and (suffixes or 2 * count > min(len(cells), len(names))):
                scores[column] = (suffixes, not is_unnamed(column), count)
        best = [column for column, score in scores.items() if score == max(scores.values())]
        if not best:
            return None
        if any(found[column] != found[best[0]] for column in best):
            raise AezooError(
                f"{origin} names pictures in the columns {listed(best)}. Leave out all but one "
                "with --ignore-column."
            )
        if names.find(best[0]):
            raise AezooError(
                f"{origin} has no header: its first row names the picture {quoted(best[0])}. Add "
                "a first row such as file,label."
            )
        return best[0]


@dataclass(frozen=True)
class PictureList:
    """A table, and the column of it that names pictures."""

    path: Path
    table: TableSamples
    column: str
    names: PictureNames
    class_columns: Sequence[str] = ()
    """The columns that its labels came from, if it has one for each class."""

    @cached_property
    def _cells(self) -> list[str]:
        return self.table.cells(self.column).tolist()

    @cached_property
    def _found(self) -> list[list[Path]]:
        return [self.names.find(cell) for cell in self._cells]

    @cached_property
    def named(self) -> set[Path]:
        """The pictures that some row names beyond doubt."""
        return {paths[0] for paths in self._found if len(paths) == 1}

    def labelled_by(self, column: str | None, request: ReadRequest) -> Self:
        """This list with its labels from `column`, if it has that column and no labels yet."""
        if self.table.label_column or column not in self.table.table.column_names:
            return self
        named = replace(request, options=replace(request.options, label_column=column))
        return replace(self, table=table_file(self.path).read(named, []))

    def with_class_columns(self, head: Head) -> Self:
        """This list with its labels from a column of 0 and 1 for each class, if it has those."""
        if not (columns := head.class_columns(self.column)):
            return self
        table = replace(self.table, labels=_one_hot_labels(self.table, columns))
        return replace(self, table=table, class_columns=columns)

    def for_training(self, options: TableOptions, notes: list[str]) -> Self:
        return replace(self, table=with_groups(self.table.with_options(options), notes))

    def for_output(self, options: TableOptions) -> Self:
        return replace(
            self, table=self.table.with_options(TableOptions(id_column=options.id_column))
        )

    def no_labels(self) -> AezooError:
        return NoLabelColumn(
            f'{self.path} lists pictures, but has no column named "label". Name the column of '
            f"classes with --label-column. The columns are {listed(self.table.table.column_names)}."
        )

    def rows_by_picture(self, notes: list[str]) -> dict[Path, int]:
        """Each listed picture and its position in the table, in the table's order."""
        rows: dict[Path, int] = {}
        labels, missing = self.table.labels, []
        for row, (cell, paths) in enumerate(zip(self._cells, self._found, strict=True)):
            if len(paths) > 1:
                raise AezooError(
                    f"{self.table.place(row, self.column)}: {quoted(cell)} could be any of "
                    f"{listed(list(map(str, paths)), 3)}. Write its path from the table's folder."
                )
            if not paths:
                missing.append(cell)
                continue
            first = rows.setdefault(paths[0], row)
            if labels is not None and labels[first] != labels[row]:
                raise AezooError(
                    f"{self.table.place(row, self.column)}: {quoted(cell)} has the label "
                    f"{quoted(labels[row])}, and {quoted(labels[first])} in data row "
                    f"{self.table.rows[first]}. Give each picture one label."
                )
        holders = self.class_columns or list(filter(None, [self.table.label_column]))
        hold = "holds" if len(holders) == 1 else "hold"
        notes.append(
            f"{self.path}: the column {quoted(self.column)} names the pictures"
            + (f", and {listed(holders, 5)} {hold} their labels." if holders else ".")
        )
        if missing:
            notes.append(
                f"{self.path}: left out {counted(len(missing), 'row')} whose picture is missing: "
                f"{listed(missing, 5)}."
            )
        return rows

    def samples(self, origin: Path, paths: Sequence[Path], rows: dict[Path, int]) -> ListedPictures:
        """These pictures, with what their rows say. One that has no row has no label."""
        positions = np.array([rows.get(path, -1) for path in paths], np.intp)

        def of_rows(values: np.ndarray | None, absent: str | int) -> np.ndarray | None:
            return None if values is None else np.where(positions < 0, absent, values[positions])

        labels = of_rows(self.table.labels, "")
        return ListedPictures(
            origin=str(origin),
            rows=np.arange(1, len(paths) + 1),
            paths=paths,
            labels=labels,
            masks=self.names.masks.of(paths, [""] * len(paths) if labels is None else [*labels]),
            ids=of_rows(self.table.ids, ""),
            groups=of_rows(self.table.groups, -1),
        )


def _are_flags(cells: Sequence[str]) -> bool:
    """Whether nearly all of the first filled cells are 0 or 1. Reading them names any other."""
    filled = list(filter(None, cells))[:_JUDGED_CELLS]
    return sum(bool(_FLAG.fullmatch(cell)) for cell in filled) > 0.8 * len(filled)


def _one_hot_labels(table: TableSamples, columns: Sequence[str]) -> np.ndarray:
    """(n,) the name of the column in which each row has its 1, or "" where it has none."""
    ones = np.stack([_ones(table, name) for name in columns], axis=1)
    if len(several := np.flatnonzero(ones.sum(axis=1) > 1)):
        named = [name for name, one in zip(columns, ones[several[0]], strict=True) if one]
        raise NotOneClass(
            f"{table.origin}, data row {table.rows[several[0]]} has a 1 in each of "
            f"{listed(named, 5)}, and a picture can have only one class ({len(several):,} of "
            f"{len(table):,} rows have several). Learn one column with --label-column, or leave "
            "out those that are no classes with --ignore-column."
        )
    return np.where(ones.any(axis=1), np.array(columns)[ones.argmax(axis=1)], "")


def _ones(table: TableSamples, column: str) -> np.ndarray:
    texts, positions = table.texts(column)
    ones = []
    for position, text in enumerate(texts):
        if not (flag := _FLAG.fullmatch(text)):
            raise NotOneClass(
                f"{table.place(int(np.argmax(positions == position)), column)}: {quoted(text)} is "
                "neither 0 nor 1. Correct it, or leave the column out with --ignore-column."
            )
        ones.append(bool(flag["one"] or flag["true"]))
    return np.array(ones)[positions]
