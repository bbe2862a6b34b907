"""Labels as text: their spellings, the classes among them, and samples that have none.

Two spellings of one value, such as 1 and 1.0, are one label. "" is no label, and the user may name
a mark, such as -1, that means the same. For a detector, one class is taken as normal.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import replace
from decimal import Decimal
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from aezoo.data import limits
from aezoo.data.samples import Samples, listed, quoted
from aezoo.errors import AezooError, counted, suggestion

_LONGEST_LABEL = 500
# A leading zero makes a code, and the comma of 1,500 may not be a decimal mark.
_BARE_NUMBER = re.compile(r"[+-]?((0|[1-9]\d*)(\.\d*|,(?!\d{3}$)\d+)?|\.\d+)(e[+-]?\d{1,3})?")

NO_MARK = "none"
"""As the value of `--unlabelled`, it says that every label is a class."""


def label_texts(values: Any, origin: str) -> np.ndarray:
    """(n,) text from n labels of any type, or from (n, classes) one-hot rows. Missing is ""."""
    labels = np.asarray(values, dtype=object if isinstance(values, list) else None)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.ndim != 1:
        raise AezooError(
            f"{origin}: the labels have shape {labels.shape}. Give one label for each sample."
        )
    if labels.dtype.kind in "iu":
        distinct, positions = np.unique(labels, return_inverse=True)
        return np.array([str(label) for label in distinct], dtype=str)[positions]
    texts = [_text(label) for label in labels]
    # A numpy text array gives every row the room of the longest.
    if max(map(len, texts), default=0) > _LONGEST_LABEL:
        raise AezooError(
            f"{origin}: the label {listed([max(texts, key=len)])} is longer than "
            f"{_LONGEST_LABEL} characters, the limit. Is this the right label column?"
        )
    return np.array(texts, dtype=str)


def _text(label: Any) -> str:
    if isinstance(label, str):
        # An accent stored apart from its letter is the same writing.
        return unicodedata.normalize("NFC", label.strip())
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace").strip()
    if isinstance(label, float | np.floating):
        # Whole numbers become floats as soon as one of them is missing.
        return "" if math.isnan(label) else str(int(label) if label.is_integer() else label)
    return "" if label is None or str(label) in ("<NA>", "NaT") else str(label)


def tidy(text: str) -> str:
    """`text` without the differences that people can't see: spacing, and how accents are stored."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def folded(text: str) -> str:
    """`text` without the differences that people don't mean: letter case and spacing."""
    return tidy(text).casefold()


def meaning(text: str) -> str | Decimal:
    """What the spellings of one name share: "True" and "TRUE", or "1" and "1.0", but not "01"."""
    text = folded(text).replace("\u2212", "-")
    return Decimal(text.replace(",", ".")) if _BARE_NUMBER.fullmatch(text) else text


def spelling_among(known: Iterable[str]) -> Callable[[str], str]:
    """A function that gives a text the spelling that its value has among the `known` texts.

    Letter case, spacing and the form of a number don't change a value. A text is left as it is if
    no known text has its value, or if several have.

    >>> spell = spelling_among(["1", "True", "007", "2.5", "2.50"])
    >>> [spell(text) for text in ["1.0", "TRUE", "7", "2.50", "2.500"]]
    ['1', 'True', '7', '2.50', '2.500']
    """
    spellings: dict[str | Decimal, list[str]] = {}
    for text in set(known):
        spellings.setdefault(meaning(text), []).append(text)
    return partial(_spelled, spellings)  # which, unlike a closure, can be pickled


def _spelled(spellings: dict[str | Decimal, list[str]], text: str) -> str:
    alike = spellings.get(meaning(text), [])
    return alike[0] if len(alike) == 1 else text


def _numbers(classes: Iterable[str]) -> dict[str, float]:
    """Each label's value, if all are numbers."""
    try:
        numbers = {name: float(name.replace(",", ".")) for name in classes}
    except ValueError:
        return {}
    return numbers if all(map(math.isfinite, numbers.values())) else {}


def sorted_classes(labels: Iterable[str]) -> list[str]:
    """The distinct labels: in numeric order if all are numbers, otherwise in text order."""
    classes = sorted({str(label) for label in labels} - {""})
    numbers = _numbers(classes)
    return sorted(classes, key=numbers.__getitem__) if numbers else classes


def check_classes(labels: Iterable[str], *, by_folder: bool = False) -> None:
    """Refuse a whole dataset's labels if they are no classes. Folders are classes on purpose."""
    texts = [label for label in labels if label != ""]
    classes = sorted_classes(texts)
    numbers = _numbers(classes)
    found = f"{len(classes):,} different labels in {len(texts):,} rows ({listed(classes, 3)})"
    way_out = "Name a column of classes with --label-column, or group the values into classes."
    fractions = any(not number.is_integer() for number in numbers.values())
    rare = len(classes) > len(texts) / 5
    # Class codes recur, however scattered they are. Whole grams have a tail of values seen once.
    lone = np.sum(np.unique_counts(texts).counts == 1) > len(classes) / 5
    many = len(classes) > 50
    measured = (
        (many or (rare and len(classes) > 10)) if fractions else numbers and many and lone and rare
    )
    if measured and not by_folder:
        raise AezooError(f"there are {found}: they look like a measurement. {way_out}")
    if len(classes) > 20 and len(classes) > 0.75 * len(texts) and not by_folder:
        raise AezooError(f"there are {found}: they look like an id or a measurement. {way_out}")
    if len(classes) > limits.CLASSES:
        raise AezooError(f"there are {found}; the limit is {limits.CLASSES:,} classes. {way_out}")


def lookalikes(labels: set[str]) -> list[str]:
    """Distinct labels that differ only in letter case."""
    spellings: dict[str, list[str]] = {}
    for label in sorted(labels):
        spellings.setdefault(label.casefold(), []).append(label)
    return [label for group in spellings.values() if len(group) > 1 for label in group]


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


def normal_class(name: object, *parts: Samples | None) -> str:
    """The class that the user named, as the labels of `parts` spell it, if they have any."""
    labelled = (part.labels for part in parts if part is not None and part.labels is not None)
    classes = sorted({label for labels in labelled for label in labels.tolist()} - {""})
    if not str(name).strip():
        raise AezooError("--normal needs the name of a class.")
    spelled = spelling_among(classes)(str(name))
    if classes and spelled not in classes:
        raise AezooError(
            f"--normal: the data has no class {quoted(spelled)}. {suggestion(spelled, classes)}"
        )
    return spelled


def trainable(samples: Samples, normal: str) -> np.ndarray:
    """The positions of the rows that are not known to be anomalies."""
    return np.flatnonzero(np.isin(np.asarray(samples.labels), [normal, ""]))


def normal_rows(train: Samples, normal: str) -> Samples:
    """The rows of the class `normal` and those without a label, all labelled with it."""
    if train.labels is not None:
        train = train.take(trainable(train, normal))
    if not len(train):
        raise AezooError(f"{train.origin} has no training rows of the class {quoted(normal)}.")
    return replace(train, labels=np.full(len(train), normal))
