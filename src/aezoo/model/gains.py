"""What a model gained from new rows, judged on those of them that it was not taught."""

import math
from typing import NamedTuple

import numpy as np

from aezoo.errors import counted
from aezoo.pipeline.calibration import USUAL_RATE
from aezoo.progress import log


class Gain(NamedTuple):
    """Which held-out rows were misclassified; or, for a detector's normal rows, rejected."""

    before: np.ndarray
    after: np.ndarray

    def joined(self, other: "Gain") -> "Gain":
        return Gain(*map(np.concatenate, zip(self, other, strict=True)))

    def is_real(self, detects: bool) -> bool:
        """Whether the mistakes fell by more than one standard deviation of a sign test.

        A detector that rejected no more than its usual share had no mistakes to lose.
        """
        rows, before, after = len(self.before), self.before.sum(), self.after.sum()
        usual = USUAL_RATE * rows + 2 * math.sqrt(USUAL_RATE * rows) if detects else 0
        return bool(
            before > usual and before - after > math.sqrt(np.sum(self.before != self.after))
        )

    def say(self, *, detects: bool, changed_columns: bool) -> None:
        if not (rows := len(self.before)):
            log.info("The new rows are too few to hold any out, so their gain was not measured.")
            return
        counts = (np.sum(each if detects else ~each) for each in self)
        before, after = (f"{count:,} ({count / rows:.1%})" for count in counts)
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
        if not (self.is_real(detects) or changed_columns):
            log.warning("As far as those rows can show, the model learned nothing from them.")


UNMEASURED = Gain(np.zeros(0, bool), np.zeros(0, bool))
