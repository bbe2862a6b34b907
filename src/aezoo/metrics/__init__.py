"""A metric's value, with how much each test row moves it. The modules here compute such a `Score`.

Give each of the n test rows a weight of 1. The influence u[i] of row i is n times the derivative of
the metric in that row's weight; for a mean, it is the row's value less the mean. Resampling the
rows moves the metric by the mean influence of the rows drawn, so the bootstrap's variance is

    sum u[i]² / n²

exactly for a mean, and to first order for the rest. This is the infinitesimal jackknife, or the
nonparametric delta method (Efron and Tibshirani, 1993, An Introduction to the Bootstrap, chapter
21). It needs no random numbers, and the paired bootstrap of two models is that of u_a[i] - u_b[i].

scikit-learn has most of the metrics' values, and the tests compare with it. It has none of the
influences, and importing `sklearn.metrics` would add 1.6 s to every `fit`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

RATE, NON_NEGATIVE, UNBOUNDED = (0.0, 1.0), (0.0, math.inf), (-math.inf, math.inf)
PREFIXES = ("row:", "influence:", "scale:")
"""Of the names under which a score's arrays are stored."""


@dataclass(frozen=True)
class Score:
    """One metric of one fit. For a mean over the test rows, use `Score.mean`.

    Attributes:
        value: The metric.
        higher_is_better: Which way a board is sorted.
        influence: (n,) with mean zero: n times the derivative of `value` in each test row's weight.
            Without it, an interval comes from the repeats alone.
        limits: The least and the greatest possible value.
        grain: For a rate, n times how far one more wrong answer would move it: 1 for accuracy. It
            keeps a perfect rate's interval from having no width. It is 0 for errors and losses.
        is_mean: Whether `value + influence` are the rows' own values.
        warning: A reason to distrust the score, such as "it copies its training rows". The board
            flags the row with it, and ranks it below the rows that have none.

    >>> score = Score.mean([1, 1, 1, 0])
    >>> score.value, score.influence.tolist()
    (0.75, [0.25, 0.25, 0.25, -0.75])
    """

    value: float
    higher_is_better: bool = True
    influence: np.ndarray | None = None
    limits: tuple[float, float] = UNBOUNDED
    grain: float = 0.0
    is_mean: bool = False
    warning: str = ""

    @classmethod
    def mean(
        cls,
        values: ArrayLike,
        higher_is_better: bool = True,
        limits: tuple[float, float] | None = None,
        grain: float = 0.0,
    ) -> "Score":
        """The mean of (n,) `values`, one for each test row. The rest are as for `Score`.

        Without `limits`, values that are all 0 or 1 are taken for a rate.
        """
        rows = np.asarray(values, float)
        if limits is None:
            limits, grain = (RATE, 1.0) if ((rows == 0) | (rows == 1)).all() else (UNBOUNDED, 0.0)
        mean = float(rows.mean())
        return cls(mean, higher_is_better, rows - mean, limits, grain, is_mean=True)

    def of_rows(self, rows: np.ndarray) -> "Score":
        """This mean, over the test rows at the positions `rows` alone."""
        assert self.is_mean and self.influence is not None
        values = self.value + self.influence[rows]
        return Score.mean(values, self.higher_is_better, self.limits, self.grain)

    def among(self, used: np.ndarray) -> "Score":
        """This score of the test rows where `used` is true, with no influence from the others."""
        if used.all() or self.influence is None:
            return self
        influence, scale = np.zeros(len(used)), len(used) / len(self.influence)
        influence[used] = self.influence * scale
        return replace(self, influence=influence, grain=self.grain * scale, is_mean=False)

    def by_group(self, groups: np.ndarray | None) -> "Score":
        """With one influence for each of `groups`, since the rows of one are not independent.

        Summing within groups gives the cluster bootstrap, which resamples whole groups. A score
        of only the leading rows uses the leading entries of `groups`.
        """
        if groups is None or self.influence is None:
            return self
        rows = len(self.influence)
        sums = np.bincount(np.unique(groups[:rows], return_inverse=True)[1], self.influence)
        influence = sums * len(sums) / rows if len(sums) > 1 else None
        return replace(self, influence=influence, is_mean=False)

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        """What a run stores of the metric `name`, beside its value."""
        scale = {f"scale:{name}": np.array([*self.limits, self.grain])}
        if self.influence is None:
            return scale
        kind, offset = ("row", self.value) if self.is_mean else ("influence", 0.0)
        rows = (offset + np.asarray(self.influence)).astype(np.float32)
        return {f"{kind}:{name}": rows} | scale

    @classmethod
    def stored(cls, name: str, value: float, arrays: Mapping[str, np.ndarray]) -> "Score":
        """The score of this `value` whose `arrays` were stored under `name`."""
        is_mean = f"row:{name}" in arrays
        rows = arrays.get(f"row:{name}" if is_mean else f"influence:{name}")
        low, high, grain = map(float, arrays.get(f"scale:{name}", [*UNBOUNDED, 0]))
        if rows is None or not np.isfinite(rows).all():
            return cls(value, limits=(low, high))
        influence = rows - rows.mean(dtype=float)
        return cls(value, True, influence, (low, high), grain, is_mean)


def merit(value: float, higher_is_better: bool) -> float:
    """The score with higher as better, rounded so that the order of a sum cannot break a tie.

    >>> merit(0.1 + 0.2, False) == merit(0.3, False) == -0.3
    True
    """
    return float(f"{value if higher_is_better else -value:.10g}")
