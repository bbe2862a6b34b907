"""What a kind of data may offer besides reading and preparing: one small protocol for each.

A kind that lacks one is declined by name, and its models still fit, answer, save and rank. Drawing
samples in the report is up to its preparation: see `aezoo.tasks.thumbnails.Drawable`.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np

from aezoo.data import Preparation, Samples
from aezoo.data.kinds import kind_named
from aezoo.data.rows import Rows
from aezoo.datasets import Located
from aezoo.errors import AezooError
from aezoo.explain import Explanation
from aezoo.output import NamedRuns
from aezoo.pipeline import Fitted
from aezoo.registry import Plugins

if TYPE_CHECKING:
    from aezoo.export.graph import Interface


@runtime_checkable
class Writer(Protocol):
    """For `aezoo reconstruct` and `aezoo sample`."""

    def write(self, path: Path, preparation: Any, runs: NamedRuns, inputs: Iterable[Path]) -> None:
        """Write samples in their own units and form, all or nothing. No `inputs` are replaced."""


@runtime_checkable
class Explainer(Protocol):
    def can_explain(self, fitted: Fitted) -> bool:
        """Whether `aezoo info` lists "explain" for this model."""

    def explain(
        self, fitted: Fitted, data: Located, parts: Iterator[Samples], wanted: Sequence[str]
    ) -> Explanation:
        """Explain the `wanted` samples among `parts`, read from `data`; or else the first few."""


@runtime_checkable
class Imputer(Protocol):
    def imputed(self, fitted: Fitted, data: Located, parts: Iterator[Samples]) -> Any:
        """`data`, which `parts` are read from, with only its gaps filled."""

    def write_imputed(
        self,
        path: Path,
        fitted: Fitted,
        data: Located,
        parts: Iterator[Samples],
        inputs: Iterable[Path],
    ) -> None:
        """The same as a file, which replaces none of `inputs`."""


@runtime_checkable
class Exporter(Protocol):
    def onnx_interface(self, preparation: Any) -> "Interface":
        """The inputs of the ONNX file, and how they are prepared within it."""


@runtime_checkable
class Converter(Protocol):
    """For a saved model's encoder, which must be given new data as its own was prepared."""

    def conversion(self, ours: Any, theirs: Any) -> list[tuple[float, ...]]:
        """For each feature of `theirs`: (its feature in `ours`, factor, offset, low, high).

        Both are preparations, and `theirs` is of this kind. `Unsuitable` says why there is no way.
        """


@runtime_checkable
class Watcher(Protocol):
    """For `--live`, `--episodes` and `Model.stream`, where samples follow each other in time."""

    def live(self, fitted: Fitted) -> Fitted:
        """The model, answering for each sample without looking at any later one."""

    def stream(self, model: Any, false_reject_rate: float | None) -> Any:
        """An object whose `predict` gives those answers for a `Model`, a few samples at a time."""

    def episodes(
        self, rows: Rows, scores: np.ndarray, rejected: np.ndarray, blame: np.ndarray
    ) -> dict[str, Any]:
        """The alarms by column, from all the `rows`, their verdicts and each channel's blame."""


@runtime_checkable
class DriftFinder(Protocol):
    """For the warning that `predict` gives when it rejects far more than was asked."""

    def changes(self, preparation: Any, samples: Samples, least: float) -> list[str]:
        """A phrase for each part of `samples`, such as a column, that is unlike the training data.

        The worst comes first, and each differs by more than `least` standard deviations.
        """


_VERBS: dict[Any, str] = {
    Watcher: "watched. --live, --episodes and streams need a series, as --time-column makes",
    Writer: "written back",
    Explainer: "explained",
    Imputer: "imputed",
    Exporter: "exported",
    Converter: "given to a saved encoder",
}


def kind_with(ability: Any, preparation: Preparation, plugins: Plugins) -> Any:
    """The kind that learned `preparation`, if it follows the protocol `ability`.

    A kind may word a refusal itself, in a mapping `declines` from such a verb as "imputed".
    """
    kind, verb = kind_named(preparation.kind, plugins.kinds()), _VERBS[ability]
    if not isinstance(kind, ability):
        refusal = f'data of the kind "{preparation.kind}" cannot be {verb}.'
        raise AezooError(getattr(kind, "declines", {}).get(verb, refusal))
    return kind
