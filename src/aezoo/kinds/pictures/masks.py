"""Masks, which show where a picture's defects are."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from aezoo.data.samples import reading
from aezoo.files import sha256
from aezoo.kinds.pictures import decoding

UNKNOWN = -1
_MOST_NUMBERED = 31
"""A mask with no larger value numbers its defects. A brighter one is a picture of them."""


class Mask(NamedTuple):
    paths: tuple[Path, ...] = ()
    """One picture's mask files, each of which shows some of its defects."""
    good: bool = False
    """Whether a picture without a mask file is known to have no defect."""

    def digest(self) -> bytes:
        if not self.paths:
            return b"good" if self.good else b"unknown"
        return b"".join(map(_digest, self.paths))

    def values(self, height: int, width: int) -> np.ndarray:
        """int8 at this size: 1 where at least half of a pixel is defect, and elsewhere 0."""
        if not self.paths:
            return np.full((height, width), 0 if self.good else UNKNOWN, np.int8)
        from PIL import Image

        size, box = (width, height), Image.Resampling.BOX
        shares = [Image.fromarray(_defects(path)).resize(size, box) for path in self.paths]
        return (np.max(list(map(np.asarray, shares)), axis=0) >= 127).astype(np.int8)


def _digest(path: Path) -> bytes:
    with reading(path, "a mask"):
        return sha256(path).encode()


def _defects(path: Path) -> np.ndarray:
    """uint8 (height, width), 255 at a defect."""
    levels = decoding.brightness(path)
    most = float(levels.max())
    # Half the brightest, for the sake of soft edges and of a JPEG's ripples.
    defect = levels > (most / 2 if most > _MOST_NUMBERED or levels.dtype.kind == "f" else 0)
    return defect * np.uint8(255)


def is_good(label: str, training_classes: Collection[str]) -> bool:
    """Whether this is the class of pictures without defects."""
    return label.casefold() in ("good", "ok", "normal") or set(training_classes) == {label}
