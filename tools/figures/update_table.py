"""What `update` gains beside a fresh fit, and whether its thresholds stay honest.

    python tools/figures/update_table.py DATA classes
    python tools/figures/update_table.py DATA detectors

`classes` fits 1,300 rows of letter, usps and Fashion-MNIST, and updates ten times with 1,300 more.
usps is too small for that, so its later updates share out what is left.

`detectors` fits half of the normal training rows of each table in anomaly/ and anomaly-more/ that
has 400, and updates with the other half. It then teaches that first model 30 rows of a harmless
mode, in which three columns have moved by 4 standard deviations.
"""

import argparse
import logging
import tempfile
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import aezoo
from aezoo.data import read_dataset
from aezoo.registry import Registry

SEEDS, RATE = 3, 0.05
ROWS, UPDATES = 1300, 10
LEAST_NORMAL, MOST_NORMAL, MOST_TESTED, MODE_ROWS, MOVED, SHIFT = 400, 2000, 2000, 30, 3, 4


def parts(folder: Path) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The training and the test part, each as samples and labels."""
    if (folder / "train.csv").exists():
        for table in (pd.read_csv(folder / f"{part}.csv") for part in ("train", "test")):
            yield table.drop(columns="label").to_numpy(), table["label"].to_numpy(str)
    else:
        dataset = read_dataset(folder, kinds=Registry.load(None).plugins.kinds())
        for part in dataset.train, dataset.test:
            yield np.asarray(part.values), np.asarray(part.labels)


def size(model: aezoo.Model) -> int:
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder) / "model.aezoo")
        return path.stat().st_size


def judged(model: aezoo.Model, x: np.ndarray, y: np.ndarray, title: str) -> dict[str, float]:
    found = model.predict(x, false_reject_rate=RATE, probabilities=True)
    right = np.mean(found["prediction"].to_numpy(str) == y)
    confidence = found.filter(like="probability:").max(axis=1).mean()
    return {
        f"{title}: accuracy": right,
        f"{title}: overconfidence": confidence - right,
        f"{title}: rejected": found["rejected"].mean(),
    }


def classes(folder: Path, seed: int) -> dict[str, float]:
    (x, y), test = parts(folder)
    order = np.random.default_rng(seed).permutation(len(x))[: ROWS * (UPDATES + 1)]
    x, y = x[order], y[order]
    model = aezoo.fit((x[:ROWS], y[:ROWS]), seed=seed)
    found = judged(model, *test, "first fit")
    edges = [ROWS, *np.linspace(2 * ROWS, len(x), UPDATES, dtype=int)]
    for step, (start, stop) in enumerate(pairwise(edges), 1):
        model = model.update((x[start:stop], y[start:stop]))
        if step in (1, UPDATES):
            refit = aezoo.fit((x[:stop], y[:stop]), seed=seed)
            found |= judged(model, *test, f"update {step}") | judged(refit, *test, f"refit {step}")
            found[f"update {step}: size over the refit's"] = size(model) / size(refit)
    return found


def detectors(train: pd.DataFrame, test: pd.DataFrame, seed: int) -> dict[str, float]:
    train = train.sample(frac=1, random_state=seed)[:MOST_NORMAL].drop(columns="label")
    test = test.sample(frac=1, random_state=seed)[:MOST_TESTED]
    good, half = test.pop("label").to_numpy() == "normal", len(train) // 2
    moved = train.loc[:, train.nunique() > 2].sample(MOVED, axis=1, random_state=seed)
    shift = (SHIFT * moved.std()).reindex(train.columns, fill_value=0)
    first = aezoo.fit(train[:half], "anomaly", seed=seed)
    models = {
        "first fit": first,
        "30 more": first.update(train[half:][:MODE_ROWS], name="normal"),
        "as many again": first.update(train[half:], name="normal"),
        "mode": first.update(train[half:][:MODE_ROWS] + shift, name="normal"),
    }
    found = {}
    for title, model in models.items():
        answers = model.predict(test, false_reject_rate=RATE)
        found[f"{title}: rejected"] = answers["rejected"][good].mean()
        found[f"{title}: AUROC"] = roc_auc_score(~good, answers["anomaly_score"])
        if title in ("first fit", "mode"):
            answers = model.predict(test[good] + shift, false_reject_rate=RATE)
            found[f"{title}: mode rejected"] = answers["rejected"].mean()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("table", choices=["classes", "detectors"])
    parser.add_argument("names", nargs="*", help="Only these datasets.")
    given, runs = parser.parse_args(), {}
    aezoo.log.setLevel(logging.ERROR)
    if given.table == "classes":
        for name in given.names or ("letter", "usps", "fashion-mnist"):
            runs[name] = [classes(given.data / name, seed) for seed in range(SEEDS)]
    for path in sorted(given.data.glob("anomaly*/*/train.csv*")) * (given.table == "detectors"):
        train, test = (
            pd.read_csv(str(path).replace("train.", part)) for part in ("train.", "test.")
        )
        name = path.parent.name
        if len(train) >= LEAST_NORMAL and name in (given.names or [name]):
            runs[name] = [detectors(train, test, seed) for seed in range(SEEDS)]
    found = pd.DataFrame({name: pd.DataFrame(each).mean() for name, each in runs.items()})
    print(found.assign(mean=found.mean(axis=1)).round(4).to_string())


if __name__ == "__main__":
    main()
