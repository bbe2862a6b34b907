"""What a plugin can offer. Each hook takes no arguments and returns a dict by name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import pluggy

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
