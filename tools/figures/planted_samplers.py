"""Checks that the `generate` board ranks planted cases as the eye does.

    python tools/figures/planted_samplers.py DATA [COMBINATION ...] [--store FOLDER]

DATA is a folder with MNIST's four files, or with train.csv and test.csv. Some training rows are
kept from every model, and planted samplers draw from those: as they are, blurred, or of one class.
Others draw noise, or copy the training rows. They meet the combinations on the real board.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import jax
import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter

import aezoo
from aezoo.data import read_dataset
from aezoo.splits import stratified_split

CASES = ("held-out", "blurred", "one-class", "noise", "copier", "noisy-copier")
MOST_HELD_OUT = 15_000

held_out: dict[str, Any] = {}
"""The samples that no model is fitted on. A recipe's settings cannot hold them."""


class Rows:
    """An outside model that draws from a list of rows. It classifies only to have a role."""

    def __init__(self, rows: np.ndarray, classes: int) -> None:
        self.rows, self.classes = rows, classes

    def class_scores(self, x: np.ndarray) -> np.ndarray:
        return np.zeros((len(x), self.classes))

    def sample(self, n: int, *, key: jax.Array) -> np.ndarray:
        rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        return self.rows[rng.choice(len(self.rows), n, replace=n > len(self.rows))]


@dataclass(frozen=True)
class Planted:
    model: ClassVar = Rows
    needs_preparation: ClassVar = True

    case: str = "held-out"

    def fit(self, data: aezoo.Batch, ctx: Any) -> Rows:
        samples, rng = held_out["samples"], np.random.default_rng(ctx.seed)
        x = np.asarray(ctx.preparation.training_rows(samples)[0])
        if self.case == "blurred":  # pictures by a fourteenth of their side; tables by averaging
            sigma = max(x.shape[1] / 14, 1)
            mixed = (x + x[rng.permutation(len(x))]) / 2
            x = gaussian_filter(x, (0, sigma, sigma, 0)) if ctx.spec.bounded else mixed
        elif self.case == "one-class":
            x = x[samples.labels == _most_typical_class(x, samples.labels)]
        elif self.case == "noise":
            x = rng.random(x.shape) if ctx.spec.bounded else rng.uniform(-3, 3, x.shape)
        elif self.case.endswith("copier"):
            x = np.asarray(data.x)[rng.permutation(len(data.x))[:MOST_HELD_OUT]]
            x = x + rng.normal(0, 0.05 * (self.case == "noisy-copier"), x.shape)
        return Rows(np.float32(x), ctx.spec.classes)


def _most_typical_class(x: np.ndarray, labels: np.ndarray) -> str:
    """The hardest to tell from the whole: the class whose mean is nearest to that of all."""
    return min(np.unique(labels), key=lambda c: np.square(x[labels == c].mean(0) - x.mean(0)).sum())


def run(x: Any, y: np.ndarray, test: Any, *combinations: str, **options: Any) -> pd.DataFrame:
    """The `generate` board of the planted cases and the combinations. `options` go to the run."""
    kept, held = stratified_split(y, len(y), min(len(y) // 3, MOST_HELD_OUT), 1)
    rows = getattr(x, "iloc", x)
    held_out["samples"] = read_dataset((rows[held], y[held])).train
    aezoo.register(
        recipes={"planted": Planted},
        models={case: {"recipe": "planted", "case": case} for case in CASES},
        combinations={case: {"classifier": case} for case in CASES},
    )
    data = {"train": (rows[kept], y[kept]), "test": test}
    aezoo.run(*CASES, *combinations, data=data, tasks="generate", **options)
    return aezoo.leaderboard(options.get("store", "aezoo-runs"), metric="frechet_distance")


def _part(folder: Path, name: str) -> tuple[Any, np.ndarray]:
    if (folder / f"{name}.csv").exists():
        table = pd.read_csv(folder / f"{name}.csv")
        return table.drop(columns="label"), table["label"].to_numpy()
    samples = getattr(read_dataset(folder), name)
    return samples.values, samples.labels


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("combinations", nargs="*", default=["vae", "autoencoder"])
    parser.add_argument("--store", default="aezoo-runs")
    given = parser.parse_args()
    train, test = (_part(given.data, name) for name in ("train", "test"))
    board = run(*train, test, *given.combinations, store=given.store)
    columns = ["frechet_distance", "sample_precision", "sample_recall", "copied_share", "warnings"]
    print(board[["rank", "combination", *columns]].round(4).to_string(index=False))
