"""How strange a row's cells are, each taken by itself."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from aezoo import Spec
from aezoo_plugins.mixture.class_models import ClassRows
from aezoo_plugins.mixture.coordinates import FAR
from aezoo_plugins.mixture.loops import map_over

_LEAST_SPREAD, _ROUNDING = 0.1, 1e-5
_COMMON_RATE = 0.2
"""A new value is no surprise where this share of normal rows brings one."""


class ColumnModel(NamedTuple):
    """Of one class, or stacked with a first axis over the classes."""

    medians: Any
    """(features,)"""
    spreads: Any
    """(features,) the mean distance from the median."""
    constant: Any
    """(features,) which features had a single value."""
    surprises: Any
    """(1 + category columns,) of a change in any constant number, then of each new category."""


class Marginals(NamedTuple):
    """Independent models of the columns, which catch what a joint density passes over.

    A row's score is `weight` times the mean over columns of log(1 + u²) / 2, where u is a feature's
    distance from its median, in spreads. For a category of share p, that is about -log p.

    A value without precedent is not averaged away. That is a category which the class never had, or
    a change in a column which was constant. It adds log(0.2 / rate) / 2, where the rate of such
    values among new rows is Good and Turing's estimate.
    """

    weight: Any
    numbers: Any
    """(features,) which features are not one-hot."""
    categories: Any
    """(category columns, 2) where each one's features start and stop."""
    by_class: ColumnModel

    @classmethod
    def of(cls, spec: Spec, weight: float, classes: Sequence[ClassRows]) -> "Marginals":
        numbers = np.array(spec.units) > 0 if spec.units else np.ones(spec.features, bool)
        categories = np.array([(each.start, each.stop) for each in spec.category_columns], np.int32)
        unfitted = ColumnModel(None, None, None, None)
        return cls(np.float32(weight), numbers, categories.reshape(-1, 2), unfitted).refit(classes)

    def refit(self, classes: Sequence[ClassRows]) -> "Marginals":
        return self._with(*(map(np.stack, zip(*map(self._fit, classes), strict=True))))

    def select(self, classes: Sequence[int]) -> "Marginals":
        return self._with(*(each[list(classes)] for each in self.by_class))

    def extend(self, other: "Marginals") -> "Marginals":
        return self._with(*map(np.concatenate, zip(self.by_class, other.by_class, strict=True)))

    def _with(self, *arrays: np.ndarray) -> "Marginals":
        return self._replace(by_class=ColumnModel(*arrays))

    def _fit(self, own: ClassRows) -> ColumnModel:
        medians = np.median(own.sample(), axis=0)
        offsets, shares = np.abs(own.rows - medians), own.counts / own.counts.sum()
        spreads = np.maximum(shares @ offsets, _LEAST_SPREAD * np.sqrt(shares @ offsets**2))
        differs = offsets > _ROUNDING
        differing = differs.sum(axis=0)
        # Each of these rows would have been without precedent, had it come last.
        lone = [differs[:, (differing == 1) & self.numbers].any(axis=1).sum()]
        lone += [np.sum(differing[start:stop] == 1) for start, stop in self.categories]
        rates = (np.array(lone) + 1) / (own.counts.sum() + 1)
        surprises = np.log(np.maximum(_COMMON_RATE / rates, 1)).astype(np.float32) / 2
        constant = differing == 0
        return ColumnModel(medians, np.where(constant, _LEAST_SPREAD, spreads), constant, surprises)

    def __call__(self, x: Any) -> Any:
        """(n, features) -> (n, classes). An empty cell adds nothing. NumPy or JAX."""
        xp, missing = x.__array_namespace__(), x != x
        x, columns = x.clip(-FAR, FAR), self.numbers.sum(dtype=x.dtype) + len(self.categories)

        def score(medians: Any, spreads: Any, constant: Any, surprises: Any) -> Any:
            offsets = xp.where(missing, 0, xp.abs(x - medians[None]))
            tails = xp.sum(xp.log1p((offsets / spreads[None]) ** 2), axis=1) / (2 * columns)
            changed = (offsets > _ROUNDING) & (constant & self.numbers)[None]
            total = self.weight * tails + surprises[0] * changed.any(axis=1)
            if not len(self.categories):
                return total
            seen = ~self.numbers & (~constant | (medians > 0))
            known = xp.cumsum(xp.where(missing, 1, x * seen[None]), axis=1)
            known = xp.concat([xp.zeros_like(known[:, :1]), known], axis=1)
            known = known[:, self.categories[:, 1]] - known[:, self.categories[:, 0]]
            return total + (1 - known).clip(0, 1) @ surprises[1:]

        return map_over(score, *self.by_class).T
