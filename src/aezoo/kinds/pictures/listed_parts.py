"""Parts of a dataset in which a table may list the pictures.

What a table holds is known only once it is read, with the caller's options. So each of these
parts decides as it reads, and is an ordinary table or folder where no pictures are listed.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from aezoo.data.parts import HeldPart, ReadRequest
from aezoo.data.samples import Samples, listed, quoted
from aezoo.errors import AezooError, counted
from aezoo.kinds.pictures.file_list import (
    HEAD_ROWS,
    Head,
    NoLabelColumn,
    NotOneClass,
    PictureList,
    PictureNames,
    nearby_pictures,
)
from aezoo.kinds.pictures.folders import PicturePart, pictures_below
from aezoo.kinds.pictures.masks import MaskFiles, find_masks
from aezoo.kinds.pictures.samples import PictureSamples
from aezoo.kinds.tables.reading import table_file

_NO_CLASS = re.compile(
    r"((train|test|val)[a-z]*[-_ ]?)?(images?|imgs?|pictures|pics|photos|masks|data|)", re.I
)
"""Names of folders that merely hold pictures, such as images and train_imgs."""
_GOOD_PARTS = "good"
"""The one class of MVTec's training part."""


def _head(path: Path, request: ReadRequest) -> Head:
    return Head(next(table_file(path).chunks(request, [], HEAD_ROWS)), request.options)


@dataclass(frozen=True)
class TableOrPictures:
    """A table file: the pictures that it lists if that is all it is for, and otherwise its rows."""

    path: Path
    folders: Sequence[Path] = ()
    """Folders of pictures beside the table, if the folder that holds them all was named."""
    training: Path | None = None
    """The training part's table, if this is the test part's."""

    def read(self, request: ReadRequest, notes: list[str]) -> Samples:
        table = table_file(self.path).read(request, notes)
        head, kind = Head(table, request.options), request.options.kind
        if not (found := self._pictures(head, kind)):
            unsaid = not (self.training or kind)
            if unsaid and (self.folders or any(map(head.has_suffixes, head.columns))):
                notes.append(
                    f"{self.path} is read as a table, and no pictures are. To use pictures that it "
                    "lists, leave out its columns of numbers with --ignore-column."
                )
            return table
        pictures = PictureList(self.path, table, *found).with_class_columns(head)
        judged = _head(self.training, request) if self.training else head
        pictures = pictures.labelled_by(judged.only_other(pictures.column), request)
        if not self.training:
            if pictures.table.labels is None and head.others(pictures.column):
                raise pictures.no_labels()
            pictures = pictures.for_training(request.options, notes)
        rows = pictures.rows_by_picture(notes)
        return pictures.samples(self.path, list(rows), rows).held()

    def chunks(self, request: ReadRequest, notes: list[str], rows: int) -> Iterator[Samples]:
        pieces = table_file(self.path).chunks(request, notes, rows)
        first = next(pieces)
        head = Head(first, request.options)
        if not (found := self._pictures(head, request.options.kind)):
            yield first
            yield from pieces
            return
        table = table_file(self.path).read(request, [])
        pictures = PictureList(self.path, table, *found).with_class_columns(head)
        pictures = pictures.for_output(request.options)
        listed_rows = pictures.rows_by_picture(notes)
        samples = pictures.samples(self.path, list(listed_rows), listed_rows)
        yield from HeldPart(samples).chunks(request, notes, rows)

    def _pictures(self, head: Head, kind: str | None) -> tuple[str, PictureNames] | None:
        """The column that names pictures, and those pictures, if the table is a list of them.

        `kind` is the kind of data that the user asked for, if any.
        """
        if kind not in (None, "pictures"):
            return None
        root, stem = self.path.parent, self.path.name.partition(".")[0].lower()
        # With train/ beside it, train.csv can only be a list: otherwise there are two such parts.
        namesake = next((folder for folder in self.folders if folder.name.lower() == stem), None)
        likely = [name for name in head.columns if head.has_suffixes(name)]
        possible = likely or [name for name in head.columns if head.is_distinct(name)]
        # Nearly every table is ruled out here, without a look at the disk.
        if not (namesake or kind) and all(map(head.has_measurements, possible)):
            return None
        pictures = pictures_below(root) if self.folders else nearby_pictures(root)
        names = PictureNames(self.path, root, find_masks(root, list(pictures)))
        column = head.file_column(names)
        if column and (namesake or kind or not head.has_measurements(column)):
            return column, names
        if namesake:
            raise AezooError(
                f"{self.path} lists none of the pictures in {namesake}, so it is unclear which of "
                "the two is meant. Name one of them, or move the other away."
            )
        if likely and (kind or not head.others(likely[0])):
            raise _none_found(self.path, head, likely[0], root)
        return None


def _none_found(table: Path, head: Head, column: str, root: Path) -> AezooError:
    return AezooError(
        f"none of the pictures that {table} names, such as {quoted(head.cells(column)[0])}, is in "
        f"{root.absolute()}. Write their paths from the table's folder."
    )


@dataclass(frozen=True)
class FolderWithTables:
    """A folder of pictures, labelled by the table that lists them, and otherwise by its folders."""

    folder: Path
    tables: Sequence[Path]
    root: Path
    """The folder that holds the tables and all of the dataset's pictures."""
    is_test: bool = False

    def read(self, request: ReadRequest, notes: list[str]) -> PictureSamples:
        pictures = self._list(request, notes, fitting=True)
        if pictures is None:
            return PicturePart(self.folder).read(request, notes)
        rows = pictures.rows_by_picture(notes)
        if unlisted := [str(path) for path in self._own if path not in rows]:
            notes.append(
                f"{self.folder}: left out {counted(len(unlisted), 'picture')} that "
                f"{pictures.path.name} does not list: {listed(unlisted, 5)}."
            )
        paths = [path for path in self._own if path in rows]
        if not self.is_test:
            pictures = pictures.for_training(request.options, notes)
        return pictures.samples(self.folder, paths, rows).held()

    def chunks(self, request: ReadRequest, notes: list[str], rows: int) -> Iterator[Samples]:
        pictures = self._list(request, notes, fitting=False)
        if pictures is None:
            return PicturePart(self.folder).chunks(request, notes, rows)
        listed_rows = pictures.rows_by_picture(notes)
        samples = pictures.for_output(request.options).samples(
            self.folder, list(self._own), listed_rows
        )
        return HeldPart(samples).chunks(request, notes, rows)

    @cached_property
    def _all(self) -> MaskFiles:
        return find_masks(self.root, list(pictures_below(self.root)))

    @cached_property
    def _own(self) -> dict[Path, str]:
        """The pictures in this folder, each with the name of its subfolder there, or ""."""
        depth = len(self.folder.parts)
        return {
            path: path.parts[depth] if len(path.parts) > depth + 1 else ""
            for path in self._all.pictures
            if path.parts[:depth] == self.folder.parts
        }

    @cached_property
    def _subfolders(self) -> set[str]:
        return set(self._own.values()) - {""}

    @cached_property
    def _has_classes(self) -> bool:
        """Whether the subfolders could be the classes."""
        several = len(self._subfolders) > 1 and not all(map(_NO_CLASS.fullmatch, self._subfolders))
        return several or self._subfolders == {_GOOD_PARTS}

    def _list(self, request: ReadRequest, notes: list[str], *, fitting: bool) -> PictureList | None:
        """The table that labels the pictures. Without one, the subfolders do, if that is safe."""
        lists, faults = [], {}
        for table in self.tables:
            said: list[str] = []
            try:
                lists.append((self._labels_in(table, request, said, fitting), said))
            except AezooError as fault:
                faults[table] = fault
        if len(lists) > 1:
            if not fitting:
                return None
            raise AezooError(
                f"{listed([pictures.path.name for pictures, _ in lists])} all label the pictures "
                f"in {self.folder}. Name one of them as the data, or move the others away."
            )
        if lists:
            notes += lists[0][1]
            return lists[0][0]
        if fitting and not self.is_test:
            self._do_without(faults, request, notes)
        return None

    def _do_without(
        self, faults: dict[Path, AezooError], request: ReadRequest, notes: list[str]
    ) -> None:
        """Say why each table gave no labels: as an error, where one evidently should have."""
        mere_holders = self._subfolders and all(map(_NO_CLASS.fullmatch, self._subfolders))
        for table, fault in sorted(faults.items(), key=lambda item: not _is_for_labels(item[0])):
            meant = _is_for_labels(table) or isinstance(fault, NotOneClass)
            meant |= isinstance(fault, NoLabelColumn) and bool(self._subfolders)
            needed = (mere_holders or meant) and not self._has_classes
            if needed or request.options.label_column:
                raise fault
            notes.append(f"took no labels from {table.name}: {fault}")

    def _labels_in(
        self, table: Path, request: ReadRequest, notes: list[str], fitting: bool
    ) -> PictureList:
        """The table as a list of these pictures and their labels, or an error to say why not."""
        head = _head(table, request)
        names = PictureNames(table, self.root, self._all)
        if not (column := head.file_column(names)):
            if likely := [name for name in head.columns if head.has_suffixes(name)]:
                raise _none_found(table, head, likely[0], self.root)
            raise AezooError(
                f"no column of {table} names the pictures in {self.folder}. Add a column of their "
                "file names, or move the table away."
            )
        pictures = PictureList(table, table_file(table).read(request, notes), column, names)
        # Beside class folders, a second column could be anything, such as the photographer.
        may_guess = _is_for_labels(table) or not self._has_classes
        if may_guess:
            pictures = pictures.with_class_columns(head)
        guess = head.only_other(column) if may_guess and fitting else None
        if guess != "prediction":  # which aezoo wrote itself
            pictures = pictures.labelled_by(guess, request)
        if pictures.table.labels is None:
            raise pictures.no_labels()
        named = pictures.named & self._own.keys()
        touched = {self._own[path] for path in named}
        present = sum(subfolder in touched for subfolder in self._own.values())
        if not named and not self._has_classes:
            pictures.rows_by_picture([])  # says so, if the cause is that the names are ambiguous
        if not named or (self._has_classes and 2 * len(named) <= present):
            raise AezooError(
                f"{table} lists only {len(named):,} of the {len(self._own):,} pictures in "
                f"{self.folder}."
            )
        return pictures


def _is_for_labels(table: Path) -> bool:
    return "label" in table.name.lower()
