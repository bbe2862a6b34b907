"""Taking one class of a dataset as normal, and all others as anomalies."""

from dataclasses import replace

import numpy as np

from aezoo.data.labels import spelling_among
from aezoo.data.samples import Samples, quoted
from aezoo.errors import AezooError, suggestion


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
