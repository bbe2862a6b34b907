"""The files that a recipe loads, whose contents are part of its stage's key."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from aezoo.errors import AezooError
from aezoo.files import remembered_sha256
from aezoo.recipes import Recipe, RecipeOptions
from aezoo.settings import nested, settings_of


def recipe_files(recipe: Recipe) -> Iterator[tuple[str, Path]]:
    """Each file or folder that `recipe` or a recipe within it loads, after what names it."""
    for part in nested(recipe):
        for setting, value in settings_of(part).items():
            for item in _items(value):
                # Unlike `Path.is_file`, this takes any text, however long.
                names_a_file = isinstance(item, str) and os.path.isfile(item)  # noqa: PTH113
                if names_a_file or isinstance(item, Path):
                    yield f"{type(part).__name__}.{setting}", Path(item)
        for item in _items(RecipeOptions.of(part).loaded_files):
            if item is not None:
                yield f"{type(part).__name__}.loaded_files", Path(item)


def require_files(model: str, recipe: Recipe) -> None:
    """Refuse to fit the model of this name if a file that it loads is not there."""
    if RecipeOptions.of(recipe).opened:
        return
    for setting, path in recipe_files(recipe):
        if not path.exists():
            raise AezooError(
                f'model "{model}" loads {path}, which does not exist. '
                f"Put the file there, or change {setting}."
            )


def file_hashes(recipe: Recipe) -> list[tuple[str, dict[str, str]]]:
    """The contents of `recipe_files`, wherever they lie."""
    return [(setting, path_hashes(path)) for setting, path in recipe_files(recipe)]


def _items(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple | Iterator):
        for each in value:
            yield from _items(each)
    else:
        yield value


def path_hashes(path: Path) -> dict[str, str]:
    """The SHA-256 of a file, or of every file below a folder."""
    try:
        files = filter(Path.is_file, (path, *path.rglob("*")))
        return {file.relative_to(path).as_posix(): remembered_sha256(file) for file in files}
    except OSError as error:
        raise AezooError(f"cannot read {error.filename or path}: {error.strerror}.") from None
