"""The model file: one zip of a JSON manifest and an Orbax checkpoint. Loading runs none of it.

`load` checks each member against its checksum, brings an older format up to date (`migration`),
and then checks that the parts agree with each other (`consistency`).
"""

import json
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, PositiveInt, ValidationError

from aezoo.data import Preparation, preparation_from_json
from aezoo.data.kinds import kind_named
from aezoo.errors import AezooError
from aezoo.files import folder_hashes, replacing, writing
from aezoo.modelfile.consistency import check_consistency
from aezoo.modelfile.migration import (
    calibration_from_format_1,
    class_counts_from_format_1,
    name_input_kinds,
    stage_from_format_1,
    with_later_arrays,
)
from aezoo.pipeline import Chain, Fitted, Stage
from aezoo.pipeline.cache import holds_pretrained, library_versions
from aezoo.pipeline.calibration import Calibration
from aezoo.pipeline.code_mixture import CodeMixture
from aezoo.pipeline.faults import Faults, Label
from aezoo.progress import log
from aezoo.recipes import Spec
from aezoo.records import Store
from aezoo.records.pretrained import SHA256, SharedArrays
from aezoo.registry import Plugins
from aezoo.registry.plugins import KIND
from aezoo.settings import checked, is_outside, takes_recipe
from aezoo.training.weights import Weights, load_weights, save_weights, under_prefix, with_prefix
from aezoo.xla import refuse_if_forked

FORMAT = 3

_MANIFEST, _WEIGHTS, _CALIBRATION = "manifest.json", "weights", "calibration"
_SIZES, _MIXTURES, _FAULTS = "sizes", "mixtures", "faults"
_SAFE_NAME = re.compile(r"(\w[\w.-]*/)*\w[\w.-]*", re.ASCII)
_MOST_EXPANSION = 100
"""Members are stored as they are, so a file that unpacks to far more than its size is not ours."""


class _Recipe(BaseModel):
    recipe: str
    plugin: str | None
    settings: dict[str, Any]


class _Stage(_Recipe):
    name: str
    spec: Spec


class _Manifest(BaseModel):
    format: int = FORMAT
    combination: str
    encoders: tuple[str, ...]
    decoder: str | None
    classifier: str | None
    detector: str | None = None
    stages: list[_Stage]
    classes: tuple[str, ...]
    label_values: tuple[bool | int | float | str, ...] = ()
    class_counts: tuple[PositiveInt, ...] = ()
    faults: dict[str, Label] = {}
    """The kinds that have been confirmed to a detector: each one's label, by its text."""
    balanced: bool = False
    code_mixtures: tuple[str, ...] | None = None
    """Their names. Their arrays go by position."""
    undrawn: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()
    given_away: tuple[str, ...] = ()
    plugin_code: dict[str, str] = {}
    """By recipe, a digest of the code that fitted it. Formats 1 and 2 have none."""
    preparation: dict[str, Any]
    kind_plugin: str | None = None
    """The plugin that offered its kind of data, to name if that is missing."""
    seed: int
    train_size: int
    versions: dict[str, str]
    members: dict[str, str]
    """The SHA-256 of every other member."""
    shared: dict[str, Annotated[str, Field(pattern=f"^{SHA256}$")]] = {}
    """For a run's model: the SHA-256 of each pretrained array that its store holds for it."""


def save(fitted: Fitted, path: Path, plugins: Plugins, shared: SharedArrays | None = None) -> None:
    """Write the file whole; until then, any earlier file at `path` stays as it was.

    A run's model leaves the large arrays of its pretrained stages among the store's `shared` ones.
    """
    chain = fitted.chain
    if chain.unsaved:
        raise AezooError(chain.unsaved)
    kind_named(fitted.preparation.kind, plugins.kinds())  # or no file could name its plugin
    weights: Weights = {_SIZES: _sizes(chain)}
    pretrained: Weights = {}
    for position, stage in enumerate(chain.stages.values()):
        weights |= (own := with_prefix(position, stage.weights))
        pretrained |= own if holds_pretrained(stage.recipe) else {}
    digests = shared.share(pretrained, path.parent) if shared else {}
    weights = {name: array for name, array in weights.items() if name not in digests}
    if fitted.calibration:
        weights |= with_prefix(_CALIBRATION, fitted.calibration.arrays())
    if chain.faults:
        weights |= with_prefix(_FAULTS, chain.faults.arrays())
    mixtures = fitted.code_mixtures
    for position, mixture in enumerate((mixtures or {}).values()):
        weights |= with_prefix(f"{_MIXTURES}.{position}", mixture._asdict())
    with replacing(path) as scratch, tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        save_weights(folder / _WEIGHTS, weights)
        manifest = _Manifest(
            combination=fitted.combination,
            encoders=chain.encoders,
            decoder=chain.decoder,
            classifier=chain.classifier,
            detector=chain.detector,
            stages=[
                _Stage(name=name, spec=stage.spec, **plugins.describe(stage.recipe))
                for name, stage in chain.stages.items()
            ],
            classes=fitted.classes,
            label_values=fitted.label_values,
            class_counts=fitted.class_counts,
            faults=chain.faults.kinds if chain.faults else {},
            balanced=fitted.balanced,
            code_mixtures=None if mixtures is None else tuple(mixtures),
            undrawn=fitted.undrawn,
            changed=fitted.changed,
            given_away=fitted.given_away,
            plugin_code=_fitted_code(fitted, plugins),
            preparation=fitted.preparation.to_json(),
            kind_plugin=plugins.owner("kinds", fitted.preparation.kind).name,
            seed=fitted.seed,
            train_size=fitted.train_size,
            versions={"aezoo": version("aezoo"), **library_versions()},
            members=folder_hashes(folder),
            shared=digests,
        )
        with zipfile.ZipFile(scratch, "w") as archive:
            archive.writestr(_MANIFEST, manifest.model_dump_json(indent=1))
            for member in manifest.members:
                archive.write(folder / member, member)


def load(path: Path, plugins: Plugins) -> Fitted:
    refuse_if_forked()  # here, or it would be taken for damage
    if not path.is_file():
        raise AezooError(
            f"{path} is a folder, not a model file."
            if path.is_dir()
            else f"there is no model file {path}."
        )
    try:
        with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as temporary:
            manifest = _manifest(archive, path)
            preparation = _preparation(manifest, plugins, path)
            recipes = [_recipe(stage, plugins, path) for stage in manifest.stages]
            _unpack(archive, manifest, Path(temporary))
            weights = load_weights(Path(temporary) / _WEIGHTS) | _shared(manifest, path)
        sizes = weights.pop(_SIZES, None)  # format 1 has none
        fitted = _assembled(manifest, preparation, recipes, weights)
        for change in code_changes(fitted, plugins):  # first, since it may be why a check fails
            log.warning("%s: %s", path, change)
        check_consistency(fitted)
        if sizes is not None and not np.array_equal(sizes, _sizes(fitted.chain)):
            raise ValueError("its arrays were fitted to other numbers of classes or features")
    except _Refused:
        raise
    except _DAMAGE as error:
        raise AezooError(f"{path} is damaged or is not a model file: {_cause(error)}.") from None
    return fitted


def _shared(manifest: _Manifest, path: Path) -> Weights:
    shared = Store.of_model_file(path).shared
    if manifest.shared and not shared.folder.is_dir():
        raise _Refused(
            f"{path} is a run's model, whose pretrained weights stay in its run store. Use it "
            'there, or make a whole copy with aezoo.load("STORE/runs/ID/model.aezoo")'
            '.save("copy.aezoo"), or fit one with `aezoo fit`.'
        )
    return shared.read(manifest.shared)


def _sizes(chain: Chain) -> np.ndarray:
    """Kept with the arrays, whose shapes need not show them: stored rows may be of any class."""
    specs = (stage.spec for stage in chain.stages.values())
    return np.array([size for spec in specs for size in (spec.classes, *spec.input_shape)])


def _assembled(
    manifest: _Manifest, preparation: Preparation, recipes: list[Any], weights: Weights
) -> Fitted:
    counts = manifest.class_counts
    stages = {
        stage.name: Stage(recipe, stage.spec, under_prefix(position, weights))
        for position, (stage, recipe) in enumerate(zip(manifest.stages, recipes, strict=True))
    }
    calibrating = under_prefix(_CALIBRATION, weights)
    names, drawing = manifest.code_mixtures, under_prefix(_MIXTURES, weights)
    mixtures = {name: CodeMixture(**under_prefix(i, drawing)) for i, name in enumerate(names or ())}
    confirmed = under_prefix(_FAULTS, weights) if manifest.faults else {}
    faults = Faults.from_arrays(manifest.faults, confirmed) if manifest.faults else None
    parts = (calibrating, confirmed, *mixtures.values(), *(s.weights for s in stages.values()))
    if sum(map(len, parts)) < len(weights):
        raise ValueError("it holds arrays that belong to none of its stages")
    if manifest.format == 1:
        stages = {name: stage_from_format_1(each, preparation) for name, each in stages.items()}
    stages = {name: with_later_arrays(each) for name, each in stages.items()}
    slots = manifest.encoders, manifest.decoder, manifest.classifier, manifest.detector
    chain = Chain(stages, *slots, faults=faults)
    if manifest.format == 1 and calibrating:
        counts = class_counts_from_format_1(calibrating, len(manifest.classes))
        columns = manifest.preparation.get("columns", []) if chain.marginalises else []
        calibrating = calibration_from_format_1(calibrating, columns, manifest.train_size).arrays()
    return Fitted(
        manifest.combination,
        chain,
        preparation,
        manifest.classes,
        manifest.seed,
        manifest.train_size,
        calibration=Calibration.from_arrays(calibrating) if calibrating else None,
        label_values=manifest.label_values,
        class_counts=counts,
        balanced=manifest.balanced,
        code_mixtures=None if names is None else mixtures,
        undrawn=manifest.undrawn,
        changed=manifest.changed,
        given_away=manifest.given_away,
        plugin_code=manifest.plugin_code,
    )


class _Refused(AezooError):
    """The file is sound, but cannot be used here."""


_DAMAGE = (
    *(OSError, ValueError, LookupError, TypeError, EOFError, RuntimeError, OverflowError),
    *(zipfile.BadZipFile, zlib.error),
)


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return (str(error) or type(error).__name__).splitlines()[0].strip("\"'.")[:300]


def _manifest(archive: zipfile.ZipFile, path: Path) -> _Manifest:
    if (
        sum(member.file_size for member in archive.infolist())
        > _MOST_EXPANSION * path.stat().st_size
    ):
        raise ValueError("it unpacks to far more than its size")
    fields = json.loads(archive.read(_MANIFEST))
    if fields["format"] > FORMAT:
        raise _Refused(
            f"{path} has the newer format {fields['format']}, and this aezoo reads up to {FORMAT}. "
            "Upgrade aezoo."
        )
    name_input_kinds(fields)
    return _Manifest.model_validate(fields)


def _unpack(archive: zipfile.ZipFile, manifest: _Manifest, folder: Path) -> None:
    for member in archive.infolist():
        if member.is_dir() or member.filename == _MANIFEST:
            continue
        if not _SAFE_NAME.fullmatch(member.filename):
            raise ValueError(f"the member {member.filename!r} would lie outside its folder")
        target = folder / member.filename
        with archive.open(member) as source, writing(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as copy:
                shutil.copyfileobj(source, copy)
    if changed := folder_hashes(folder).items() ^ manifest.members.items():
        raise ValueError(f"the member {min(changed)[0]} does not match its checksum")


def _missing(path: Path, what: str, plugin: str | None, plugins: Plugins) -> _Refused:
    state = "was left out" if plugin in plugins.broken else "is not installed"
    return _Refused(
        f'{path} needs {what} of the plugin "{plugin}", which {state}. '
        "Install it, or name its file in registry.toml."
    )


def _preparation(manifest: _Manifest, plugins: Plugins, path: Path) -> Preparation:
    kinds, name = plugins.kinds(), manifest.preparation["kind"]
    if name not in kinds and manifest.kind_plugin and manifest.kind_plugin not in plugins.loaded:
        raise _missing(path, f'the kind of data "{name}"', manifest.kind_plugin, plugins)
    try:
        return preparation_from_json(manifest.preparation, kinds)
    except AezooError as error:
        if name not in kinds or isinstance(error.__cause__, ValidationError):
            raise
        # The kind's own refusal, as of a column whose type is a missing plugin's.
        raise _Refused(f"{path}: {error}") from None


def _recipe(saved: _Recipe, plugins: Plugins, path: Path) -> Any:
    kind = plugins.recipe(saved.recipe, saved.plugin)
    if kind is None:
        raise _missing(path, f'the recipe "{saved.recipe}"', saved.plugin, plugins)
    # Before the recipe is made, since its settings may name code to import.
    if is_outside(kind):
        raise _Refused(f'{path} names "{saved.recipe}", an outside model, which aezoo never saves.')
    try:
        settings = {}
        for key, value in saved.settings.items():
            if takes_recipe(kind, key):
                settings[key] = value and _recipe(_Recipe.model_validate(value), plugins, path)
            else:
                settings[key] = checked(kind, key, value)
        return kind(**settings)
    except _Refused:
        raise
    except (AezooError, TypeError) as error:
        raise _Refused(
            f'{path} has settings that the recipe "{saved.recipe}" does not take: {error}'
        ) from None


def code_changes(fitted: Fitted, plugins: Plugins) -> Iterator[str]:
    """A warning for each recipe or kind whose code is not what the model's file recorded.

    A file holds only settings and arrays, so edited code may load them and give other answers.
    """
    recorded = _fitted_code(fitted, plugins)
    for key, now in _code_now(fitted, plugins).items():
        if recorded.get(key, now) != now:
            what, name = ("kind", key.removeprefix(KIND)) if KIND in key else ("recipe", key)
            plugin = plugins.owner(f"{what}s", name)
            yield (
                f'The code of the {what} "{name}" in the plugin "{plugin.name}" ({plugin.origin}) '
                "has changed since this model was fitted, so its answers may differ. Restore that "
                "code, or fit the model again."
            )


def _fitted_code(fitted: Fitted, plugins: Plugins) -> dict[str, str]:
    """By name, the digest to record. A loaded model keeps its file's, so a copy warns too."""
    return _code_now(fitted, plugins) if fitted.plugin_code is None else fitted.plugin_code


def _code_now(fitted: Fitted, plugins: Plugins) -> dict[str, str]:
    recipes = (stage.recipe for stage in fitted.chain.stages.values())
    return plugins.code_of(recipes, fitted.preparation.offers_used)
