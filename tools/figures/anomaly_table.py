"""Measure the anomaly detectors' tables of docs/benchmarks.md.

    python tools/figures/anomaly_table.py DATA [--only auroc outliers speed ...] [--seeds 3]

DATA holds a folder for each table, with normal rows in train.csv, and in test.csv rows whose label
is "normal" or not. PyOD's detectors are measured too where it is installed. They get standardised
columns and their default settings.
"""

import argparse
import importlib.util
import pkgutil
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

OURS = ("anomaly", "anomaly-local", "deep-svdd", "anomaly-neighbours", "lof", "isolation-forest")
PYOD = {
    "PyOD KNN": "knn.KNN",
    "PyOD LOF": "lof.LOF",
    "PyOD IForest": "iforest.IForest",
    "PyOD ECOD": "ecod.ECOD",
    "PyOD PCA": "pca.PCA",
    "PyOD AutoEncoder": "auto_encoder.AutoEncoder",
}
UNSEEDED = ("anomaly-neighbours", "lof", "PyOD KNN", "PyOD LOF", "PyOD ECOD", "PyOD PCA")
RATE, MIXED_IN, PLANTED, MOVED_ROWS = 0.05, 0.03, 0.02, 10
LARGE, PATIENCE = (100_000, 50), 600


@dataclass(frozen=True, eq=False)
class Table:
    folder: Path
    train: pd.DataFrame
    good: pd.DataFrame
    bad: pd.DataFrame

    @classmethod
    def read(cls, folder: Path) -> "Table":
        train, test = (pd.read_csv(folder / f"{part}.csv") for part in ("train", "test"))
        normal = test.pop("label") == "normal"
        return cls(folder, train.drop(columns="label"), test[normal], test[~normal])


def area(good: np.ndarray, bad: np.ndarray) -> float:
    from sklearn.metrics import roc_auc_score

    return float(roc_auc_score([0] * len(good) + [1] * len(bad), np.append(good, bad)))


def fitted(name: str, rows: Any, seed: int) -> Any:
    """One of our models, or one of PyOD's behind a scaler."""
    if name not in PYOD:
        import aezoo

        return aezoo.fit(rows, name, seed=seed)
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    detector = pkgutil.resolve_name(f"pyod.models.{PYOD[name]}")
    usual = {"random_state": seed, "verbose": 0}
    given = {key: usual[key] for key in usual.keys() & detector().get_params().keys()}
    return make_pipeline(StandardScaler(), detector(**given)).fit(rows)


def scores(model: Any, rows: Any) -> np.ndarray:
    ours = hasattr(model, "anomaly_scores")
    return model.anomaly_scores(rows) if ours else model.decision_function(rows)


@cache
def model_of(name: str, table: Table, seed: int) -> Any:
    return fitted(name, table.train, seed)


def auroc(name: str, table: Table, seed: int) -> float:
    """AUROC, fitted on normal rows"""
    if name in PYOD:
        model = fitted(name, table.train, seed)
        return area(scores(model, table.good), scores(model, table.bad))
    import aezoo

    # Not `fit`, which keeps rows back from a detector that it cannot calibrate by cross-fitting.
    with TemporaryDirectory() as store:
        return aezoo.run(name, data=table.folder, seed=seed, store=store)["anomaly_auroc"].item()


def outliers(name: str, table: Table, seed: int) -> float:
    """AUROC within one file: all normal rows, with 3% anomalies mixed in"""
    import aezoo

    good = pd.concat([table.train, table.good])
    count = min(round(len(good) * MIXED_IN / (1 - MIXED_IN)), len(table.bad))
    rows = pd.concat([good, table.bad.sample(count, random_state=seed)], ignore_index=True)
    if name in PYOD:
        found = fitted(name, rows, seed)[-1].decision_scores_
    else:
        found = aezoo.outliers(rows, name, seed=seed)["anomaly_score"].to_numpy()
    return area(*np.split(found, [len(good)]))


def rejection(name: str, table: Table, seed: int) -> float:
    """The share of new normal rows that is rejected at 5%"""
    predicted = model_of(name, table, seed).predict(table.good, false_reject_rate=RATE)
    return float(predicted["rejected"].mean())


def contaminated(name: str, table: Table, seed: int) -> float:
    """The share of anomalies that is caught at 5%, with 2% of them among the training rows"""
    bad = table.bad.sample(frac=1, random_state=seed)
    count = min(round(PLANTED * len(table.train)), len(bad) * 4 // 5)
    model = fitted(name, pd.concat([table.train, bad[:count]], ignore_index=True), seed)
    return float(model.predict(bad[count:], false_reject_rate=RATE)["rejected"].mean())


def explain(name: str, table: Table, seed: int) -> float:
    """How often `explain` puts first a cell that was moved by 6 standard deviations"""
    rng, deviations = np.random.default_rng(seed), table.train.std()
    rows = table.good.sample(MOVED_ROWS, random_state=seed).astype(float).reset_index(drop=True)
    moved = rng.choice(deviations.index[deviations > 0], MOVED_ROWS)
    for row, column in enumerate(moved):
        rows.loc[row, column] += rng.choice([-6, 6]) * deviations[column]
    records = model_of(name, table, seed).explain(rows, range(1, MOVED_ROWS + 1)).records()
    return float(np.mean([next(iter(record["contributions"])) for record in records] == moved))


PARTS: dict[str, tuple[Callable[[str, Table, int], float], tuple[str, ...]]] = {
    "auroc": (auroc, (*OURS, *PYOD)),
    "outliers": (outliers, ("anomaly-robust", "anomaly-neighbours", "PyOD KNN", "PyOD IForest")),
    "rejection": (rejection, OURS[:2]),
    "contaminated": (contaminated, ("anomaly", "isolation-forest")),
    "explain": (explain, OURS[:2]),
}


def fit_and_score_large(name: str) -> None:
    """The rows are ten clusters, each near a subspace of ten dimensions."""
    rng, (count, width) = np.random.default_rng(0), LARGE
    clusters = [
        rng.normal(size=(count // 5, 10)) @ rng.normal(size=(10, width)) + rng.normal(0, 3, width)
        for _ in range(10)
    ]
    rows = rng.permutation(np.vstack(clusters)) + rng.normal(size=(2 * count, width))
    scores(fitted(name, rows[:count], 0), rows[count:])


def speed(names: list[str]) -> Iterator[str]:
    yield "| 100,000 rows of 50 columns: fit, and score as many | Whole process |\n|---|---|"
    for name in names:
        started = time.perf_counter()
        try:
            subprocess.run(
                [sys.executable, __file__, "--large", name], check=True, timeout=PATIENCE
            )
            yield f"| {name} | {time.perf_counter() - started:.1f} s |"
        except subprocess.TimeoutExpired:
            yield f"| {name} | over {PATIENCE} s |"


def measured(part: str, names: list[str], tables: list[Table], seeds: int) -> Iterator[str]:
    measure, found = PARTS[part][0], []
    yield f"{measure.__doc__}:\n\n| Table | {' | '.join(names)} |\n|{'---|' * (len(names) + 1)}"
    for table in tables:
        row = []
        for name in names:
            draws = range(1 if part == "auroc" and name in UNSEEDED else seeds)
            row.append(np.mean(list(map(partial(measure, name, table), draws))))
        found.append(row)
        yield f"| {table.folder.name} | {' | '.join(f'{value:.3f}' for value in row)} |"
    yield f"| **Mean** | {' | '.join(f'**{value:.4f}**' for value in np.mean(found, axis=0))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--only", nargs="+", choices=[*PARTS, "speed"], default=["auroc"])
    parser.add_argument("--detectors", nargs="+", help="in place of each part's own")
    parser.add_argument("--tables", nargs="+", help="folders in DATA; by default all")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--large", help=argparse.SUPPRESS)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.large:
        fit_and_score_large(options.large)
        return
    if not options.data:
        parser.error("DATA is needed")
    names = options.tables or sorted(each.parent.name for each in options.data.glob("*/train.csv"))
    tables = [Table.read(options.data / name) for name in names]
    for part in options.only:
        usual = ("anomaly", "PyOD AutoEncoder", "PyOD KNN") if part == "speed" else PARTS[part][1]
        present = [name for name in usual if name not in PYOD or importlib.util.find_spec("pyod")]
        chosen = options.detectors or present
        lines = speed(chosen) if part == "speed" else measured(part, chosen, tables, options.seeds)
        for line in lines:
            print(line, flush=True)
        print()


if __name__ == "__main__":
    main()
