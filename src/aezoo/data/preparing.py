"""Training rows as the arrays that models read."""

import hashlib
import math
from typing import Any

import numpy as np

from aezoo.data import Preparation, Samples, learn_preparation
from aezoo.data.samples import ArraySamples, array_content
from aezoo.files import allocate
from aezoo.kinds.pictures.files import PictureFile
from aezoo.kinds.pictures.preparation import PicturePreparation
from aezoo.kinds.pictures.samples import PictureSamples
from aezoo.lazy_rows import LazyRows, Pixels
from aezoo.recipes import Spec
from aezoo.splits import row_groups

_CHUNK_VALUES = 2**21


def prepared_rows(preparation: Preparation, samples: Samples) -> tuple[Any, np.ndarray | None]:
    """`preparation.transform_with_gaps`, but pictures that bytes hold exactly are `Pixels`."""
    if isinstance(preparation, PicturePreparation):
        return _pictures(preparation, samples), None
    return preparation.transform_with_gaps(samples)


def groups_of(samples: Samples) -> np.ndarray | None:
    """(n,) the subjects and copies among all of `samples`. Pictures are not resized for it."""
    if isinstance(samples, PictureSamples):
        digests = b"".join(samples.each(_picture_digest))
        x = np.frombuffer(digests, np.uint8).reshape(len(samples), 1, -1)
    elif isinstance(samples, ArraySamples) and samples.values.ndim > 2:
        x = samples.values
    else:
        x = learn_preparation(samples).transform(samples)
    return row_groups(x, samples.groups, samples.labels)


def _picture_digest(file: PictureFile) -> bytes:
    """Of its pixels, since a copy may have been saved again, or with other metadata."""
    return hashlib.sha256(b"".join(array_content(file.thumbnail().values))).digest()


def spec_of(preparation: Preparation, classes: int) -> Spec:
    """The spec of a model that reads prepared samples."""
    units = tuple(float(unit or 0) for unit in preparation.feature_units)
    shape, widths = tuple(preparation.shape), tuple(preparation.column_widths)
    return Spec(shape, shape, classes, preparation.bounded, units, widths, preparation.kind)


def class_indices(labels: np.ndarray, classes: tuple[str, ...]) -> np.ndarray:
    position = {label: index for index, label in enumerate(classes)}
    return np.fromiter((position[label] for label in labels), np.int32, len(labels))


def _pictures(preparation: PicturePreparation, samples: Samples) -> Any:
    """As bytes, for as long as bytes hold the pictures exactly."""
    if preparation.rounds:
        return Pixels(LazyRows(preparation.as_bytes(samples)))
    if preparation.sized:
        return preparation.transform(samples)
    shape = (len(samples), *preparation.shape)
    step = max(1, _CHUNK_VALUES // math.prod(preparation.shape))
    kept = allocate(shape, np.uint8)
    for start in range(0, len(samples), step):
        part = preparation.transform(
            samples.take(np.arange(start, min(start + step, len(samples))))
        )
        if kept.dtype == np.uint8:
            scaled = part * 255
            levels = np.rint(scaled)
            if np.abs(scaled - levels).max() < 1e-4:
                part = levels
            else:
                earlier, kept = kept[:start], allocate(shape, np.float32)
                np.divide(earlier, np.float32(255), out=kept[:start])
        kept[start : start + step] = part
    return Pixels(kept) if kept.dtype == np.uint8 else kept
