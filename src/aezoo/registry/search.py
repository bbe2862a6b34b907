"""Search spaces: the settings that tuning may change, and the values that each may take."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from aezoo.errors import AezooError
from aezoo.progress import log
from aezoo.recipes import RecipeOptions
from aezoo.registry.entries import MOST_TRIALS, Combination, dotted, located, parse_value, spell
from aezoo.registry.resolve import Registry
from aezoo.settings import settings_of

_FORMS = "a list of values, as in [0.1,0.2], or a range, as in 0.1..0.5"


@dataclass(frozen=True)
class Range:
    """The numbers from `low` to `high`, both included."""

    low: float
    high: float
    integer: bool

    @property
    def log(self) -> bool:
        """Whether it is sampled on a log scale."""
        return self.low > 0 and self.high >= 10 * self.low

    def __contains__(self, value: Any) -> bool:
        return isinstance(value, int | float) and self.low <= value <= self.high

    def rounded(self, value: float) -> float:
        """To a number that can be printed and typed again, at 1% to 10% of the range's scale."""
        scale = value if self.log else self.high - self.low
        places = 1 - math.floor(math.log10(scale))
        return value if self.integer else min(max(round(value, places), self.low), self.high)


Dimension = list[Any] | Range


@dataclass(frozen=True)
class Search:
    """How one combination is tuned."""

    trials: int
    space: dict[str, Dimension]
    """By MODEL.KEY."""
    start: dict[str, Any]
    """The combination's own values, where the space has them. The first trial takes these."""
    label: str
    """What it adds to the variant's name."""
    extremes: tuple[Combination, ...]
    """The combination with each listed value, and each end of a range, in turn."""
    metric: str | None = None
    """What it optimises, if not the metric that ranks the combination's first task."""


def check_tuning(trials: int | None, given: Mapping[str, Any], metric: str | None = None) -> None:
    if trials is None and (given or metric):
        raise AezooError("a search needs a number of trials. Add --tune N.")
    if trials is not None and not 1 <= trials <= MOST_TRIALS:
        raise AezooError(f"tune must be from 1 to {MOST_TRIALS:,} trials, not {trials}.")


def check_reach(
    registry: Registry, given: Mapping[str, Any], names: list[str], fixed: Mapping[str, Any]
) -> None:
    """Refuse a searched setting that none of the combinations has, with the `fixed` settings."""
    for path in dotted(given):
        combinations = map(registry.changed(fixed).combination, names)
        if not any(registry.target(path)[0] in each.mentions for each in combinations):
            raise AezooError(f"searching {path} would change nothing in {', '.join(names)}.")


def search_for(
    registry: Registry,
    combination: Combination,
    trials: int,
    given: Mapping[str, Any],
    metric: str | None = None,
) -> Search | None:
    """None if there is nothing to tune. Every value that is named is checked here.

    The space is the first of these that says anything of the combination: `given`, which is from
    the command or the suite; the combination's own entry; and its models' entries or recipes.
    """
    fixed = combination.changes
    asked = {
        path: values
        for path, values in dotted(given).items()
        if registry.target(path)[0] in combination.mentions
    }
    for path in asked.keys() & fixed.keys():
        raise AezooError(f"{path} is both set and searched. Leave out one of the two.")
    written = asked or dotted(combination.search) or _default_space(registry, combination)
    # Setting a whole table, such as an estimator's parameters, fixes all that is in it.
    free = [path for path in written if not any(f"{path}.".startswith(f"{f}.") for f in fixed)]
    space, start, extremes = {}, {}, []
    for path in sorted(asked or free):
        own = _own_value(registry, combination, path)
        with located(f'tuning "{combination.name}"', "setting", path):
            space[path] = values = _dimension(written[path], own)
        for value in [values.low, values.high] if isinstance(values, Range) else values:
            extremes.append(registry.variants([combination.name], fixed | {path: value})[0][0])
        if own in values:
            start[path] = own
    if not space:
        way_out = "" if combination.one_class else " Name some with --search."
        log.info("%s has no settings to tune.%s", combination.name, way_out)
        return None
    label = [f"tune={trials}", metric and f"tune_metric={metric}", spell(asked)]
    return Search(trials, space, start, " ".join(filter(None, label)), tuple(extremes), metric)


def _default_space(registry: Registry, combination: Combination) -> dict[str, Any]:
    changed, spaces = registry.changed(combination.changes), {}
    for model in combination.mentions - {f"combination {combination.name}"}:
        written = registry.written_search(model)
        declared = RecipeOptions.of(changed.model(model)).search_space
        spaces[model] = (declared or {}) if written is None else written
    if combination.fine_tune:
        spaces[f"{combination.name}.fine_tune"] = combination.fine_tune.search_space
    return dotted(spaces)


def _own_value(registry: Registry, combination: Combination, path: str) -> Any:
    target, key = registry.target(path)
    value: Any
    if target == f"combination {combination.name}":
        value = {"fine_tune": combination.fine_tune and settings_of(combination.fine_tune)}
    else:
        value = settings_of(registry.changed(combination.changes).model(target))
    for part in key.split("."):
        value = value.get(part, ...) if isinstance(value, dict) else ...
    return _with_lists(value)


def _dimension(written: Any, own: Any) -> Dimension:
    if isinstance(written, list | tuple | range) and len(written):
        values = _with_lists(list(written))
        return [value for i, value in enumerate(values) if value not in values[:i]]
    ends = [parse_value(end) for end in written.split("..")] if isinstance(written, str) else []
    if len(ends) != 2 or not all(type(end) in (int, float) and math.isfinite(end) for end in ends):
        raise AezooError(f"it must be {_FORMS}, not {written!r:.60}.")
    if ends[0] >= ends[1]:
        raise AezooError(f"the range {written} must go from low to high.")
    if all(type(end) is int for end in ends) and not isinstance(own, float):
        return Range(ends[0], ends[1], integer=True)
    return Range(float(ends[0]), float(ends[1]), integer=False)


def _with_lists(value: Any) -> Any:
    """As TOML and JSON have it, with no tuples and no NumPy numbers."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return [_with_lists(each) for each in value] if isinstance(value, list | tuple) else value
