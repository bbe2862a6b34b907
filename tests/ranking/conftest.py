"""Stores of made-up runs, whose right answers are known by construction."""

import hashlib

import numpy as np
import pytest

from aezoo.metrics import Score
from aezoo.records import Curve, Measurement, Record, Store

_TASKS = {
    "accuracy": ("classify", True),
    "reconstruction_mse": ("reconstruct", False),
    "knn_accuracy": ("embed", True),
    "trustworthiness": ("embed", True),
    "rate": ("code", False),
}


class Runs:
    def __init__(self, root):
        self.store = Store(root)
        self.clock = 0

    def add(self, combination, rows=None, *, seconds=1.0, arrays=None, extra=None, **fields):
        """Store a run whose metrics are the means of `rows`, plus the measurements in `extra`."""
        rows = {name: np.asarray(values, np.float32) for name, values in (rows or {}).items()}
        metrics = {
            name: Measurement(
                value=values.mean(dtype=float),
                task=_TASKS[name][0],
                higher_is_better=_TASKS[name][1],
            )
            for name, values in rows.items()
        }
        tasks = list(dict.fromkeys(one.task for one in metrics.values()))
        if metrics:
            metrics["fit_seconds"] = Measurement(value=seconds, higher_is_better=False)
            metrics["parameters"] = Measurement(value=12_345, higher_is_better=False)
        self.clock += 1
        dataset = fields.get("dataset", "toy")
        fields = {
            "combination": combination,
            "dataset": dataset,
            "data_hash": hashlib.sha256(dataset.encode()).hexdigest(),
            "seed": 0,
            "train_size": 1000,
            "test_size": max(map(len, rows.values()), default=0),
            "requested_at": self.clock,
            "tasks": tasks,
            "ranked_by": {t: [m for m in _TASKS if _TASKS[m][0] == t] for t, _ in _TASKS.values()}
            | {"code": []},
            "metrics": metrics | (extra or {}),
        } | fields
        decisive = ("combination", "variant", "data_hash", "test_noise", "train_limit", "unknown")
        decisive += ("folds", "label_limit")
        fields.setdefault("configuration", repr([fields.get(name) for name in decisive]))
        record = Record(id=f"run{self.clock:04}", **fields)
        samples = dict(arrays or {})
        for name, values in rows.items():
            samples |= Score.mean(values).arrays(name)
        return self.store.add(record, samples)

    def classifier(self, combination, wrong, *, n=200, classes="abcd", rows=None, **fields):
        """Store a classifier that takes each of the test rows in `wrong` for the next class."""
        labels = np.arange(n) % len(classes)
        predictions = (labels + np.isin(np.arange(n), list(wrong))) % len(classes)
        arrays = {"labels": labels, "predictions": predictions} | fields.pop("arrays", {})
        rows = {"accuracy": labels == predictions} | (rows or {})
        return self.add(
            combination, rows, arrays=arrays, classes=list(classes), uses_labels=True, **fields
        )

    def coder(self, combination, rate, error, *, rows=None, changes=None, **fields):
        """Store a variant with about this rate, if any, and this error, in each of 100 rows."""
        spread, changes = np.tile([0.9, 1.1], 50), changes or {}
        rows = {"reconstruction_mse": error * spread} | (rows or {})
        rows |= {} if rate is None else {"rate": rate * spread}
        variant = " ".join(f"{key}={value}" for key, value in changes.items())
        return self.add(combination, rows, variant=variant, changes=changes, **fields)

    def cross_validated(self, combination, wrong, *, n=200, folds=4, seed=0, only=None, **fields):
        """Store a run for each fold, or for `only` some. `wrong` are rows of the whole data."""
        groups, names = fields.pop("groups", None), np.array(list("abcd"))
        units = np.arange(n) if groups is None else groups
        fold_of = (np.random.default_rng(seed).permutation(units.max() + 1) % folds)[units]
        for fold in range(folds) if only is None else only:
            rows = np.flatnonzero(fold_of == fold)
            right = ~np.isin(rows, list(wrong))
            # Each fold numbers the classes in its own way.
            arrays = {"labels": (rows - fold) % 4, "predictions": (rows + ~right - fold) % 4}
            arrays |= {"test_rows": rows} | ({} if groups is None else {"groups": groups[rows]})
            own = {"folds": folds, "fold": fold, "seed": seed, "train_size": n - len(rows)}
            own |= {"classes": np.roll(names, -fold).tolist(), "uses_labels": True}
            self.add(combination, {"accuracy": right}, arrays=arrays, **own | fields)

    def all_rounder(self, combination, shape, *, classes="abcd", n=120, wrong=range(9), **fields):
        """Store a run with every array that figures are made from. No classes, no labels."""
        rng, c = np.random.default_rng(0), len(classes)
        clean = rng.random((8, *shape), np.float32)
        arrays = {
            "positions": rng.random((n, 2)),
            "example_rows": np.arange(8),
            "example_clean": clean,
            "example_input": clean + fields.get("test_noise", 0),
            "example_reconstructed": clean / 2,
        }
        fields = {
            "rows": {"reconstruction_mse": rng.random(n), "trustworthiness": rng.random(n)},
            "arrays": arrays,
            "sample_kind": "pictures" if len(shape) == 3 else "table",
            "curves": [Curve(name=f"bank/{name}", loss=[9, 2, 1]) for name in classes]
            + [Curve(name="fine-tune", loss=[1], validation_loss=[2])],
        } | fields
        if not classes:
            return self.add(combination, **fields)
        arrays["class_residuals"] = rng.random((n, c))
        arrays["example_by_class"] = rng.random((2, c, *shape), np.float32)
        arrays["mistake_rows"] = np.array(wrong[:8], int)
        arrays["mistake_input"] = clean[: len(wrong)]
        return self.classifier(combination, wrong, n=n, classes=classes, **fields)


@pytest.fixture
def runs(tmp_path):
    return Runs(tmp_path / "store")


@pytest.fixture(scope="module")
def module_runs(tmp_path_factory):
    return Runs(tmp_path_factory.mktemp("store"))
