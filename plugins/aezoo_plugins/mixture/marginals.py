"""How strange a row's cells are, each taken by itself."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from aezoo import Spec
from aezoo_plugins.mixture.class_rows import ClassRows
from aezoo_plugins.mixture.coordinates import FAR
from aezoo_plugins.mixture.loops import map_over

_TAIL, _SHAPE, _LEAST_SCALE, _ROUNDING = 0.1, 0.3, 0.03, 1e-5
_COMMON_RATE = 0.2
"""A new value is no surprise where this share of normal rows brings one."""


class ColumnModel(NamedTuple):
    """Of one class, or stacked with a first axis over the classes."""

    deciles: Any
    """(2, features) the first and the ninth, beyond which lie the tails."""
    scales: Any
    """(2, features) how far each tail's rows lie beyond its decile, on average."""
    constant: Any
    """(features,) which features had a single value."""
    surprises: Any
    """(1 + category columns,) of a change in any constant number, then of each new category."""


class Marginals(NamedTuple):
    """Independent models of the columns, which catch what a joint density passes over.

    Each feature has a generalised Pareto tail beyond each outer decile. A cell that lies u scales
    into one adds -log P(farther) = log(1 + ξu) / ξ, with ξ = 0.3. A rare category lies far into its
    feature's tail. A row's score is `weight` times the sum of those over the number of columns.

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
        shares = own.counts / own.counts.sum()
        deciles = np.quantile(own.sample(), [_TAIL, 1 - _TAIL], axis=0).astype(np.float32)
        scales = np.stack([shares @ each / _TAIL for each in _excesses(own.rows, deciles)])
        deviations = np.sqrt(shares @ (own.rows - shares @ own.rows) ** 2)
        # Where all rows but one agree, so do two of the first three.
        differs = np.abs(own.rows - np.median(own.rows[:3], axis=0)) > _ROUNDING
        differing = differs.sum(axis=0)
        # Each of these rows would have been without precedent, had it come last.
        lone = [differs[:, (differing == 1) & self.numbers].any(axis=1).sum()]
        lone += [np.sum(differing[start:stop] == 1) for start, stop in self.categories]
        rates = (np.array(lone) + 1) / (own.counts.sum() + 1)
        surprises = np.log(np.maximum(_COMMON_RATE / rates, 1)).astype(np.float32) / 2
        least = _LEAST_SCALE * np.where(differing > 0, deviations, np.float32(1))
        return ColumnModel(deciles, np.maximum(scales, least), differing == 0, surprises)

    def __call__(self, x: Any) -> Any:
        """(n, features) -> (n, classes). An empty cell adds nothing. NumPy or JAX."""
        xp, missing = x.__array_namespace__(), x != x
        x, columns = x.clip(-FAR, FAR), self.numbers.sum(dtype=x.dtype) + len(self.categories)

        def score(deciles: Any, scales: Any, constant: Any, surprises: Any) -> Any:
            below, above = (xp.where(missing, 0, each) for each in _excesses(x, deciles))
            tails = xp.log1p(_SHAPE * (below / scales[:1] + above / scales[1:])) / _SHAPE
            changed = (below + above > 2 * _ROUNDING) & (constant & self.numbers)[None]
            total = self.weight * tails.sum(axis=1) / columns + surprises[0] * changed.any(axis=1)
            if not len(self.categories):
                return total
            seen = ~self.numbers & (~constant | (deciles[0] > 0))
            known = xp.cumsum(xp.where(missing, 1, x * seen[None]), axis=1)
            known = xp.concat([xp.zeros_like(known[:, :1]), known], axis=1)
            known = known[:, self.categories[:, 1]] - known[:, self.categories[:, 0]]
            return total + (1 - known).clip(0, 1) @ surprises[1:]

        return map_over(score, *self.by_class).T


def _excesses(x: Any, deciles: Any) -> tuple[Any, Any]:
    return (deciles[:1] - x).clip(0), (x - deciles[1:]).clip(0)
