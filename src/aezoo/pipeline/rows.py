"""Choosing among samples of which only some may have labels.

Only labelled rows are counted, sampled and held out. The others stay in the training part, unless
they are in a held-out row's group.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from aezoo.data import Samples
from aezoo.data.preparing import groups_of
from aezoo.splits import BLOCKS, partition, stratified_split, stratified_subset, taken, time_blocks


@dataclass(frozen=True)
class Rows:
    """Samples, with the subjects and copies among them. See `aezoo.splits`.

    Rows in time order are held out in blocks, which are made anew for each cut.
    """

    samples: Samples
    groups: np.ndarray | None

    @classmethod
    def of(cls, samples: Samples) -> Self:
        return cls(samples, groups_of(samples))

    @property
    def labelled(self) -> np.ndarray:
        """The positions of the rows that have labels, or of all the rows if none has."""
        return labelled(self.samples)

    def take(self, positions: np.ndarray) -> Self:
        groups = taken(self.groups, positions)
        return replace(self, samples=self.samples.take(positions), groups=groups)

    def without(self, held: np.ndarray) -> Self:
        """All but the rows at the positions `held`, their subjects, and the time between them."""
        groups = np.arange(len(self.samples)) if self.groups is None else self.groups
        out = np.isin(groups, groups[held])
        if (blocks := self.blocks()) is not None:
            # An unlabelled row goes with its block, if that has labels and all are held out.
            others = np.setdiff1d(self.labelled, held)
            out |= np.isin(blocks, np.setdiff1d(blocks[held], blocks[others]))
        return self.take(np.flatnonzero(~out))

    def blocks(self, count: int = BLOCKS) -> np.ndarray | None:
        """What a cut keeps whole: the groups, or `count` blocks of time that hold them."""
        return time_blocks(self.samples.times, self.samples.labels, self.groups, count)

    def held_out(self, share: int | float, seed: int) -> np.ndarray:
        """The positions of a stratified number or fraction of the rows."""
        rows, labels, groups = self._strata(self.blocks())
        return rows[stratified_split(labels, len(rows), share, seed, groups)[1]]

    def folds(self, count: int, seed: int) -> list[np.ndarray]:
        """The positions in each fold. There are fewer than `count` if there are fewer groups."""
        rows, labels, groups = self._strata(self.blocks(max(count, BLOCKS)))
        fold_of = partition(labels, len(rows), count, seed, groups)
        return [rows[fold_of == fold] for fold in np.unique(fold_of)]

    def subset(self, size: int, seed: int) -> Self:
        """A stratified `size` of the labelled rows, with all the unlabelled ones."""
        rows, labels, groups = self._strata(self.groups)
        dropped = np.delete(rows, stratified_subset(labels, len(rows), size, seed, groups))
        return self.take(np.delete(np.arange(len(self.samples)), dropped))

    def _strata(
        self, groups: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
        rows = self.labelled
        return rows, taken(self.samples.labels, rows), taken(groups, rows)


def labelled(samples: Samples) -> np.ndarray:
    labels = samples.labels
    return np.arange(len(samples)) if labels is None else np.flatnonzero(labels != "")


def with_few_labels(samples: Samples, count: int, seed: int) -> Samples:
    """The same rows, of which a stratified `count` keep their labels."""
    assert samples.labels is not None
    rows = labelled(samples)
    kept = rows[stratified_subset(samples.labels[rows], len(rows), count, seed)]
    labels = np.full_like(samples.labels, "")
    labels[kept] = samples.labels[kept]
    return replace(samples, labels=labels)
