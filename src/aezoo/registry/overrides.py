"""Settings changed for one run: `--set MODEL.KEY=VALUE`, and a suite's sweep."""

import itertools
import json
import math
import re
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
        settings[path] = parse_value(text)
    return settings


def parse_value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        if words := re.fullmatch(r"\[([^][]+)]", text):  # a shell has taken their quotes
            return [parse_value(word.strip()) for word in words[1].split(",")]
        return text


def spell(settings: Mapping[str, Any]) -> str:
    """The name of a variant: its settings, as `--set` would take them."""

    def text(value: Any) -> str:
        if isinstance(value, str | Path):
            return str(value)
        return json.dumps(value, separators=(",", ":"), default=str)

    return " ".join(f"{path}={text(value)}" for path, value in sorted(settings.items()))


def dotted(tables: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """TOML reads `sae.epochs = [...]` as nested tables; this gives the dotted names back."""
    flat: dict[str, Any] = {}
    for key, value in tables.items():
        inner = isinstance(value, Mapping)
        flat |= dotted(value, f"{prefix}{key}.") if inner else {prefix + key: value}
    return flat


def grid(sweep: Mapping[str, list[Any]]) -> Iterator[dict[str, Any]]:
    for path, values in sweep.items():
        if not (isinstance(values, list) and values):
            raise AezooError(f"sweep: {path} must be a list of the values to try.")
    if (points := math.prod(map(len, sweep.values()))) > MOST_GRID_POINTS:
        raise AezooError(f"the sweep has {points:,} points; the limit is {MOST_GRID_POINTS:,}.")
    for point in itertools.product(*sweep.values()):
        yield dict(zip(sweep, point, strict=True))
