"""Labels as text, and the classes among them."""

import math
import unicodedata
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np

from aezoo.data import limits
from aezoo.data.samples import listed
from aezoo.data.tables.cells import meaning
from aezoo.errors import AezooError

_LONGEST_LABEL = 500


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
