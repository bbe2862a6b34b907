"""Choose the settings of `defects` from good training pictures alone.

    python tools/photo_defect_settings.py DATA [--cache DIR]

DATA holds a folder for each dataset, of which only train/good is read. Each picture gets four
made-up defects, one in each quarter. Half of the pictures are scored by a model of the other half,
and by one of just four of those. Each defect is judged alone: its quarter of the patches' distances
is set among those of the unspoiled picture.

A candidate's merit is the mean, over the datasets, of the image AUROC from half of the pictures,
that from four, and the pixel AUROC. The search starts from the first of each setting's CHOICES and
tries the others in turn, once. One replaces the present value only if its merit is higher by more
than the standard error of the difference. Three datasets take 15 CPU minutes and a cache of 5 GB.
"""

import argparse
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from photo_spoiling import KINDS, quarters, spoiled
from PIL import Image

import aezoo
from aezoo.data import learn_preparation, read_dataset
from aezoo.metrics.classification import auroc
from aezoo.metrics.detection import pixel_auroc, pixel_quantiles
from aezoo_plugins.defects.classifier import Scoring, in_context, smoothed
from aezoo_plugins.defects.subspaces import Subspaces
from aezoo_plugins.dinov2.recipes import Dinov2Patches

CHOICES = {
    "clusters": [1, 8, 16, 32],
    "rank": [32, 64],
    "blocks": [(7, 10), (5, 8), (9, 10), (3, 6)],
    "context": [0.0, 0.35, 0.7, 1.0],
    "background": [0.0, 0.3, 0.6],
    "worst": [0.01, 0.003, 0.03],
    "resampling": ["bicubic", "bilinear"],
}
"""Blocks are a first and a last. More than ten would make a fit too slow."""
DEPTH, FEW = 10, 4


class HiddenStates(nnx.Module):
    def __init__(self, shape: tuple[int, ...]) -> None:
        context = SimpleNamespace(spec=aezoo.Spec(shape, shape, bounded=True))
        self.network = Dinov2Patches(blocks=(DEPTH,)).opened(None).fit(None, context).network

    def encode(self, x):
        """(1, height, width, 3) -> (1, blocks, rows, columns, width)"""
        states = jnp.stack(self.network.hidden_states(x[0])[1:])[:, 1:]
        return states.reshape(1, DEPTH, *self.network.grid, -1).astype(jnp.float16)


def encoded(folder: Path, resampling: str, store: Path) -> tuple[np.ndarray, np.ndarray]:
    """Each block's tokens for the good pictures and for the spoiled ones, and the defects' masks.

    The shapes are (blocks, 2, pictures, rows, columns, width) and (pictures, height, width).
    """
    files = sorted((folder / "train/good").iterdir())
    shape = learn_preparation(read_dataset(folder).train, Dinov2Patches().picture_size).shape
    size = shape[1::-1]
    if all(Image.open(file).size == size for file in files):
        resampling = "bicubic"  # which changes nothing, so one encoding serves
    paths = [store / f"{folder.name}-{resampling}-{part}.npy" for part in ("tokens", "masks")]
    if not paths[1].exists():
        network, rng, states, masks = HiddenStates(shape), np.random.default_rng(0), [], []
        for file in files:
            good = np.asarray(Image.open(file).convert("RGB")) / 255
            bad, mask = spoiled(good, list(rng.permutation(KINDS)[:4]), rng)
            pair = (Image.fromarray(np.rint(255 * each).astype(np.uint8)) for each in (good, bad))
            x = np.stack([each.resize(size, Image.Resampling[resampling.upper()]) for each in pair])
            states.append(aezoo.apply(network.encode, x / np.float32(255)).swapaxes(0, 1))
            masks.append(Image.fromarray(mask).resize(size, Image.Resampling.NEAREST))
        np.save(paths[0], np.stack(states, axis=2))
        np.save(paths[1], np.stack(masks))
    return np.load(paths[0], mmap_mode="r"), np.load(paths[1])


def patches(folder: Path, store: Path, resampling: str, blocks: tuple, context: float):
    """(good or spoiled, pictures, patches, width) as the detector sees them."""

    @jax.jit
    def of_picture(states):
        total = states.astype(jnp.float32).sum(axis=0)
        return in_context(total / jnp.linalg.norm(total, axis=-1, keepdims=True), context)

    states = encoded(folder, resampling, store)[0][blocks[0] - 1 : blocks[1]]
    return np.array([list(map(of_picture, part)) for part in np.moveaxis(states, 0, 2)])


def halves(count: int) -> list[np.ndarray]:
    return np.array_split(np.random.default_rng(0).permutation(count), 2)


@cache
def distances(folder: Path, store: Path, clusters: int, rank: int, **encoding) -> list[np.ndarray]:
    """For each half, (from the other half or from few, good or spoiled, pictures, patches)."""
    x, rng = patches(folder, store, **encoding), np.random.default_rng(0)
    residuals, parts = jax.jit(Subspaces.residuals), halves(x.shape[1])

    def scored(fitted: np.ndarray, held: np.ndarray) -> np.ndarray:
        model = jax.device_put(Subspaces.fit(np.concatenate(x[0, fitted]), clusters, rank, rng))
        return np.sqrt([[residuals(model, part[picture]) for picture in held] for part in x])

    pairs = zip(parts, parts[::-1], strict=True)
    return [np.stack([scored(rest, held), scored(rest[:FEW], held)]) for held, rest in pairs]


def figures(
    folder: Path, store: Path, background: float, worst: float, **settings
) -> Iterator[tuple[list[float], np.ndarray]]:
    """For each half, the three AUROCs, and (pictures,) each one's influence on their mean."""
    scoring = Scoring(settings["context"], background, worst)
    states, masks = encoded(folder, settings["resampling"], store)
    grid = states.shape[3:5]
    covers = np.zeros((5, 1, *grid), bool)  # the first is the good picture
    for cover, quarter in zip(covers[1:], quarters(*grid), strict=True):
        cover[0][quarter] = True
    for held, both in zip(halves(len(masks)), distances(folder, store, **settings), strict=True):
        scores, count = [], len(held)
        for good, bad in both:
            mixed = np.where(covers.reshape(5, 1, -1), bad, good)
            found = np.ravel(scoring.of_worst(scoring.without_background(mixed)))
            scores.append(auroc(np.arange(5 * count) >= count, found))
        maps = smoothed(scoring.without_background(both[0, 1]).reshape(count, *grid))
        scores.append(pixel_auroc(*pixel_quantiles(np.asarray(maps), masks[held, 1::2, 1::2])))
        influences = [score.influence.reshape(-1, count).mean(axis=0) for score in scores]
        yield [score.value for score in scores], np.mean(influences, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--cache", type=Path, default=Path("photo-tokens"))
    arguments = parser.parse_args()
    arguments.cache.mkdir(exist_ok=True)
    folders = sorted(arguments.data.glob("*/"))

    def measured(settings: dict) -> tuple[np.ndarray, np.ndarray]:
        each = (half for folder in folders for half in figures(folder, arguments.cache, **settings))
        values, influences = zip(*each, strict=True)
        return np.mean(values, axis=0), np.concatenate(influences)

    chosen = {name: values[0] for name, values in CHOICES.items()}
    best = measured(chosen)
    print("Image AUROC, from four, and pixel AUROC at the start:", best[0].round(4), flush=True)
    for name, values in CHOICES.items():
        for value in values[1:]:
            found = measured(chosen | {name: value})
            gain, influence = np.mean(found[0] - best[0]), found[1] - best[1]
            error = influence.std() / np.sqrt(len(influence))
            if taken := gain > error:
                chosen[name], best = value, found
            verdict = f"{gain:+.4f} ± {error:.4f}, {'taken' if taken else 'left'}"
            print(f"{name} = {value}: {found[0].round(4)}, {verdict}", flush=True)
    print(chosen)


if __name__ == "__main__":
    main()
