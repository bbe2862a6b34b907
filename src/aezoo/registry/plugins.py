"""What a plugin can offer, and finding and checking the plugins.

Each is loaded by itself, so that a broken one costs only its own names. A hook `aezoo_SECTION`
takes no arguments and returns a dict by name.
"""

import re
import sys
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, is_dataclass
from functools import partial
from importlib import import_module
from importlib.metadata import entry_points, version
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any, Protocol

import pluggy

from aezoo.errors import AezooError, explain, suggestion
from aezoo.progress import log
from aezoo.registry.sources import (
    LOCAL_MODULE,
    digest,
    own_code_digest,
    remember_source,
    source_digest,
)
from aezoo.settings import is_recipe, nested, setting_types, settings_of

hookspec = pluggy.HookspecMarker("aezoo")
hookimpl = pluggy.HookimplMarker("aezoo")


@dataclass(frozen=True)
class Metric:
    """A further measure of every combination that does a task.

    Attributes:
        task: The name of a built-in task, or of a plugin's.
        compute: From `aezoo.Outputs` for all the test rows to one number; or to one for each row,
            whose mean then gets an interval over rows.
        higher_is_better: Which way a board is sorted.

    >>> Metric("classify", lambda outputs: outputs.class_scores.max(axis=1)).task
    'classify'
    """

    task: str
    compute: Callable[[Any], Any]
    higher_is_better: bool = True


class Hooks(Protocol):
    @hookspec
    def aezoo_recipes(self) -> dict[str, type]:
        """Recipe classes. Each name is also a model, with the default settings."""

    @hookspec
    def aezoo_models(self) -> dict[str, dict[str, Any]]:
        """Models, each like a `[models.NAME]` table of registry.toml."""

    @hookspec
    def aezoo_combinations(self) -> dict[str, dict[str, Any]]:
        """Combinations, each like a `[combinations.NAME]` table."""

    @hookspec
    def aezoo_datasets(self) -> dict[str, Callable[[], Any]]:
        """Functions that each return `x`, `(x, y)`, a DataFrame or a path."""

    @hookspec
    def aezoo_metrics(self) -> dict[str, Metric]:
        """Further metrics."""

    @hookspec
    def aezoo_tasks(self) -> dict[str, Any]:
        """Kinds of experiment, each an `aezoo.Task` with its own metrics and board."""

    @hookspec
    def aezoo_kinds(self) -> dict[str, Any]:
        """Kinds of data, as tables and pictures are. Each reads and prepares its own samples."""

    @hookspec
    def aezoo_observers(self) -> dict[str, Callable[[str], Callable[[Any], object]]]:
        """For `--observe`: each takes a place to write, and returns a function of `aezoo.Event`."""


KIND = "kind:"
"""Sets a kind's name apart from the recipes', among the digests of code."""
HOOKS = {name.removeprefix("aezoo_"): name for name in vars(Hooks) if name.startswith("aezoo_")}
"""Each section's hook."""
Offers = dict[str, dict[str, Any]]
"""By section, then by name."""

_OWN_MODULES = ("aezoo.kinds", "aezoo.tasks", "aezoo.observers")
_REGISTERED = "aezoo.register"
_from_python: dict[str, object] = {}


@dataclass(frozen=True)
class Plugin:
    name: str
    origin: str
    """The distribution and its version, or the file."""
    offers: Offers
    code: dict[str, str] = field(default_factory=dict)
    """A digest of each recipe's and kind's code as it was loaded. A built-in plugin has none."""

    @property
    def built_in(self) -> bool:
        return self.origin.startswith("aezoo ")

    @property
    def names(self) -> list[tuple[str, str]]:
        """The section and the name of everything that it offers."""
        return [(section, name) for section, offers in self.offers.items() for name in offers]


@dataclass
class Plugins:
    loaded: dict[str, Plugin] = field(default_factory=dict)
    broken: dict[str, str] = field(default_factory=dict)
    """Why each plugin that was left out was left out."""
    broken_origins: dict[str, str] = field(default_factory=dict)

    @classmethod
    def discover(cls, files: Iterable[Path]) -> "Plugins":
        """Load the core's modules, installed plugins, `files`, and those given to `register`."""
        plugins = cls()
        own = f"aezoo {version('aezoo')}"
        for module in _OWN_MODULES:
            plugins._add(module, own, partial(import_module, module))
        points = entry_points(group="aezoo")
        # Once for each distribution, whose metadata is parsed again whenever it is asked for.
        about = {dist: dist.metadata for dist in {point.dist for point in points} if dist}
        installed = [(about[point.dist]["Name"] if point.dist else "", point) for point in points]
        for owner, point in sorted(installed, key=lambda pair: (pair[0] != "aezoo", pair[0])):
            origin = f"{owner} {about[point.dist]['Version']}" if point.dist else point.value
            plugins._add(point.name, origin, point.load)
        for path in files:
            plugins._add(path.stem, str(path), partial(_run_file, path))
        for name, plugin in _from_python.items():
            plugins._add(name, _REGISTERED, partial(lambda it: it, plugin))
        return plugins

    def offered(self, section: str) -> dict[str, Any]:
        """By name. Built-in plugins are loaded first, so a user's offer wins."""
        return {k: v for plugin in self.loaded.values() for k, v in plugin.offers[section].items()}

    def owner(self, section: str, name: str) -> Plugin:
        return next(each for each in reversed(self.loaded.values()) if name in each.offers[section])

    def kinds(self) -> dict[str, Any]:
        """The kinds of data by name, with what other plugins add to them."""
        offers = self.offered("kinds")
        kinds = {name: offer for name, offer in offers.items() if not hasattr(offer, "extends")}
        for name, offer in offers.items():
            if hasattr(offer, "extends"):
                plugin = self.owner("kinds", name).name
                kinds[offer.extends] = kinds[offer.extends].extended(name, offer, plugin)
        return kinds

    def on_request(self) -> dict[str, Any]:
        """By name, the tasks that run only on request, and the `in_full` of any other task.

        A user's come first, so that their metrics' names win.
        """
        found = {
            name: task if getattr(task, "on_request", False) else getattr(task, "in_full", None)
            for name, task in self.offered("tasks").items()
        }
        names = sorted(found, key=lambda name: self.owner("tasks", name).built_in)
        return {name: found[name] for name in names if found[name] is not None}

    def asked_for(self, tasks: Collection[str]) -> tuple[str, ...]:
        """Those of these tasks that are measured only on request. The others are, anyway."""
        for name in tasks:
            if name not in (known := self.offered("tasks")):
                raise AezooError(self.unknown("task", str(name), known))
        return tuple(name for name in self.on_request() if name in tasks)

    def unknown(self, noun: str, name: str, known: Iterable[str]) -> str:
        """The message for a name that nothing has."""
        message = f'no {noun} named "{name}". {suggestion(name, known)}'
        if self.broken:
            message += f" It may belong to a plugin that was left out: {', '.join(self.broken)}."
        return message

    def recipe(self, name: str, plugin: str | None) -> Any:
        """The recipe class that a stored model names, or None.

        The plugin that it was saved from comes first, though another may have taken the name since.
        """
        own = self.loaded[plugin].offers["recipes"] if plugin in self.loaded else {}
        return own.get(name) or self.offered("recipes").get(name)

    def describe(self, recipe: Any) -> dict[str, Any]:
        """A recipe as plain data, with the recipes among its settings spelled out in turn."""
        offered = self._offering({type(recipe)})
        name, plugin = offered[-1] if offered else (type(recipe).__qualname__, None)
        settings = settings_of(recipe).items()
        return {
            "recipe": name,
            "plugin": plugin and plugin.name,
            "settings": {k: self.describe(v) if is_recipe(v) else v for k, v in settings},
        }

    def code_of(self, recipes: Iterable[Any], kinds: Iterable[str]) -> dict[str, str]:
        """By name, a digest or "built in" for these recipes, those within them, and these kinds."""
        classes = {type(part) for recipe in recipes for part in nested(recipe)}
        used = self._offering(classes) + [(KIND + k, self.owner("kinds", k)) for k in kinds]
        return {name: plugin.code.get(name, "built in") for name, plugin in used}

    def _offering(self, classes: Collection[type]) -> list[tuple[str, Plugin]]:
        """The names and plugins of these recipe classes, even where a name has been taken since."""
        return [
            (name, plugin)
            for plugin in self.loaded.values()
            for name, offered in plugin.offers["recipes"].items()
            if offered in classes
        ]

    def _add(self, name: str, origin: str, load: Callable[[], object]) -> None:
        try:
            if name in self.loaded:
                raise AezooError(f"a plugin from {self.loaded[name].origin} has the same name.")
            plugin = Plugin(name, origin, _offers(loaded := load()))
            _read_source(plugin, loaded)
            self._refuse_taken_names(plugin)
            self._check_references(plugin)
        except (Exception, SystemExit) as error:
            # These two name their own place; their traceback ends in the import machinery.
            placed = isinstance(error, ImportError | SyntaxError)
            self.broken[name] = f"{type(error).__name__}: {error}" if placed else explain(error)
            self.broken_origins[name] = origin
            log.warning('plugin "%s" (%s) is left out: %s', name, origin, self.broken[name])
        else:
            self.loaded[name] = plugin

    def _check_references(self, plugin: Plugin) -> None:
        """A metric belongs to a task, and an extension to a kind of data."""
        tasks = [*self.offered("tasks"), *plugin.offers["tasks"]]
        for name, metric in plugin.offers["metrics"].items():
            if metric.task not in tasks or not callable(metric.compute):
                wanted = f"a task ({', '.join(tasks)}), then a function"
                raise AezooError(f'metric "{name}" needs {wanted}.')
        kinds = self.offered("kinds") | plugin.offers["kinds"]
        extensible = [name for name, kind in kinds.items() if hasattr(kind, "extended")]
        for name, offer in kinds.items():
            if hasattr(offer, "extends") and offer.extends not in extensible:
                choices = suggestion(str(offer.extends), extensible)
                raise AezooError(f'"{name}" cannot extend the kind "{offer.extends}". {choices}')

    def _refuse_taken_names(self, plugin: Plugin) -> None:
        """Only a built-in name may be taken again, and only by a user: see `precedence`."""
        rivals = [each for each in self.loaded.values() if plugin.built_in or not each.built_in]
        for section, name in plugin.names:
            # A recipe's name is also a model's.
            shared = ("recipes", "models") if section in ("recipes", "models") else (section,)
            for rival in rivals:
                if any(name in rival.offers[each] for each in shared):
                    holder = f'plugin "{rival.name}"'
                    raise AezooError(f'the {section[:-1]} name "{name}" is taken by {holder}.')


@dataclass(frozen=True)
class _Given:
    """A plugin without hooks: what `aezoo.register` was given by keyword."""

    offers: Offers


def add_from_python(plugin: object, offers: Offers, discover: Callable[[], Plugins]) -> None:
    """Keep what `aezoo.register` was given, unless `discover` then finds that it cannot load."""
    for section in offers.keys() - HOOKS.keys():
        raise AezooError(f'a plugin cannot offer "{section}". {suggestion(section, HOOKS)}')
    if plugin is not None:
        plugin = plugin() if isinstance(plugin, type) else plugin
        _keep(getattr(plugin, "__name__", type(plugin).__name__), plugin, discover)
    if offers:
        earlier, given = _offers(_from_python.get("python", _Given({}))), _offers(_Given(offers))
        _keep("python", _Given({each: earlier[each] | given[each] for each in HOOKS}), discover)


def _keep(name: str, plugin: object, discover: Callable[[], Plugins]) -> None:
    """A taken name is refused now: later, it would cost every other name that was registered."""
    _offers(plugin)
    before = dict(_from_python)
    _from_python[name] = plugin
    try:
        plugins = discover()
        if plugins.broken_origins.get(name) == _REGISTERED:
            raise AezooError(plugins.broken[name])
    except BaseException:
        _from_python.clear()
        _from_python.update(before)
        raise


def _offers(plugin: object) -> Offers:
    """All that a plugin offers, checked."""
    given = plugin.offers if isinstance(plugin, _Given) else _call_hooks(plugin)
    offers = {section: given.get(section, {}) for section in HOOKS}
    for section, offered in offers.items():
        if not isinstance(offered, dict) or not all(isinstance(name, str) for name in offered):
            raise AezooError(f"{HOOKS[section]} must return a dict by name, not {offered!r:.60}.")
        for name, offer in offered.items():
            _check_offer(section, name, offer)
    return offers


def _call_hooks(plugin: object) -> dict[str, Any]:
    manager = pluggy.PluginManager("aezoo")
    manager.add_hookspecs(Hooks)
    try:
        manager.register(plugin, "candidate")
    except pluggy.PluginValidationError as error:
        named = re.search(r"aezoo_\w+", str(error))
        raise AezooError(
            f"{named[0] if named else 'a hook'} must be a plain function that takes no arguments."
        ) from error
    hooks = list(HOOKS.values())
    implemented = [caller.name for caller in manager.get_hookcallers(plugin) or []]
    meant = [n for n in dir(plugin) if n.startswith("aezoo_") and callable(getattr(plugin, n))]
    for name in (*implemented, *meant):
        if name not in hooks:
            raise AezooError(f'there is no hook named "{name}". {suggestion(name, hooks)}')
    for name in hooks:
        if hasattr(plugin, name) and name not in implemented:
            raise AezooError(f"{name} needs the decorator @aezoo.hookimpl.")
    if not implemented:
        raise AezooError(f"it has none of the hooks {', '.join(hooks)}.")
    # pluggy drops a result of None, which is what a forgotten `return` gives.
    return {
        section: next(iter(getattr(manager.hook, hook)()), None)
        for section, hook in HOOKS.items()
        if hook in implemented
    }


def _check_offer(section: str, name: str, offer: Any) -> None:
    noun = section[:-1]
    types = {"metrics": Metric, "recipes": type, "tasks": object, "kinds": object}
    expected: Any = Callable if section in ("datasets", "observers") else types.get(section, dict)
    if not isinstance(offer, expected):
        raise AezooError(f'{noun} "{name}" must be a {expected.__name__}, not {offer!r:.60}.')
    if section == "recipes":
        if not (isinstance(offer, type) and is_dataclass(offer)):
            raise AezooError(f'recipe "{name}" must be a dataclass of settings.')
        if not hasattr(offer, "model"):
            raise AezooError(f'recipe "{name}" has no `model`.')
        if not (hasattr(offer, "build") or hasattr(offer, "fit")):
            raise AezooError(f'recipe "{name}" has no `build`, and no `fit`.')
        setting_types(offer)
    if section == "tasks":
        _check_object(noun, name, offer, ("ranked_by", "per_row", "scores"))
    if section == "kinds" and not hasattr(offer, "extends"):
        _check_object(noun, name, offer, ("name", "preparation", "defaults", "read", "learn"))
        if offer.name != name:
            raise AezooError(f'kind "{name}" has the `name` "{offer.name}". Make them the same.')


def _check_object(noun: str, name: str, offer: object, parts: Iterable[str]) -> None:
    if isinstance(offer, type):
        raise AezooError(f'{noun} "{name}" must be an object, as in {offer.__name__}().')
    for part in parts:
        # The class is asked first, since a property may import a great deal.
        if not (hasattr(type(offer), part) or hasattr(offer, part)):
            raise AezooError(f'{noun} "{name}" has no `{part}`.')


def _read_source(plugin: Plugin, loaded: Any) -> None:
    """Digest a plugin's source at once, before an edit can make it differ from what is running."""
    if plugin.built_in:
        # It imports no local code from outside its package, so it need not be parsed until used.
        remember_source(loaded.__name__)
        return
    metrics = (metric.compute for metric in plugin.offers["metrics"].values())
    code = (each for key in ("recipes", "tasks", "kinds") for each in plugin.offers[key].values())
    for offer in (*code, *metrics):
        source_digest(offer)
    for name, recipe in plugin.offers["recipes"].items():
        plugin.code[name] = own_code_digest(recipe, recipe.model)
    for name, kind in plugin.offers["kinds"].items():
        plugin.code[KIND + name] = own_code_digest(type(kind))


def _run_file(path: Path) -> object:
    name = f"{LOCAL_MODULE}{digest(str(path))}"
    spec = spec_from_file_location(name, path)
    if spec is None or not path.is_file():
        raise AezooError(f"{path} is not a Python file.")
    module = sys.modules[name] = module_from_spec(spec)
    sys.path.append(str(path.parent))
    try:
        # Not through the bytecode cache, which misses an edit of equal length within a second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    finally:
        sys.path.remove(str(path.parent))
    return module
