"""Settings changed for one run: `--set MODEL.KEY=VALUE`, and a suite's sweep."""

import itertools
import json
import math
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from aezoo.errors import AezooError

Overrides = dict[str, dict[str, Any]]
"""Changed settings, by the model or combination that they belong to."""

MOST_GRID_POINTS = 10_000


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """MODEL.KEY=VALUE texts as a dict. A value is read as TOML, or else taken as a word."""
    settings = {}
    for assignment in assignments:
        path, equals, text = (part.strip() for part in assignment.partition("="))
        if not (equals and text):
            raise AezooError(f'"{assignment}" is not of the form MODEL.KEY=VALUE.')
        try:
            settings[path] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            settings[path] = text
    return settings


def spell(settings: Mapping[str, Any]) -> str:
    """The name of a variant: its settings, as `--set` would take them."""

    def text(value: Any) -> str:
        if isinstance(value, str | Path):
            return str(value)
        return json.dumps(value, separators=(",", ":"), default=str)

    return " ".join(f"{path}={text(value)}" for path, value in sorted(settings.items()))


def flatten(sweep: Mapping[str, Any], prefix: str = "") -> dict[str, list[Any]]:
    """TOML reads `sae.epochs = [...]` as nested tables; this gives the dotted name back."""
    flat: dict[str, list[Any]] = {}
    for key, values in sweep.items():
        if isinstance(values, dict):
            flat |= flatten(values, f"{prefix}{key}.")
        elif isinstance(values, list) and values:
            flat[prefix + key] = values
        else:
            raise AezooError(f"sweep: {prefix}{key} must be a list of the values to try.")
    return flat


def grid(sweep: Mapping[str, list[Any]]) -> Iterator[dict[str, Any]]:
    if (points := math.prod(map(len, sweep.values()))) > MOST_GRID_POINTS:
        raise AezooError(f"the sweep has {points:,} points; the limit is {MOST_GRID_POINTS:,}.")
    for values in itertools.product(*sweep.values()):
        yield dict(zip(sweep, values, strict=True))
