"""From names to recipes and combinations, with every mistake caught before any training."""

import filecmp
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, replace
from pathlib import Path
from typing import Any

from aezoo.errors import AezooError
from aezoo.progress import log
from aezoo.protocols import NoveltyScorer
from aezoo.recipes import Recipe, RecipeOptions
from aezoo.registry.entries import (
    SECTIONS,
    Combination,
    CombinationEntry,
    DatasetEntry,
    Overrides,
    RegistryFile,
    Suite,
    Written,
    dotted,
    grid,
    located,
    parse,
    spell,
)
from aezoo.registry.plugins import Plugins
from aezoo.registry.precedence import merged
from aezoo.settings import (
    checked,
    has_loss,
    is_outside,
    map_paths,
    needs_validation,
    roles,
    setting_fields,
    takes_recipe,
)


def _packaged() -> Path:
    """A wheel carries the file beside this module; a checkout has it at its top."""
    beside = Path(__file__).with_name("registry.toml")
    return beside if beside.exists() else Path(__file__).parents[3] / "registry.toml"


@dataclass(frozen=True)
class Registry:
    plugins: Plugins
    entries: dict[str, dict[str, Written]]
    """By section, then by name."""
    overrides: Overrides = field(default_factory=dict)
    short_names: dict[str, str] = field(default_factory=dict)
    """For figures and papers: by a combination, a MODEL.KEY, or a variant's whole name."""

    @classmethod
    def load(cls, path: str | Path | None = None, *, validate: bool = True) -> "Registry":
        """The built-in names, the plugins', and those in `path` or else in ./registry.toml."""
        packaged = RegistryFile.read(_packaged(), "the built-in registry.toml")
        # In a clone, the working folder's file is a copy of the built-in one, and adds nothing.
        if path is None and (local := Path("registry.toml")).exists():
            path = None if filecmp.cmp(local, _packaged(), shallow=False) else local
        own = RegistryFile.read(Path(path), str(path)) if path is not None else None
        plugins = Plugins.discover(own.plugins if own else [])
        short_names = own.short_names if own else {}
        registry = cls(plugins, merged(packaged, plugins, own), short_names=short_names)
        if own and validate:
            registry._validate(own)
            with located(str(path), "table", "short_names"):
                for name in () if plugins.broken else short_names:
                    registry._require_named(name)
        return registry

    def _validate(self, own: RegistryFile) -> None:
        resolvers = (self.model, self.combination, self.dataset, self.suite)
        for section, resolve in zip(SECTIONS, resolvers, strict=True):
            for name in own.sections[section]:
                try:
                    resolve(name)
                except AezooError as error:
                    # The entry may only lack a broken plugin, and must not hold up the rest.
                    if not self.plugins.broken:
                        raise
                    log.warning("%s", error)

    def _require_named(self, name: str) -> None:
        """Refuse what is not a combination, one of its variants, or a setting."""
        first, combinations = name.partition(" ")[0], self.entries["combinations"]
        if name in combinations or first in combinations:
            return
        if "." not in first:
            raise AezooError(self.plugins.unknown("combination", first, combinations))
        self.target(name)

    def model_names(self) -> list[str]:
        return list(dict.fromkeys([*self.entries["models"], *self.plugins.offered("recipes")]))

    def model(self, name: str) -> Recipe:
        """The recipe, with its settings, that a model's name stands for."""
        return self._model(name, (), set())

    def _model(self, name: str, within: tuple[str, ...], mentions: set[str]) -> Recipe:
        """`within` are the models whose settings led here. Each name met is added to `mentions`."""
        if name in within:
            raise AezooError(f"models name each other in a cycle: {' -> '.join([*within, name])}.")
        written = self._written_model(name)
        mentions.add(name)
        changes = self.overrides.get(name, {})
        with located(_origin(written, changes), "model", name):
            fields = _changed(written.fields, changes)
            kind = self._recipe_class(fields.pop("recipe", name))
            if "search" not in setting_fields(kind) and type(fields.pop("search", {})) is not dict:
                raise AezooError("search must be a table of the settings to tune.")
            settings = {}
            # First the settings that name other models, which may do so by default.
            for key, declared in setting_fields(kind).items():
                if key not in fields and declared.default is declared.default_factory is MISSING:
                    raise AezooError(f"it needs the setting `{key}`.")
                if takes_recipe(kind, key):
                    given = fields.pop(
                        key, None if declared.default is MISSING else declared.default
                    )
                    if isinstance(given, str):
                        settings[key] = self._model(given, (*within, name), mentions)
                        if is_outside(settings[key]) and not is_outside(kind):
                            raise AezooError(f'{key} cannot be "{given}", an outside model.')
                    elif given is not declared.default and given is not None:
                        raise AezooError(f"{key} must be a model's name, not {given!r}.")
            for key, value in fields.items():
                if key not in setting_fields(kind):
                    self._point_to_inner_model(key, written.fields | changes, kind, settings)
                # A path from --set is relative to the working folder, and any other to its file.
                locate = Path.expanduser if key in changes else written.path
                settings[key] = map_paths(checked(kind, key, value), locate)
            recipe: Recipe = kind(**settings)
            if not isinstance(recipe.model, type):
                raise AezooError(f"`model` must be a class, not {recipe.model!r:.60}.")
            return recipe

    def _written_model(self, name: str) -> Written:
        if name in self.entries["models"]:
            return self.entries["models"][name]
        if name in self.plugins.offered("recipes"):
            return Written({}, f'plugin "{self.plugins.owner("recipes", name).name}"')
        raise AezooError(self.plugins.unknown("model", name, self.model_names()))

    def written_search(self, model: str) -> dict[str, Any] | None:
        """The search space in a model's entry, if it has one."""
        fields = self._written_model(model).fields
        is_setting = "search" in setting_fields(self._recipe_class(fields.get("recipe", model)))
        return None if is_setting else fields.get("search")

    def _recipe_class(self, name: Any) -> Any:
        recipes = self.plugins.offered("recipes")
        if not isinstance(name, str) or name not in recipes:
            raise AezooError(self.plugins.unknown("recipe", str(name), recipes))
        return recipes[name]

    def _point_to_inner_model(
        self, key: str, fields: Mapping[str, Any], kind: type, inner: Mapping[str, Any]
    ) -> None:
        for setting, recipe in inner.items():
            if takes_recipe(kind, setting) and key in setting_fields(type(recipe)):
                model = fields.get(setting, setting_fields(kind)[setting].default)
                raise AezooError(
                    f'no setting named "{key}". Its {setting} has one: set {model}.{key}.'
                )

    def combination(self, name: str) -> Combination:
        if name not in self.entries["combinations"]:
            raise AezooError(
                self.plugins.unknown("combination", name, self.entries["combinations"])
            )
        written = self.entries["combinations"][name]
        changes = self.overrides.get(f"combination {name}", {})
        with located(_origin(written, changes), "combination", name):
            if name in self.entries["suites"]:
                raise AezooError("a suite has the same name. Rename one of them.")
            entry = parse(CombinationEntry, _changed(written.fields, changes))
            combination = replace(
                self._combine(name, entry), tasks=self.plugins.asked_for(entry.tasks)
            )
        # What this variant has in common with the others: an edit to any of it outdates them all.
        changed = {key.partition(".")[0] for key in changes}
        shared = entry.model_dump(exclude={"description", "search", "tasks", *changed})
        for model in combination.mentions - {f"combination {name}"}:
            shared |= self._unchanged_settings(model)
        return replace(combination, shared_settings=shared, search=entry.search)

    def _unchanged_settings(self, model: str) -> dict[str, Any]:
        """A model's settings as MODEL.KEY, written or by default, less the overridden ones."""
        fields, changes = self._written_model(model).fields, self.overrides.get(model, {})
        if "recipe" in changes:
            return {}
        recipe = fields.get("recipe", model)
        declared = setting_fields(self._recipe_class(recipe)).items()
        settings = {key: None if one.default is MISSING else one.default for key, one in declared}
        settings |= {key: fields[key] for key in settings.keys() & fields.keys()}
        settings |= {"recipe": recipe}
        return {f"{model}.{key}": value for key, value in settings.items() if key not in changes}

    def _combine(self, name: str, entry: CombinationEntry) -> Combination:
        from aezoo.training import Training

        slots = [("encoder", model) for model in entry.encoder]
        slots += [("decoder", entry.decoder)] if entry.decoder else []
        slots += [("classifier", entry.classifier)] if entry.classifier else []
        slots += [("detector", entry.detector)] if entry.detector else []
        if not slots:
            raise AezooError("it needs an encoder, a classifier or a detector.")
        mentions = {f"combination {name}"}
        recipes = {model: self._model(model, (), mentions) for _, model in slots}
        classifier, detector = entry.classifier, entry.detector
        if detector and _detects_by_novelty(recipes[detector]):
            slots[-1] = ("classifier", detector)
            classifier, detector = detector, None
        for role, model in slots:
            if role not in roles(recipes[model]):
                has = " and ".join(roles(recipes[model])) or "no role"
                raise AezooError(f'model "{model}" cannot be the {role}; it can be: {has}.')
        entry.check_wiring(recipes)
        fine_tune = None
        if entry.fine_tune is not False:
            settings = entry.fine_tune if isinstance(entry.fine_tune, dict) else {}
            fine_tune = Training(**{k: checked(Training, k, v) for k, v in settings.items()})
            if not has_loss(recipes[slots[-1][1]]):
                raise AezooError(f'fine_tune needs a loss, and "{slots[-1][1]}" has none.')
        needed = any(map(needs_validation, filter(None, [fine_tune, *recipes.values()])))
        if needed and entry.validation == 0:
            raise AezooError("validation = 0 leaves no rows for early stopping or tuning.")
        shares = (entry.validation or (0.1 if needed else 0.0), entry.calibration)
        wiring = (tuple(entry.encoder), entry.decoder, classifier)
        wired = Combination(name, recipes, *wiring, fine_tune, *shares, frozenset(mentions))
        return replace(wired, detector=detector, one_class=bool(entry.detector))

    def dataset_names(self) -> list[str]:
        return list(dict.fromkeys([*self.entries["datasets"], *self.plugins.offered("datasets")]))

    def dataset(self, name: str) -> DatasetEntry:
        """A dataset of a registry file, with a path as its source made absolute."""
        written = self.entries["datasets"][name]
        with located(written.origin, "dataset", name):
            entry = parse(DatasetEntry, written.fields)
        if entry.source.startswith(("builtin:", "tfds:")):
            return entry
        return entry.model_copy(update={"source": str(written.path(entry.source))})

    def suite(self, name: str) -> Suite:
        written = self.entries["suites"][name]
        with located(written.origin, "suite", name):
            if name in self.entries["combinations"]:
                raise AezooError("a combination has the same name. Rename one of them.")
            suite = parse(Suite, written.fields)
            self.plugins.asked_for(suite.tasks)
            datasets = []
            for dataset in suite.datasets:
                if dataset not in self.dataset_names() and not dataset.startswith("tfds:"):
                    if not (written.folder / dataset).exists():
                        raise AezooError(
                            self.plugins.unknown("dataset", dataset, self.dataset_names())
                        )
                    dataset = str(written.folder / dataset)
                datasets.append(dataset)
            suite = suite.model_copy(update={"sweep": dotted(suite.sweep), "datasets": datasets})
            for point in grid(suite.sweep):
                self._variants(suite.combinations, point, all_used=True)
            return suite

    def variants(
        self, names: list[str], settings: Mapping[str, Any], *, all_used: bool = True
    ) -> list[tuple[Combination, str]]:
        """Each named combination under `settings` (MODEL.KEY: value), with its variant's name.

        Only here do recipes open their files, so an entry may name one that is yet to be made.
        """
        found = self._variants(names, settings, all_used)
        for combination, _ in found:
            for name, recipe in combination.recipes.items():
                if opened := RecipeOptions.of(recipe).opened:
                    with located(self._written_model(name).origin, "model", name):
                        combination.recipes[name] = opened(self.plugins)
        return found

    def _variants(
        self, names: list[str], settings: Mapping[str, Any], all_used: bool
    ) -> list[tuple[Combination, str]]:
        found = []
        for each in map(self.changed(settings).combination, names):
            own = {p: v for p, v in settings.items() if self.target(p)[0] in each.mentions}
            found.append((replace(each, changes=own, short_names=self.short_names), spell(own)))
        for path in settings if all_used else ():
            if not any(path in each.changes for each, _ in found):
                raise AezooError(f"{path} would change nothing in {', '.join(names)}.")
        return found

    def changed(self, settings: Mapping[str, Any]) -> "Registry":
        """This registry with `settings`, by MODEL.KEY, in place of those that are written."""
        overrides: Overrides = {}
        for path, value in settings.items():
            target, key = self.target(path)
            overrides.setdefault(target, {})[key] = value
        return replace(self, overrides=overrides)

    def target(self, path: str) -> tuple[str, str]:
        """The model or "combination NAME" that MODEL.KEY changes, and the key within it."""
        for name in self.entries["combinations"]:
            key = path.removeprefix(f"{name}.")
            own = key != path and key.partition(".")[0] in CombinationEntry.model_fields
            if own and not (name in self.model_names() and self._has_setting(name, key)):
                return f"combination {name}", key
        name, _, key = path.rpartition(".")
        if not name:
            raise AezooError(f'"{path}" is not of the form MODEL.KEY.')
        model, _, table = name.rpartition(".")
        if name not in self.model_names() and model in self.model_names():
            return model, f"{table}.{key}"
        if name not in self.model_names():
            if name in self.entries["combinations"]:
                models = sorted(self.combination(name).mentions - {f"combination {name}"})
                raise AezooError(f'{path}: "{name}" is a combination of {", ".join(models)}.')
            raise AezooError(f"{path}: {self.plugins.unknown('model', name, self.model_names())}")
        return name, key

    def _has_setting(self, model: str, key: str) -> bool:
        return key in setting_fields(type(self.model(model)))


def _detects_by_novelty(recipe: Recipe) -> bool:
    return "detector" not in roles(recipe) and issubclass(recipe.model, NoveltyScorer)


def _changed(written: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A key such as `fine_tune.epochs` changes one value in a table, and leaves the rest."""
    fields = dict(written)
    for path, value in changes.items():
        key, _, inner = path.partition(".")
        table = fields[key] if isinstance(fields.get(key), dict) else {}
        fields[key] = table | {inner: value} if inner else value
    return fields


def _origin(written: Written, changes: Mapping[str, Any]) -> str:
    return f"{written.origin} with changed settings" if changes else written.origin
