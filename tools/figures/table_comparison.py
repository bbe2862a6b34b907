"""Measure the default table model beside CatBoost and LightGBM, and test what it says of itself.

    pip install catboost lightgbm
    python tools/figures/table_comparison.py DATA [--only aezoo peers honesty impute explain]

DATA holds penguins/ and tables/, with a train.csv and a test.csv for each table. The peers get
their default settings, the columns that aezoo keeps, and its verdict on which are categories.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.impute import KNNImputer
from sklearn.metrics import roc_auc_score

import aezoo
from aezoo.data import learn_preparation, read_dataset

TABLES = ("adult", "bank", "german-credit", "heart", "telco", "titanic", "wine-quality")

Rows = Iterator[tuple[str, str]]


def area(labels: np.ndarray, classes: Any, probabilities: np.ndarray) -> float:
    """ROC AUC; with more than two classes, the mean of each against the rest."""
    present = [i for i, name in enumerate(classes) if name in labels]
    return float(
        np.mean([roc_auc_score(labels == classes[i], probabilities[:, i]) for i in present])
    )


def areas(measure: Callable[[Path, int], float], data: Path, seeds: range) -> str:
    means = [np.mean([measure(data / "tables" / name, seed) for seed in seeds]) for name in TABLES]
    return " | ".join(f"{value:.3f}" for value in means) + f" | {np.mean(means):.4f}"


def ours(data: Path, seeds: range) -> Rows:
    def measure(folder: Path, seed: int) -> float:
        model, test = aezoo.fit(folder, seed=seed), read_dataset(folder).test
        return area(test.labels, model.classes, model.predict_proba(folder))

    yield f"ROC AUC on {', '.join(TABLES)}; mean", ""
    yield "`residual-mixture`", areas(measure, data, seeds)


def frames(folder: Path) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
    """The training and the test part, with NaN for an empty number and "" for an empty category."""
    dataset = read_dataset(folder)
    preparation = learn_preparation(dataset.train)
    for part in dataset.train, dataset.test:
        texts, numbers = preparation.cells(part)
        frame = pd.DataFrame(numbers)
        for i, column in enumerate(preparation.columns):
            if column.kind == "category":
                known = np.where(np.isin(texts[:, i], column.categories), texts[:, i], "")
                frame[i] = pd.Categorical(known, ["", *column.categories])
        yield frame.add_prefix("x"), part.labels


def peers(data: Path, seeds: range) -> Rows:
    from catboost import CatBoostClassifier
    from lightgbm import LGBMClassifier

    def catboost(x: pd.DataFrame, seed: int) -> Any:
        categories = list(x.select_dtypes("category"))
        quiet = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
        return CatBoostClassifier(cat_features=categories, random_seed=seed, **quiet)

    makers = {
        "LightGBM": lambda x, seed: LGBMClassifier(random_state=seed, verbose=-1, n_jobs=1),
        "CatBoost": catboost,
    }
    for name, make in makers.items():

        def measure(folder: Path, seed: int, make: Any = make) -> float:
            (x, y), (test, labels) = frames(folder)
            model = make(x, seed).fit(x, y)
            return area(labels, list(model.classes_), model.predict_proba(test))

        yield name, areas(measure, data, seeds)


def reported_accuracy(model: aezoo.Model) -> float:
    held, counts = model.fitted.held_out, np.array(model.fitted.class_counts)
    return np.average(held.scores.argmax(axis=1) == held.labels, weights=held.weights(counts))


def honesty(data: Path, seeds: range) -> Rows:
    found = []
    for table in range(12):
        rng = np.random.default_rng(1000 + table)
        x, y, new = (
            rng.normal(size=(100, 200)),
            rng.integers(0, 2, 100),
            rng.normal(size=(500, 200)),
        )
        models = (aezoo.fit((x, y), seed=seed) for seed in seeds)
        found += [(reported_accuracy(m), m.predict_proba(new).max(axis=1).mean()) for m in models]
    yield "Noise: reported accuracy; top probability", "{:.3f}; {:.3f}".format(*np.mean(found, 0))

    mice, found = data / "tables" / "mice", []
    for model in (aezoo.fit(mice, seed=seed) for seed in seeds):
        answers = model.predict(mice, false_reject_rate=0.05)
        right = answers.prediction == pd.read_csv(mice / "test.csv").label
        found.append((reported_accuracy(model), right.mean(), answers.rejected.mean()))
    figures = "{:.3f}; {:.3f}; {:.1%}".format(*np.mean(found, 0))
    yield "mice: reported accuracy; on new mice; rejected at 5%", figures

    test, found = pd.read_csv(data / "penguins" / "test.csv"), []
    for model in (aezoo.fit(data / "penguins", seed=seed) for seed in seeds):
        tables = test, test.assign(island=None), test.assign(island="Atlantis")
        found.append([np.sum(model.predict(each).prediction == test.label) for each in tables])
    figures = "{:.1f}; {:.1f}; {:.1f}".format(*np.mean(found, 0))
    yield f"penguins right of {len(test)}: as they are; `island` blank; unseen", figures


def impute(data: Path, seeds: range) -> Rows:
    folder, found = data / "tables" / "wine-quality", []
    train, test = (
        pd.read_csv(folder / f"{p}.csv").drop(columns="label") for p in ("train", "test")
    )
    for seed in seeds:
        blank = np.random.default_rng(seed).random(test.shape) < 0.1
        ours = aezoo.fit(folder, seed=seed).impute(test.mask(blank)) / train.std()
        theirs = KNNImputer().fit(train / train.std()).transform(test.mask(blank) / train.std())
        errors = (np.asarray(each - test / train.std())[blank] for each in (ours, theirs))
        found.append([np.sqrt(np.mean(each**2)) for each in errors])
    yield (
        "`impute`; KNNImputer, in standard deviations",
        "{:.3f}; {:.3f}".format(*np.mean(found, 0)),
    )


def explain(data: Path, seeds: range) -> Rows:
    folder, found = data / "tables" / "titanic", []
    test = pd.read_csv(folder / "test.csv")
    flipped = test.assign(Sex=test.Sex.map({"male": "female", "female": "male"}))
    for model in (aezoo.fit(folder, seed=seed) for seed in seeds):
        decided = test[model.predict(test).prediction != model.predict(flipped).prediction]
        records = model.explain(decided, range(1, len(decided) + 1)).records()
        found.append(np.mean(["Sex" in list(each["contributions"])[:3] for each in records]))
    yield (
        "titanic: Sex in the top three, where flipping it changes the class",
        f"{np.mean(found):.1%}",
    )


PARTS = {"aezoo": ours, "peers": peers, "honesty": honesty, "impute": impute, "explain": explain}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    for name in options.only or PARTS:
        for row in PARTS[name](options.data, range(options.repeats)):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
