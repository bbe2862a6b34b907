"""What a kind of class model must do, and how the models of many classes are stored together."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from jax import Array

from aezoo_plugins.mixture.class_rows import ClassRows
from aezoo_plugins.mixture.density import Rows
from aezoo_plugins.mixture.scaling import Stretch


class Packed(NamedTuple):
    """The components of many class models, end to end, so that a small class costs little."""

    components: dict[str, Any]
    """Arrays with one entry a component: a local subspace, say, or a training row."""
    offsets: Any
    """(models, 2) where each model's components start and stop."""

    @classmethod
    def of(cls, components: dict[str, Any], sizes: Sequence[int] | np.ndarray) -> "Packed":
        stops = np.cumsum(sizes)
        return cls(components, np.stack([stops - sizes, stops], axis=1).astype(np.int32))

    @classmethod
    def joined(cls, packs: Sequence["Packed"]) -> "Packed":
        """The models that `packs` point to, in order, padded so that like sizes compile once."""
        sizes = np.concatenate([pack.offsets[:, 1] - pack.offsets[:, 0] for pack in packs])
        count = int(sizes.sum())
        step = max(2, 1 << max(count.bit_length() - 2, 0))
        components = {}
        for name, like in packs[0].components.items():
            components[name] = np.zeros((-(-count // step) * step, *like.shape[1:]), like.dtype)
            used = [pack.components[name][a:b] for pack in packs for a, b in pack.offsets]
            np.concatenate(used, out=components[name][:count])
        return cls.of(components, sizes)

    def take(self, models: Any) -> "Packed":
        return Packed(self.components, self.offsets[models])


class ClassModel(Protocol):
    """A kind of density model, which sees only scaled rows.

    Each number of clusters takes a fit of its own. The two scoring parameters only change how a fit
    is read, so one pass tries them all.
    """

    @property
    def grid(self) -> np.ndarray:
        """(settings, 2) the scoring parameters to try."""

    def cluster_counts(self, rows: int, size: int) -> list[int]:
        """Those worth trying for a class of this many rows and coordinates."""

    def usual(self, rows: int, size: int) -> tuple[int, int]:
        """The indices of the cluster count and the parameters to use unless others do better."""

    def for_novelty(self, rows: int, size: int) -> tuple[int, np.ndarray]:
        """The cluster count and the parameters of a model that is tuned on nothing."""

    def fit(
        self,
        classes: Sequence[ClassRows],
        stretch: Stretch,
        one_hot: np.ndarray,
        clusters: int,
        rng: np.random.Generator,
    ) -> Packed:
        """One model for each of `classes`, whose rows are scaled and not yet stretched."""

    def score_grid(
        self, models: Packed, u: np.ndarray, stretch: Stretch, grid: np.ndarray, at_best: bool
    ) -> np.ndarray:
        """(settings, models, n) as `score_samples`, on the host, for rows before the stretch."""

    def score_samples(self, model: Packed, rows: Rows, parameters: Array, at_best: bool) -> Array:
        """(n,) one model's log density a coordinate. For `at_best`, see `density.likelihood`."""

    def reconstruct(self, model: Packed, rows: Rows, parameters: Array) -> Array:
        """(n, coordinates) the nearest thing to each row that one model would produce."""

    def conditional_mean(self, model: Packed, rows: Rows, parameters: Array) -> tuple[Array, Array]:
        """The log density (n,), and the rows (n, coordinates) with each gap at its mean."""


def nearest_in_ratio(values: Sequence[float], wanted: float) -> int:
    return int(np.argmin(np.abs(np.log(np.divide(values, wanted)))))


def rows_by_class(y: np.ndarray) -> list[np.ndarray]:
    """The indices of each class's rows. `y` counts from 0 without gaps."""
    return np.split(np.argsort(y, kind="stable"), np.cumsum(np.bincount(y))[:-1])
