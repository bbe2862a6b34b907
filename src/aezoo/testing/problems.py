"""Small made-up problems that any model can learn.

Compiling is most of what a check costs, so the variants of a problem keep its shapes if they can.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aezoo.data.rows import UNLABELLED, Rows
from aezoo.lazy_rows import Pixels
from aezoo.protocols import Batch
from aezoo.recipes import PictureSize, Spec

CLASSES = 3
FEW_ROWS, MANY_ROWS, TEST_ROWS = 60, 1500, 32

# Not square, so that swapping height and width shows.
COLOUR, GREY = (8, 12, 3), (8, 12, 1)
_LARGEST_SIDE = 256


@dataclass(frozen=True)
class Pictures:
    shape: tuple[int, ...]
    noun = "pictures"

    @property
    def spec(self) -> Spec:
        return Spec(self.shape, self.shape, CLASSES, bounded=True, kind="pictures")

    def patterns(self, rng: np.random.Generator) -> np.ndarray:
        """Level stripes, upright stripes and a spot, which differ in edges as well as in pixels."""
        down, across, _ = np.meshgrid(*(np.linspace(-1, 1, n) for n in self.shape), indexing="ij")
        spot = np.cos(np.pi * np.hypot(down, across))
        return np.stack([np.cos(2 * np.pi * down), np.cos(2 * np.pi * across), spot, down, across])

    def prepared(self, samples: np.ndarray) -> np.ndarray:
        return np.round(255 * np.clip(0.4 + 0.5 * samples, 0, 1)) / 255


class FlatRows:
    shape: tuple[int, ...] = (13,)
    noun = "flat rows"
    spec = Spec(shape, shape, CLASSES, False, (1.0,) * 13, (1,) * 13, kind="table")

    def patterns(self, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(size=(CLASSES + 2, *self.shape))

    def prepared(self, samples: np.ndarray) -> np.ndarray:
        return (samples - samples.mean(axis=0)) / samples.std(axis=0)


class SeriesWindows(FlatRows):
    shape = (16, 2)
    noun = "windows of a series"
    spec = Spec(shape, shape, CLASSES, kind="series")


MadeUp = Pictures | FlatRows


@dataclass(frozen=True)
class Problem:
    name: str
    made_up: MadeUp
    spec: Spec
    train: Batch
    validation: Batch
    test: Batch
    unlabelled: Batch
    """Further training rows, whose labels no recipe is given."""

    def constant(self) -> "Problem":
        def blank(rows: Batch) -> Batch:
            x = np.zeros_like(rows.x)
            return Batch(x, rows.y, x if rows.target is rows.x else np.zeros_like(rows.target))

        name = f"{self.name} whose values are all 0"
        train, validation, unlabelled = map(blank, (self.train, self.validation, self.unlabelled))
        return replace(self, name=name, train=train, validation=validation, unlabelled=unlabelled)

    def tiny(self) -> "Problem":
        rows = self.train.take(slice(CLASSES))
        name, one = f"{self.name} with one row a class", self.unlabelled.take(slice(1))
        return replace(self, name=name, train=rows, validation=rows, unlabelled=one)

    def outliers(self) -> np.ndarray:
        """As many rows of strong noise as there are test rows."""
        noise = np.random.default_rng(1).normal(size=self.test.x.shape)
        return (noise > 0 if self.spec.bounded else 3 * noise).astype(np.float32)

    def rows(self) -> Rows:
        """The training rows and then the unlabelled ones, as a run holds them."""
        rows = Batch(*map(np.concatenate, zip(self.train, self.unlabelled, strict=True)))
        rows = rows._replace(target=rows.x) if self.train.x is self.train.target else rows
        rows.y[len(self.train.x) :] = UNLABELLED
        return Rows.given(as_handed_over(rows, self.spec))


def shapes_for(size: PictureSize) -> list[tuple[int, ...]]:
    """Pictures for a recipe that asks for `size`: small ones, and then its own if not too large."""
    unit = size.multiple * math.ceil(4 / size.multiple)
    side = size.multiple * max(1, round(size.side / size.multiple))
    small = (2 * unit, (3 if size.keeps_shape else 2) * unit, size.channels)
    return [small, (side, side, size.channels)] if side <= _LARGEST_SIDE else [small]


def as_handed_over(rows: Batch, spec: Spec) -> Batch:
    """A copy of `rows` as a run holds them, which for pictures is as bytes."""
    target: Any = rows.target.copy()
    if spec.bounded:
        target = Pixels(np.round(255 * target).astype(np.uint8))
    return Batch(target if rows.x is rows.target else rows.x.copy(), rows.y.copy(), target)


def make_problem(
    made_up: MadeUp, rows: int = FEW_ROWS, *, decoding: bool, unlabelled: int = 0
) -> Problem:
    """Each row is its class's pattern, plus some of two shared patterns, plus a little noise.

    With `decoding`, the input is the amount of each pattern, as a lone decoder would get a code.
    """
    rng, count = np.random.default_rng(0), rows + unlabelled + 2 * TEST_ROWS
    patterns = made_up.patterns(rng)
    y = np.arange(count, dtype=np.int32) % CLASSES
    codes = np.hstack([np.eye(CLASSES)[y], rng.normal(0, 0.2, (count, 2))]).astype(np.float32)
    samples = np.tensordot(codes, patterns, 1) + rng.normal(0, 0.1, (count, *made_up.shape))
    samples = made_up.prepared(samples).astype(np.float32)
    data = Batch(codes if decoding else samples, y, samples)
    return Problem(
        f"{made_up.noun} of shape {made_up.shape}",
        made_up,
        made_up.spec.of_decoder(codes.shape[1:]) if decoding else made_up.spec,
        data.take(slice(rows)),
        data.take(slice(rows + unlabelled, -TEST_ROWS)),
        data.take(slice(-TEST_ROWS, None)),
        data.take(slice(rows, rows + unlabelled)),
    )
