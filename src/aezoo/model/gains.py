"""What a model gained from new rows, judged on those of them that it was not taught."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aezoo.errors import counted
from aezoo.pipeline.calibration import USUAL_RATE
from aezoo.progress import log


class Gain(NamedTuple):
    """Which held-out rows were misclassified; or, for a detector's normal rows, rejected."""

    before: np.ndarray
    after: np.ndarray
    held: tuple[tuple[np.ndarray, np.ndarray], ...] = ()
    """For a detector, those rows and their novelty after, to judge them again with its faults."""

    def joined(self, other: "Gain") -> "Gain":
        before, after = np.append(self.before, other.before), np.append(self.after, other.after)
        return Gain(before, after, self.held + other.held)

    def is_real(self, detects: bool) -> bool:
        """Whether the mistakes fell by more than one standard deviation of a sign test.

        A detector that rejected no more than its usual share had no mistakes to lose.
        """
        rows, before, after = len(self.before), self.before.sum(), self.after.sum()
        usual = by_chance(rows) if detects else 0
        return bool(
            before > usual and before - after > math.sqrt(np.sum(self.before != self.after))
        )

    def say(self, detects: bool) -> None:
        if not (rows := len(self.before)):
            log.info("The new rows are too few to hold any out, so their gain was not measured.")
            return
        before, after = (_share(each if detects else ~each) for each in (self.before, self.after))
        if detects:
            log.info(
                "Of %s, each held out in turn, %s were rejected before and %s are now, at a "
                "rate of %s.",
                *(counted(rows, "new normal row"), before, after, f"{USUAL_RATE:.0%}"),
            )
        else:
            log.info(
                "Of %s, each held out in turn, %s were classified rightly before and %s are now.",
                *(counted(rows, "new row"), before, after),
            )


UNMEASURED = Gain(np.zeros(0, bool), np.zeros(0, bool))


class FaultGain(NamedTuple):
    """Which held-out faults were not rejected, and which were not both rejected and named."""

    missed: Gain
    unnamed: Gain

    @property
    def before(self) -> np.ndarray:
        return self.missed.before

    def is_real(self, detects: bool) -> bool:
        """Whether either mistake fell, and more are rejected than normal rows would be."""
        beyond_chance = np.sum(~self.missed.after) > by_chance(len(self.before))
        return bool(beyond_chance) and any(each.is_real(detects=False) for each in self)

    def say(self, detects: bool) -> None:
        if not (rows := len(self.before)):
            log.info("The new faults are too few to hold any out, so their gain was not measured.")
            return
        log.info(
            "Of %s, each held out in turn, %s were rejected before and %s are now, at a rate of "
            "%s. %s were named before and %s are now.",
            counted(rows, "new fault"),
            *(_share(~each) for each in (self.missed.before, self.missed.after)),
            f"{USUAL_RATE:.0%}",
            *(_share(~each) for each in (self.unnamed.before, self.unnamed.after)),
        )


def say_gains(gains: Sequence[Gain | FaultGain], *, detects: bool, changed_columns: bool) -> None:
    for gain in gains:
        gain.say(detects)
    measured = all(len(gain.before) for gain in gains)
    if measured and not (changed_columns or any(gain.is_real(detects) for gain in gains)):
        log.warning("As far as those rows can show, the model learned nothing from them.")


def by_chance(rows: int) -> float:
    """The most of so many normal rows that the usual rate rejects, within two deviations."""
    return USUAL_RATE * rows + 2 * math.sqrt(USUAL_RATE * rows)


def _share(chosen: np.ndarray) -> str:
    return f"{chosen.sum():,} ({chosen.mean():.1%})"
