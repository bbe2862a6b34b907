"""Samples without a label, and the marks that stand for none."""

from dataclasses import replace
from decimal import Decimal
from itertools import compress

import numpy as np

from aezoo.data.samples import Samples, listed, quoted
from aezoo.data.tables.cells import meaning
from aezoo.errors import AezooError
from aezoo.wording import counted

NO_MARK = "none"
"""As the value of `--unlabelled`, it says that every label is a class."""


def marked(labels: np.ndarray, mark: str | None) -> np.ndarray:
    """(n,) true where a label's text is `mark`, or another spelling of it.

    >>> marked(np.array(["-1", "1", "-1.0"]), "-1").tolist()
    [True, False, True]
    """
    if mark is None or mark == NO_MARK:
        return np.zeros(len(labels), bool)
    distinct, value = np.unique(labels).tolist(), meaning(mark)
    # Words that differ in letter case may be two classes. Two spellings of a number are not.
    if mark in distinct and not isinstance(value, Decimal):
        return labels == mark
    return np.isin(labels, [label for label in distinct if meaning(label) == value])


def without_mark(samples: Samples, mark: str | None) -> Samples:
    """`samples` with an empty label wherever they had `mark`."""
    if samples.labels is None or mark in (None, NO_MARK):
        return samples
    labels = np.where(marked(samples.labels, mark), "", samples.labels)
    return replace(samples, labels=labels, mark=mark)


def note_absent_mark(labels: np.ndarray, mark: str | None, notes: list[str]) -> None:
    """Say so if the user's mark is on no sample, since it may be mistyped."""
    if mark and mark != NO_MARK and not marked(labels, mark).any():
        notes.append(f"no training label is {quoted(mark)}, which --unlabelled names.")


def check_minus_one(labels: np.ndarray, way_out: str | None = None) -> None:
    """Refuse labels in which -1 seems to mean "no label", as it does in scikit-learn."""
    found = marked(labels, "-1")
    if found.sum() > len(labels) / 2 and len(set(labels[~found].tolist()) - {""}) >= 2:
        way_out = way_out or "give --unlabelled -1. If it is a class, give --unlabelled none"
        raise AezooError(
            f"the label -1 is on {found.sum():,} of {len(labels):,} rows. If it means that a row "
            f"has no label, {way_out}."
        )


def settle_unlabelled(samples: Samples, notes: list[str], *, keep: bool = False) -> Samples:
    """Where only some samples have labels, `keep` the others or leave them out."""
    if samples.labels is None or (present := samples.labels != "").all():
        return samples
    if not present.any():
        return replace(samples, labels=None)
    names = list(compress(samples.names, ~present))
    done, count = "kept" if keep else "left out", counted(len(names), "sample")
    notes.append(f"{samples.origin}: {done} {count} without a label: {listed(names, 5)}.")
    return samples if keep else samples.take(present)
