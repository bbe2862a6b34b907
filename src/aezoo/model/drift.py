"""Drift: saying so when `predict` rejects far more samples than it was asked to."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from aezoo.data.kinds import kind_named
from aezoo.model.abilities import DriftFinder
from aezoo.pipeline import Fitted
from aezoo.pipeline.answers import Predictions
from aezoo.progress import log
from aezoo.registry import Plugins

_FEWEST_REJECTED, _FAR_MORE = 10, 2.0
_LEAST_Z = 2.6
"""Chance exceeds it once in 200 times."""
_MOST_DESIGN_EFFECT = 32.0
"""Without a bound, a drift that begins midway would be one run, and so one unlucky sample."""
_NAMED = 5


@dataclass(frozen=True)
class Rejections:
    """The counts of a sequence of verdicts."""

    samples: int = 0
    rejected: int = 0
    switches: int = 0
    """How often a verdict differs from the one before."""

    def plus(self, verdicts: np.ndarray) -> Self:
        return type(self)(
            self.samples + len(verdicts),
            self.rejected + int(np.count_nonzero(verdicts)),
            self.switches + int(np.count_nonzero(np.diff(verdicts))),
        )

    @property
    def share(self) -> float:
        return self.rejected / self.samples

    @property
    def design_effect(self) -> float:
        """(1 + c) / (1 - c), for verdicts whose neighbours correlate at c, as a log's do.

        It multiplies the variance of the share, if they are a Markov chain.
        """
        by_chance = 2 * self.rejected * (1 - self.share)
        return min(max(2 * by_chance / max(self.switches, 1) - 1, 1), _MOST_DESIGN_EFFECT)

    def exceed(self, rate: float, calibration_rows: int) -> bool:
        """Whether the share is twice `rate`, and beyond chance by the arcsine test of two shares.

        A threshold is itself an estimate, so its `calibration_rows` are the second sample:
        z = 2 (asin √share - asin √rate) / √(design effect · (1 / samples + 1 / calibration rows)).

        >>> Rejections(500, 25, 48).exceed(0.01, 2000), Rejections(500, 25, 48).exceed(0.01, 100)
        (True, False)
        """
        if self.rejected < _FEWEST_REJECTED or self.share < _FAR_MORE * rate:
            return False
        gap = 2 * (math.asin(math.sqrt(self.share)) - math.asin(math.sqrt(rate)))
        return gap > _LEAST_Z * self.standard_error(calibration_rows)

    def standard_error(self, other_rows: int) -> float:
        """Of the difference between the samples' mean and that of `other_rows`, in deviations."""
        return math.sqrt(self.design_effect * (1 / self.samples + 1 / other_rows))


def noting_drift(
    chunks: Iterable[Predictions], fitted: Fitted, rate: float | None, plugins: Plugins
) -> Iterator[Predictions]:
    """The same chunks, and then any warning. The chunk with most rejections shows what changed."""
    counts, worst = Rejections(), None
    for found in chunks:
        yield found
        counts = counts.plus(found.rejected)
        if worst is None or found.rejected.sum() > worst.rejected.sum():
            worst = found
    calibration = fitted.calibration
    if not (rate and worst and calibration and counts.exceed(rate, len(calibration.labels))):
        return
    kind, changes = kind_named(fitted.preparation.kind, plugins.kinds()), []
    if isinstance(kind, DriftFinder):
        own = Rejections().plus(worst.rejected)
        # If few samples drifted, a column's mean moves by as little.
        least = max(own.share / 2, 4 * own.standard_error(fitted.train_size))
        changes = kind.changes(fitted.preparation, worst.chunk.samples, least)
    if len(changes) > _NAMED:
        changes[_NAMED:] = [f"and {len(changes) - _NAMED:,} more changed"]
    log.warning(
        "The data has drifted, or holds many faults: %.0f%% of the samples were rejected, where "
        "%g%% was asked for.%s",
        *(100 * counts.share, 100 * rate, f" {'; '.join(changes)}." * bool(changes)),
    )
