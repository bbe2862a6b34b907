"""The tables of bench_commands.py, as CSV files. No model was tuned on the made-up ones."""

from pathlib import Path

import numpy as np
import pandas as pd

_FACTORS, _COLUMNS, _CLASSES, _TEST_ROWS = 8, 20, 5, 2000


def mixed(rows: int, seed: int) -> pd.DataFrame:
    """Curved and skewed functions of a few hidden factors, with two columns of categories."""
    world, rng = np.random.default_rng(0), np.random.default_rng(seed)
    hidden = np.tanh(rng.normal(size=(rows, _FACTORS)) @ world.normal(size=(_FACTORS, 32)) / 2)
    x = hidden @ world.normal(size=(32, _COLUMNS)) / 4 + rng.normal(size=(rows, _COLUMNS)) / 10
    x[:, :5] = np.exp(x[:, :5])
    logits = hidden**2 @ world.normal(size=(32, _CLASSES)) * 2
    logits += rng.gumbel(size=logits.shape) - logits.mean(axis=0)
    frame = pd.DataFrame(x.round(4)).add_prefix("x")
    for name, count in (("x18", 4), ("x19", 12)):
        frame[name] = pd.cut(frame[name].clip(-1, 1), count, labels=list("abcdefghijkl"[:count]))
    return frame.assign(label=np.array(list("ABCDE"))[logits.argmax(axis=1)])


def with_anomalies(frame: pd.DataFrame, share: float) -> pd.DataFrame:
    """An anomaly has three cells of other rows, so each of its cells is usual by itself."""
    frame, rng = frame.assign(label="normal"), np.random.default_rng(0)
    odd = rng.random(len(frame)) < share
    for name in ("x3", "x7", "x11"):
        frame.loc[odd, name] = rng.choice(frame[name], odd.sum())
    frame.loc[odd, "label"] = "anomaly"
    return frame


def write_mixed(folder: Path, rows: int) -> None:
    train, new = mixed(rows, seed=1), mixed(rows, seed=2)
    numbers = new.select_dtypes("number")
    gaps = numbers.mask(np.random.default_rng(0).random(numbers.shape) < 0.05)
    _write(
        folder,
        {
            "classes/train": train,
            "classes/test": new[:_TEST_ROWS],
            "new": new,
            "known": train[train["label"] != "E"],
            "added": train[train["label"] == "E"],
            "gaps": new.assign(**gaps).drop(columns="label"),
            "normal/train": train.assign(label="normal"),
            "normal/test": with_anomalies(new[:_TEST_ROWS], 0.2),
            "odd": with_anomalies(new, 0.02),
        },
    )


def write_adult(folder: Path, data: Path) -> None:
    parts = (f"tables/adult/{part}.csv" for part in ("train", "test"))
    train, test = (pd.read_csv(data / part, skipinitialspace=True) for part in parts)
    names = {"label": {"<=50K": "normal", ">50K": "anomaly"}}
    normal = train[train["label"] == "<=50K"].replace(names)
    tables = {"classes/train": train, "classes/test": test}
    _write(folder, tables | {"normal/train": normal, "normal/test": test.replace(names)})


def write_wide(folder: Path) -> None:
    """Of 50,000 columns, the first 50 tell two classes apart."""
    (folder / "classes").mkdir(parents=True)
    rng, header = np.random.default_rng(0), ",".join(f"gene{i}" for i in range(50_000)) + ",label"
    for part, rows in (("train", 100), ("test", 40)):
        y = np.arange(rows) % 2
        x = rng.normal(size=(rows, 50_000)) + y[:, None] * (np.arange(50_000) < 50)
        path = folder / f"classes/{part}.csv"
        np.savetxt(path, np.c_[x, y], "%.4g", ",", header=header, comments="")


def _write(folder: Path, tables: dict[str, pd.DataFrame]) -> None:
    for name, table in tables.items():
        (path := folder / f"{name}.csv").parent.mkdir(parents=True, exist_ok=True)
        table.to_csv(path, index=False)
