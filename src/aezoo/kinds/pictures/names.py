"""Finding the picture that a table's cell names."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from aezoo.kinds.pictures.folders import is_picture
from aezoo.kinds.pictures.mask_files import MaskFiles

_NEARBY = ("*", "*/*", "*/*/*")


def nearby_pictures(folder: Path) -> Iterator[Path]:
    """Pictures in a folder and two levels below. It may be anyone's home, so it is not walked."""
    for pattern in _NEARBY:
        for path in folder.glob(pattern):
            hidden = any(part.startswith(".") for part in path.parts[len(folder.parts) :])
            if is_picture(path.name) and not hidden:
                yield path


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _part_named(names: Iterable[str]) -> str | None:
    """The part, "train" or "test", that these names speak of, as train_images and testLabels do."""
    found = re.search(r"(?<![a-z])(train|test)", _folded("/".join(names)))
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
            path: tuple(map(_folded, path.parts[len(root.parts) : -1])) for path in masks.pictures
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
                    self._by_name.setdefault(_folded(name), []).append(path)

    def __len__(self) -> int:
        return len(self._folders)

    def find(self, name: str) -> list[Path]:
        """Every picture that the name may mean."""
        name = name.replace("\\", "/")
        # Unlike Path.is_file, this takes a cell that is too long for a file's name.
        if is_picture(name) and os.path.isfile(path := self._folder / name):  # noqa: PTH113
            return [self._by_place.get(os.path.normpath(path.absolute()), path)]
        *folders, last = _folded(name).removeprefix("./").split("/")
        found = [
            path
            for path in self._by_name.get(last, ())
            if all(a == b for a, b in zip(folders[::-1], self._folders[path][::-1], strict=False))
        ]
        return [path for path in found if self._folders[path] not in self._other] or found
