"""Fitted stages by key: a finished stage is never refitted, and a stale one never reused.

A key digests all that decides a fit: the recipe's settings, its code, the contents of the files
that it loads, the rows, the seed, and the core's numerical code.
"""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass, field, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import serialization

from aezoo.errors import AezooError
from aezoo.files import discard, remembered_sha256
from aezoo.pipeline.codes import CodeCache
from aezoo.pipeline.timing import Duration
from aezoo.recipes import Recipe, RecipeOptions
from aezoo.records import Store
from aezoo.records.pretrained import SharedArrays
from aezoo.registry.sources import core_digest, digest, source_digest
from aezoo.settings import is_recipe, map_paths, nested, settings_of
from aezoo.training.weights import Snapshots, Weights, under_prefix, with_prefix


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


_OWN, _SHARED = "arrays.msgpack", "shared.json"


def _snapshots(shared: SharedArrays, *, pretrained: bool = False) -> Snapshots:
    """One plain file, since an Orbax checkpoint costs more than fitting a small class."""

    def save(folder: Path, weights: Weights) -> None:
        folder.mkdir()
        if digests := shared.share(weights if pretrained else {}, folder):
            (folder / _SHARED).write_text(json.dumps(digests), encoding="ascii")
        own = {name: array for name, array in weights.items() if name not in digests}
        (folder / _OWN).write_bytes(serialization.msgpack_serialize(own))

    def load(folder: Path) -> Weights:
        digests = json.loads((folder / _SHARED).read_bytes()) if (folder / _SHARED).exists() else {}
        own = serialization.msgpack_restore((folder / _OWN).read_bytes())
        return dict(own) | shared.read(digests)

    return Snapshots(save, load)


@dataclass(frozen=True)
class StageResult:
    """The outcome of fitting one stage."""

    weights: Weights
    durations: dict[str, Duration]
    """The original time of this stage and each stage within it, by key."""
    curves: list[dict[str, Any]]
    """Named relative to this stage, since a key holds no names."""
    held_out: Weights = field(default_factory=dict)
    """The `rows` and `scores` that the recipe reported, if it did."""
    outside: Any = None
    """An outside model, which has no weights and is never cached."""
    pretrained: bool = False
    """Whether most of its arrays are the same in every fit, and so are worth sharing."""


@dataclass
class StageCache:
    """Without a store, stages are remembered only by this object."""

    store: Store | None = None
    force: bool = False
    """Refit each stage the first time that it is asked for."""
    stop: threading.Event = field(default_factory=threading.Event)
    fitted: set[str] = field(default_factory=set)
    """The keys that were really fitted here, and not fetched."""
    blueprints: dict[tuple[int, str], Any] = field(default_factory=dict)
    """By the recipe's identity and the spec, so that repeats and members trace a model once."""
    codes: CodeCache = field(init=False)
    _memory: dict[str, StageResult] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.codes = CodeCache(self.store, force=self.force)

    @contextmanager
    def claim(self, key: str) -> Iterator[StageResult | None]:
        """Yields the stage. If there is none, only this block may fit it and `keep` it."""

        def still_waiting() -> None:
            if self.stop.is_set():
                raise KeyboardInterrupt

        if self.store is None:
            yield self._memory.get(key)
            return
        with self.store.locked(key, still_waiting):
            if not (found := self.fetch(key)) and self.force:
                discard(self.store.checkpoints(key))
            yield found

    def holds(self, key: str) -> bool:
        """Whether a stage seems to be there, without reading it."""
        if self.store is None:
            return key in self._memory
        return (key in self.fitted or not self.force) and self.store.stage(key).exists()

    def checkpoints(self, key: str) -> Path | None:
        """The folder for a stage's checkpoints, which only whoever has claimed it may use."""
        return self.store.checkpoints(key) if self.store else None

    def _without_copies(self, fit: StageResult) -> StageResult:
        """With the arrays that an earlier fit of a pretrained stage has, where they are equal."""
        if not fit.pretrained:
            return fit
        earlier = [each.weights for each in list(self._memory.values()) if each.pretrained]

        def held(name: str, array: np.ndarray) -> np.ndarray:
            for other in (weights[name] for weights in earlier if name in weights):
                if other.dtype == array.dtype and np.array_equal(other, array):
                    return other
            return array

        return replace(fit, weights={name: held(name, each) for name, each in fit.weights.items()})

    def fetch(self, key: str) -> StageResult | None:
        assert self.store
        if self.force and key not in self.fitted:
            return None
        if not (snapshot := _snapshots(self.store.shared).read(self.store.stage(key))):
            return None
        weights, notes = snapshot
        durations = {stage: Duration(*taken) for stage, taken in notes["durations"].items()}
        own, held_out = under_prefix("weights", weights), under_prefix("held_out", weights)
        return StageResult(own, durations, notes["curves"], held_out)

    def keep(self, key: str, fit: StageResult) -> StageResult:
        """Returns the stage as it is kept. The caller holds the key's lock."""
        if self.store is None:
            self._memory[key] = self._without_copies(fit)
            self.fitted.add(key)
            return self._memory[key]
        durations = {stage: astuple(taken) for stage, taken in fit.durations.items()}
        notes = {"durations": durations, "curves": fit.curves}
        arrays = with_prefix("weights", fit.weights) | with_prefix("held_out", fit.held_out)
        snapshots = _snapshots(self.store.shared, pretrained=fit.pretrained)
        snapshots.write(self.store.stage(key), arrays, notes)
        discard(self.store.checkpoints(key))
        self.fitted.add(key)
        return fit


def recipe_digest(recipe: Any) -> str:
    """A digest of a recipe's settings, code and files, and those of the recipes within it."""
    settings = {k: recipe_digest(v) if is_recipe(v) else v for k, v in settings_of(recipe).items()}
    # Where a file lies does not matter, but its suffix may decide how it is read.
    settings = map_paths(settings, lambda path: path.suffix)
    kinds = (type(recipe), recipe.model, *RecipeOptions.of(recipe).wrapped_classes)
    code = list(map(source_digest, kinds))
    return digest(type(recipe).__qualname__, settings, code, file_hashes(recipe))


def holds_pretrained(recipe: Any) -> bool:
    return any(RecipeOptions.of(part).pretrained for part in nested(recipe))


@cache
def library_versions() -> dict[str, str]:
    return {name: version(name) for name in ("jax", "jaxlib", "flax", "optax", "numpy")}


def stage_key(*inputs: Any) -> str:
    """The key of a fit that depends on `inputs`, and on the core's numerical code."""
    vocabulary = "protocols.py", "recipes.py", "settings.py", "splits.py", "lazy_rows.py", "xla.py"
    core = core_digest(*vocabulary, "training/*.py", "networks/*.py", "pipeline/*.py")
    return digest(inputs, core, library_versions(), jax.default_backend())
