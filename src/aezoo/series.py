"""A time series as models read it: whole, or as one window for each row."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from aezoo.splits import BLOCKS, renumbered, time_blocks

_MOST_WINDOWS, _MOST_VALUES = 20_000, 2**25
"""To train on. Neighbouring windows are nearly equal, so more would teach little."""


@dataclass(frozen=True, eq=False)
class Series:
    """Evenly spaced steps, in unbroken stretches that lie end to end. No window may span two.

    A new stretch starts with each machine, and after each outage.

    Attributes:
        values: (steps, channels) float32, standardised. A gap holds the last value before it.
        missing: (steps, channels) where the gaps are: empty cells, and steps that no row fell on.
        starts: (stretches,) the first step of each, from 0 up.

    >>> series = Series.of(np.arange(5.0)[:, None], starts=[0, 3])
    >>> series.since_start.tolist(), series.take([1, 2, 3]).starts.tolist()
    ([0, 1, 2, 0, 1], [0, 2])
    """

    values: np.ndarray
    missing: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, values: ArrayLike, starts: ArrayLike = (0,)) -> Self:
        """From (steps, channels) `values`, with NaN in the gaps, and the stretches' `starts`."""
        filled, starts = np.array(values, np.float32), np.asarray(starts, int)
        missing = np.isnan(filled)
        for channel in np.flatnonzero(missing.any(axis=0)):
            latest = np.where(missing[:, channel], 0, np.arange(len(filled)))
            latest[starts] = starts
            filled[:, channel] = np.nan_to_num(filled[np.maximum.accumulate(latest), channel])
        return cls(filled, missing, starts)

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def lengths(self) -> np.ndarray:
        """(stretches,) the number of steps in each."""
        return np.diff(self.starts, append=len(self))

    @cached_property
    def stretch(self) -> np.ndarray:
        """(steps,) the stretch that each step is in."""
        return np.repeat(np.arange(len(self.starts)), self.lengths)

    @cached_property
    def since_start(self) -> np.ndarray:
        """(steps,) how many steps of its stretch come before each."""
        return np.arange(len(self)) - self.starts[self.stretch]

    def take(self, steps: ArrayLike) -> Self:
        """Only these `steps`, which rise. Wherever some are left out, a new stretch starts."""
        steps = np.asarray(steps)
        starts = np.flatnonzero((np.diff(steps, prepend=-2) > 1) | (self.since_start[steps] == 0))
        return type(self)(self.values[steps], self.missing[steps], starts)


@runtime_checkable
class SeriesDetector(Protocol):
    """A detector that reads a whole `Series` and cuts its own windows. No method is traced.

    Its recipe's `fit` gets the training `Series` as `data.x`. To have thresholds, it calls
    `ctx.report_held_out(steps, scores)` with (n, 2) scores of whole blocks of time, each from a fit
    that did not see the block: the usual score, and then the live one.
    """

    def step_scores(self, series: Series, *, live: bool) -> np.ndarray:
        """(steps,) higher for stranger steps. A `live` score owes nothing to any later step."""

    def channel_scores(self, series: Series, *, live: bool) -> np.ndarray:
        """(steps, channels) how much each channel is to blame. Alarms sum the squares."""

    def expected(self, series: Series) -> np.ndarray:
        """(steps, channels) the values as a normal series would have had them."""

    def memory(self) -> int:
        """How many steps on either side a score depends on.

        Dropping a multiple of this from the start of a stretch changes no score past that reach.
        """


@dataclass(frozen=True, eq=False)
class Windows:
    """Stands for (n, length, channels): the window around each of n rows of a series.

    Picking rows copies nothing, and `np.asarray` cuts their windows. A window is centred on its
    row, or moved as little as keeps it within the stretch. A `live` one ends at its row. Where the
    stretch is too short for that, its first value is repeated.
    """

    series: Series
    steps: np.ndarray
    """(n,) the step that each row fell on."""
    length: int
    live: bool = False
    ready_cut: bool = False
    """Whether each row is a whole stretch, which the user cut."""
    machine_starts: tuple[int, ...] = (0,)
    """The first step of each machine."""

    dtype = np.dtype(np.float32)

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self), self.length, self.series.values.shape[1]

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, tuple) or np.ndim(self.steps[rows]) != 1:
            return np.asarray(self)[rows]
        return replace(self, steps=self.steps[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        steps = np.maximum(
            self.ends[:, None] + np.arange(1 - self.length, 1), self._firsts[:, None]
        )
        return np.asarray(self.series.values.take(steps, axis=0), dtype)

    @property
    def machines(self) -> np.ndarray:
        """(n,) each row's machine, numbered from 0."""
        return np.searchsorted(self.machine_starts[1:], self.steps, "right")

    @property
    def _firsts(self) -> np.ndarray:
        return self.steps - self.series.since_start[self.steps]

    @property
    def ends(self) -> np.ndarray:
        """(n,) the last step of each window."""
        if self.live:
            return self.steps
        firsts, lengths = self._firsts, self.series.lengths[self.series.stretch[self.steps]]
        centred = np.maximum(self.steps + self.length // 2, firsts + self.length - 1)
        return np.minimum(centred, firsts + lengths - 1)

    @property
    def whole(self) -> np.ndarray:
        """(n,) whether the stretch had enough steps to fill the window."""
        return self.ends - self._firsts >= self.length - 1

    @cached_property
    def alone(self) -> "Windows":
        """The same rows in a series of their own, which holds nothing of any other row."""
        series, own = self.series, np.zeros(len(self.series), bool)
        own[self.steps] = True
        # A step that no row fell on goes with the row before it.
        follows = series.since_start > 0 if self.ready_cut else series.missing.all(axis=1) & ~own
        kept = own[np.maximum.accumulate(np.where(follows, 0, np.arange(len(own))))]
        if kept.all():
            return self
        steps = np.flatnonzero(kept)
        return replace(self, series=series.take(steps), steps=np.searchsorted(steps, self.steps))

    def scores(self, detector: SeriesDetector) -> np.ndarray:
        """(n,) the rows' scores. What lies beyond the reach of the last is left unread."""
        series = self.series
        if (end := self.ends.max() + detector.memory() + 1) < len(series) and not self.ready_cut:
            series = series.take(np.arange(end))
        return self.of_rows(detector.step_scores(series, live=self.live)).astype(np.float32)

    def of_rows(self, by_step: np.ndarray) -> np.ndarray:
        """(steps, ...) -> (n, ...): each row's value; for a ready-cut window, its highest."""
        if self.ready_cut:
            return np.maximum.reduceat(by_step, self.series.starts)[self.series.stretch[self.steps]]
        return by_step[self.steps]

    def blocks(self, times: np.ndarray | None, labels: np.ndarray | None) -> Any:
        """(n,) blocks of time. Few windows lie within a short block, so a short log gets fewer."""
        steps = np.median(self.series.lengths[self.series.stretch[self.steps]])
        is_long = self.ready_cut or steps >= 10 * BLOCKS * self.length
        return time_blocks(times, labels, None, BLOCKS if is_long else BLOCKS // 2)

    def trainable(self, blocks: np.ndarray) -> np.ndarray:
        """(n,) a mask of the windows to train on: an even sample of those within one block.

        However the (n,) `blocks` are then divided, no window on one side shares a step with any on
        the other.
        """
        if self.ready_cut or self.length == 1:
            return np.ones(len(self), bool)
        latest, block_at = np.zeros((2, len(self.series)), int)
        latest[self.steps], block_at[self.steps] = self.steps, renumbered(blocks)
        edges = np.cumsum(np.diff(block_at[np.maximum.accumulate(latest)], prepend=0) != 0)
        ends = self.ends
        within = self.whole & (edges[ends] == edges[np.maximum(ends - self.length + 1, 0)])
        rows = np.flatnonzero(within)[np.unique(ends[within], return_index=True)[1]]
        most = min(_MOST_WINDOWS, _MOST_VALUES // (self.length * self.shape[2]) + 1)
        # At random, since an even stride might always meet a period in the same phase.
        return np.isin(np.arange(len(self)), np.random.default_rng(0).permutation(rows)[:most])
