"""What a plugin can offer. Each hook takes no arguments and returns a dict by name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
import pluggy

hookspec = pluggy.HookspecMarker("aezoo")
hookimpl = pluggy.HookimplMarker("aezoo")


@dataclass(frozen=True)
class Outputs:
    """What a combination made of the n test rows. A field is None where its role is missing."""

    clean: np.ndarray
    """(n, *sample) the rows in prepared units, before any test noise."""
    labels: np.ndarray | None
    """(n,) class indices."""
    class_scores: np.ndarray | None
    predictions: np.ndarray | None
    reconstructions: np.ndarray | None
    codes: np.ndarray | None


@dataclass(frozen=True)
class Metric:
    """A measure that the runner takes of every combination that does `task`."""

    task: Literal["classify", "reconstruct", "embed"]
    compute: Callable[[Outputs], Any]
    """Gives one number; or one for each row, whose mean then gets an interval over rows."""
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
