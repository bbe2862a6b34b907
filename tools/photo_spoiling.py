"""Made-up defects in good pictures, for tools/photo_defect_settings.py.

Pictures are (height, width, 3) in [0, 1]. Lengths are shares of the side of the part that is given.
"""

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter, map_coordinates

KINDS = ("scratch", "crack", "spot", "chip", "stain", "wear", "dent", "paste")
_LEAST_CHANGE, _TRIES = 4 / 255, 20
_OVERSAMPLING = 4


def quarters(height: int, width: int) -> list[tuple[slice, slice]]:
    rows, columns = ((slice(size // 2), slice(size // 2, size)) for size in (height, width))
    return [(down, across) for down in rows for across in columns]


def spoiled(
    picture: np.ndarray, kinds: list[str], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The picture with a defect of each of four kinds, one in each quarter, and their mask."""
    result, mask = picture.copy(), np.zeros(picture.shape[:2], bool)
    for kind, quarter in zip(kinds, quarters(*mask.shape), strict=True):
        part = picture[quarter]
        for _ in range(_TRIES):  # since a dent in a flat region, say, cannot be seen
            cover, content = _defect(kind, part, rng)
            change = cover[..., None] * (content.clip(0, 1) - part)
            mask[quarter] = cover > cover.max() / 2
            if np.abs(change[mask[quarter]]).mean() > _LEAST_CHANGE:
                break
        result[quarter] = part + change
    return result, mask


def _defect(kind: str, part: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """(height, width) how much of each pixel is covered, and what covers it."""
    shape, between = part.shape[:2], rng.uniform
    side, sign = np.sqrt(part[..., 0].size), rng.choice([-1, 1])

    def lit(stops: float) -> np.ndarray:
        """The offset lets it show in black regions too."""
        return (part + 0.1) * 2**stops - 0.1

    match kind:
        case "scratch":
            return _line(shape, 0.1, rng), lit(sign * between(0.25, 0.7))
        case "crack":
            return _line(shape, 0.6, rng), lit(-between(0.4, 1.2))
        case "spot":
            return _blob(shape, between(0.015, 0.05), 0.3, rng), lit(-between(0.5, 1.5))
        case "chip":
            rough = gaussian_filter(rng.normal(size=shape), side / 100)[..., None]
            broken = lit(-between(0.4, 1.5)) * (1 + 0.2 * rough / rough.std())
            return _blob(shape, between(0.04, 0.14), 0.05, rng), broken
        case "stain":
            return _blob(shape, between(0.08, 0.25), 0.25, rng), lit(sign * between(0.15, 0.5))
        case "wear":
            smooth = gaussian_filter(part, (side / 40, side / 40, 0))
            return _blob(shape, between(0.08, 0.25), 0.15, rng), smooth
        case "dent":
            moves = gaussian_filter(rng.normal(size=(2, *shape)), (0, side / 15, side / 15))
            places = np.indices(shape) + moves * side * between(0.02, 0.05) / moves.std()
            planes = [map_coordinates(part[..., c], places, mode="reflect") for c in range(3)]
            return _blob(shape, between(0.1, 0.25), 0.15, rng), np.dstack(planes)
        case _:
            moved = np.roll(part[::-1], rng.integers(shape), axis=(0, 1))
            return _blob(shape, between(0.05, 0.2), 0.1, rng), moved


def _centre(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    return rng.uniform(0.25, 0.75, 2) * shape


def _drawn(shape: tuple[int, ...], points: np.ndarray, width: float | None = None) -> np.ndarray:
    """An antialiased polygon, or a line of this width, through (row, column) points."""
    page = Image.new("L", (_OVERSAMPLING * shape[1], _OVERSAMPLING * shape[0]))
    pen, path = ImageDraw.Draw(page), (_OVERSAMPLING * points[:, ::-1]).ravel().tolist()
    if width:
        pen.line(path, fill=255, width=round(_OVERSAMPLING * width))
    else:
        pen.polygon(path, fill=255)
    return np.asarray(page.reduce(_OVERSAMPLING)) / 255


def _line(shape: tuple[int, ...], bend: float, rng: np.random.Generator) -> np.ndarray:
    side, count = np.sqrt(np.prod(shape)), 8
    angles = rng.uniform(0, 2 * np.pi) + rng.normal(0, bend, count)
    steps = np.stack([np.sin(angles), np.cos(angles)], 1) * side * rng.uniform(0.2, 0.6) / count
    points = steps.cumsum(axis=0)
    points += _centre(shape, rng) - points.mean(axis=0)
    return gaussian_filter(_drawn(shape, points, side * rng.uniform(0.008, 0.02)), 0.5)


def _blob(
    shape: tuple[int, ...], radius: float, softness: float, rng: np.random.Generator
) -> np.ndarray:
    radius *= np.sqrt(np.prod(shape))
    angles = rng.uniform(0, 1) + np.linspace(0, 2 * np.pi, 9, endpoint=False)
    corners = np.stack([np.sin(angles), np.cos(angles)], 1) * rng.uniform(0.6, 1.3, (9, 1))
    outline = _centre(shape, rng) + radius * corners
    return gaussian_filter(_drawn(shape, outline), softness * radius)
