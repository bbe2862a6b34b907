"""What ten confirmed faults do for the default detector of tables, beside extra trees.

    python tools/figures/confirmed_table.py DATA [--only NAME ...] [--seeds 3] [--store DIR]

DATA holds anomaly/ and anomaly-more/, whose tables with 30 anomalies or more have one kind of
fault, and letter/ and shuttle/, of whose classes problems with several kinds are made. The store
keeps the detectors from before any update.
"""

import argparse
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import roc_auc_score

import aezoo

CONFIRMED, FEWEST, RATE, MOST_FITTED, MOST_OF_A_KIND = 10, 30, 0.05, 2000, 300

Problem = tuple[str, pd.DataFrame, pd.DataFrame]
"""A name, the normal rows to fit, and the rows to test. Each has its `label`."""


def of_classes(name: str, table: pd.DataFrame, normal: list, faults: list) -> Problem:
    table = table.rename(columns=str).sample(frac=1, random_state=0)
    good = table[table["label"].isin(normal)].assign(label="normal")[: 2 * MOST_FITTED]
    bad = table[table["label"].isin(faults)].groupby("label").head(MOST_OF_A_KIND)
    return name, good[::2], pd.concat([good[1::2], bad.astype({"label": str})], ignore_index=True)


def problems(data: Path) -> Iterator[Problem]:
    for path in sorted(data.glob("anomaly*/*/test.csv*")):
        test, train = pd.read_csv(path), pd.read_csv(str(path).replace("test.csv", "train.csv"))
        if np.sum(test["label"] != "normal") >= FEWEST:
            yield f"{path.parents[1].name}/{path.parent.name}", train, test
    letter, shuttle = (pd.read_csv(data / name / "train.csv") for name in ("letter", "shuttle"))
    digits = load_digits(as_frame=True).frame.rename(columns={"target": "label"})
    yield of_classes("kinds/letter", letter, [*"IJKLMNOP"], [*"STU"])
    yield of_classes("kinds/shuttle", shuttle, ["Rad.Flow"], ["High", "Bypass", "Fpv.Open"])
    yield of_classes("kinds/digits", digits, [0, 2, 4, 6, 7, 8, 9], [1, 3, 5])


def area(scores: np.ndarray, good: np.ndarray, bad: np.ndarray) -> float:
    return roc_auc_score(bad[good | bad], np.asarray(scores)[good | bad]) if bad.any() else np.nan


def trees(train: pd.DataFrame, test: pd.DataFrame, seed: int) -> np.ndarray:
    forest = ExtraTreesClassifier(300, random_state=seed)
    forest.fit(train.drop(columns="label"), train["label"] != "normal")
    return forest.predict_proba(test.drop(columns="label"))[:, 1]


def measured(model: aezoo.Model, problem: Problem, kind: str, seed: int) -> dict[str, float]:
    """After an update with the first rows of `kind`, on the other rows."""
    _, train, test = problem
    confirmed = test[test["label"] == kind][:CONFIRMED]
    test = test.drop(confirmed.index)
    good, own = (test["label"].to_numpy() == label for label in ("normal", kind))
    other = ~good & ~own
    before, after = (
        each.predict(test, false_reject_rate=RATE) for each in (model, model.update(confirmed))
    )
    scores = {"before": before["anomaly_score"], "after": after["anomaly_score"]}
    rejected, names = after["rejected"], after["prediction"]
    return {
        **{f"AUROC {when}": area(each, good, own) for when, each in scores.items()},
        "extra trees": area(trees(pd.concat([train, confirmed]), test, seed), good, own),
        "caught before": before["rejected"][own].mean(),
        "caught after": rejected[own].mean(),
        "of those, named": np.mean(names[own & rejected] == kind),
        "good rejected before": before["rejected"][good].mean(),
        "good rejected after": rejected[good].mean(),
        **{f"other kinds {when}": area(each, good, other) for when, each in scores.items()},
        "unknown, of those caught": (names[other & rejected] == "unknown").mean(),
    }


def detector(problem: Problem, seed: int, store: Path) -> aezoo.Model:
    if not (path := store / f"{problem[0]}-{seed}.aezoo").exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        aezoo.fit(problem[1], seed=seed).save(path)
    return aezoo.load(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", default=[""], help="beginnings of problems' names")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--store", type=Path, default=Path("confirmed-runs"))
    options = parser.parse_args()
    aezoo.log.setLevel(logging.ERROR)
    found = [
        {"problem": problem[0], **measured(model, problem, kind, seed)}
        for problem in problems(options.data)
        if problem[0].startswith(tuple(options.only))
        for seed in range(options.seeds)
        for model in [detector(problem, seed, options.store)]
        for kind in sorted(set(problem[2]["label"]) - {"normal"})
    ]
    table = pd.DataFrame(found).groupby("problem").mean()
    print(table.round(4).to_csv())
    print(table.groupby(lambda name: name.partition("/")[0]).mean().round(4).T)


if __name__ == "__main__":
    main()
