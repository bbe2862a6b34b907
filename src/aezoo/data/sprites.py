"""The built-in dataset `sprites`: white shapes on black, each drawn from five known factors.

It is a small relative of dSprites (Matthey et al., 2017). The factors are independent, and no two
pictures have the same five.
"""

import numpy as np

from aezoo.data.samples import ArraySamples, Dataset

SIDE = 24
SHAPES = ("square", "ellipse", "triangle")
FACTORS = {
    "shape": np.arange(len(SHAPES)),
    "size": np.linspace(3.75, 5.6, 6),
    # A square that turned further would look like one that had turned less.
    "angle": np.linspace(0, 70, 8),
    "x": np.linspace(9, 15, 15),
    "y": np.linspace(9, 15, 15),
}
"""The values of each. The angle is in degrees, and a shape's area is that of a disc of its size."""

_TRAIN, _TEST = 16_000, 4_000
_ROWS_AT_ONCE = 200


def sprites() -> Dataset:
    """The same pictures every time, labelled by their shape."""
    grid = np.stack(np.meshgrid(*FACTORS.values(), indexing="ij"), axis=-1).reshape(-1, 5)
    factors = np.random.default_rng(0).permutation(grid)[: _TRAIN + _TEST]
    pictures = np.concatenate(list(map(drawn, np.split(factors, len(factors) // _ROWS_AT_ONCE))))
    labels = [SHAPES[int(shape)] for shape in factors[:, 0]]
    train, test = (
        ArraySamples.of("sprites", pictures[part], labels[part], factors=factors[part])
        for part in (slice(_TRAIN), slice(_TRAIN, None))
    )
    return Dataset("sprites", train, test)


def drawn(factors: np.ndarray) -> np.ndarray:
    """(n, SIDE, SIDE) bytes for (n, 5) factors. An edge fades over one pixel."""
    shape, size, angle, x, y = factors.T.astype(np.float32)[..., None, None]
    down, across = np.indices((SIDE, SIDE), np.float32) + 0.5
    cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    # Each pixel's place along the shape's own axes, and then its distance outside each outline.
    u, v = cos * (across - x) - sin * (down - y), sin * (across - x) + cos * (down - y)
    square = np.maximum(np.abs(u), np.abs(v)) - size * np.pi**0.5 / 2
    level = np.hypot(u / 1.4, v * 1.4) + 1e-6
    ellipse = (level - size) * level / (np.hypot(u / 1.4**2, v * 1.4**2) + 1e-6)
    triangle = np.maximum(v, (3**0.5 * np.abs(u) - v) / 2) - size * (np.pi / 27**0.5) ** 0.5
    outside = np.choose(shape.astype(int), [square, ellipse, triangle])
    return np.rint(255 * np.clip(0.5 - outside, 0, 1)).astype(np.uint8)
