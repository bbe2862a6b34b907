"""A training and a test part as one, for cross-validation over all the samples."""

from dataclasses import replace
from typing import Any

import numpy as np

from aezoo.data import limits
from aezoo.data.samples import ArraySamples, Samples, cannot_pool
from aezoo.kinds.pictures.masks import Mask, is_good
from aezoo.kinds.pictures.samples import PictureSamples


def pooled_samples(train: Samples, test: Samples) -> Samples:
    """The samples of `train` and then those of `test`, numbered on, and not yet grouped."""
    if type(train) is not type(test):
        raise cannot_pool(train, test, "they are different kinds of data")
    last = train.rows.max()
    marks: dict[str, Any] = {
        "origin": f"{train.origin} (and, after row {last}, {test.origin})",
        "rows": np.append(train.rows, test.rows + last),
        "labels": _both(train.labels, test.labels),
        "ids": _both(train.ids, test.ids),
        "groups": None,
    }
    return replace(train, **(marks | _values(train, test)))


def _both(one: np.ndarray | None, other: np.ndarray | None) -> np.ndarray | None:
    return None if one is None or other is None else np.concatenate([one, other])


def _values(train: Any, test: Any) -> dict[str, Any]:
    if isinstance(train, ArraySamples):
        return {"values": _array(train, test)}
    if isinstance(train, PictureSamples):
        return {
            "paths": [*train.paths, *test.paths],
            "held_files": [*train.files, *test.files],
            "masks": _masks(train, test),
        }
    from aezoo.kinds.tables.pooling import pooled_values

    return pooled_values(train, test)


def _masks(train: PictureSamples, test: PictureSamples) -> list[Mask] | None:
    """A training picture without masks is either good or not known."""
    if test.masks is None:
        return None
    labels = [""] * len(train) if train.labels is None else train.labels.tolist()
    classes = set(labels)
    own = train.masks or [Mask(good=is_good(label, classes)) for label in labels]
    return [*own, *test.masks]


def _array(train: ArraySamples, test: ArraySamples) -> np.ndarray:
    one, other = train.values, test.values
    if one.shape[1:] != other.shape[1:]:
        shapes = f"their samples have the shapes {one.shape[1:]} and {other.shape[1:]}"
        raise cannot_pool(train, test, shapes)
    # The type of a picture's whole numbers says what is white.
    if one.ndim > 2 and one.dtype != other.dtype and {one.dtype.kind, other.dtype.kind} != {"f"}:
        raise cannot_pool(train, test, f"their pixels are {one.dtype} and {other.dtype}")
    limits.check_size(train.origin, len(one) + len(other), one[0].size, pictures=one.ndim > 2)
    return np.concatenate([one, other])
