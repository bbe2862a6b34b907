"""Labels in the type that they were given in. Everywhere else, a class is known by its text."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from aezoo.data import Samples
from aezoo.data.labels import label_texts, spelling_among
from aezoo.data.locating import given_parts
from aezoo.pipeline.faults import Label


def label_values(
    data: Any, samples: Samples, classes: Sequence[str], earlier: Sequence[Label] = ()
) -> tuple[Label, ...]:
    """The value that each of `classes` had in `data`, from which `samples` were read.

    `earlier` holds the values of the classes that the model has already.
    """
    given = _given_labels(data, samples)
    if given is None or samples.labels is None:
        is_text = not earlier and classes and samples.labels_are_text()
        return tuple(classes) if is_text else parsed(classes, earlier)
    texts, first = np.unique(samples.labels, return_index=True)
    found = dict(zip(texts.tolist(), given[samples.rows[first] - 1], strict=True))
    return tuple(value_of(found.get(name), name) for name in classes)


def class_named(name: object, classes: Sequence[str], values: Sequence[Label]) -> str:
    """`name` as the text of a label, and spelled as in `classes` if it is one of them."""
    if name in values:
        return classes[values.index(name)]
    text = str(label_texts([name], "the class's name")[0])
    spelled = spelling_among(classes)(text)
    # 1.0 names the class 1, and TRUE the class True, but Oak and oak may be two classes.
    only_case = spelled.casefold() == text.casefold()
    return text if only_case and text.casefold() not in ("true", "false") else spelled


def value_of(label: object, text: str) -> Label:
    """`label` if it is a number or a boolean, which a model file can hold; otherwise `text`."""
    if isinstance(label, np.bool_ | np.number):
        label = label.item()
    is_number = isinstance(label, int) or (isinstance(label, float) and math.isfinite(label))
    return label if is_number else text  # type: ignore[return-value]


def parsed(texts: Sequence[str], earlier: Sequence[Label] = ()) -> tuple[Label, ...]:
    """Written labels as integers, floats or booleans, if all then still print as written.

    So 7 is a number, and 007 is text. Beside a model's text labels, all are text.
    """
    if not any(isinstance(value, str) for value in earlier):
        for parse in (int, float, "True".__eq__):
            with suppress(ValueError):
                values = tuple(value_of(parse(text), "") for text in texts)
                if list(map(str, values)) == list(texts):
                    return values
    return tuple(texts)


def label_array(values: Sequence[Label]) -> np.ndarray:
    """(classes,) of a numeric or boolean dtype where the values share one, else of objects."""
    import pandas as pd

    series = pd.Series(values, dtype=object)
    return np.asarray(series.infer_objects() if len(set(map(type, values))) == 1 else series)


def _given_labels(data: Any, samples: Samples) -> np.ndarray | None:
    """(n,) the caller's own labels, if they came in memory and one to a sample."""
    if parts := given_parts(data):
        return _given_labels(parts[0], samples)
    x, y = data if isinstance(data, tuple) else (data, None)
    y = samples.given_labels(x) if y is None else y
    if y is None:
        return None
    if hasattr(y, "iloc"):
        y = y.to_numpy(dtype=object)  # so that integers with gaps stay integers
    labels = y if isinstance(y, np.ndarray) else np.asarray(y, dtype=object)
    return labels.reshape(-1) if labels.size == len(labels) else None
