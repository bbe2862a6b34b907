"""How time and memory grow with rows and classes. Each line is a whole process.

python tools/benchmarks/bench_growth.py DATA [--only pictures unequal table]
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from timing import AEZOO, print_heading, print_row, timed

from aezoo.data import read_dataset

Commands = Iterator[tuple[str, list[object]]]

BANK = ("run", "residual-ae", "--set", "class-autoencoder.epochs=5", "--store")


def pictures(data: Path, folder: Path, copies: int, classes: int) -> Path:
    """MNIST's training digits over again; further classes are the digits moved sideways.

    Each copy has a corner pixel of its own, since a model may keep equal pictures only once.
    """
    train = read_dataset(data / "mnist").train
    x, y = train.values, train.labels.astype(int)
    group = np.arange(len(y)) % (classes // 10)
    moved = np.stack([np.roll(picture, 2 * g, axis=1) for picture, g in zip(x, group, strict=True)])
    folder.mkdir()
    labels = y + 10 * group
    every = np.tile(moved, (copies, 1, 1))
    every[:, 0, 0] = np.repeat(np.arange(copies), len(moved))
    np.savez(folder / "train.npz", x=every, y=np.tile(labels, copies))
    np.savez(folder / "test.npz", x=moved[:1000], y=labels[:1000])
    return folder


def more_pictures(data: Path, scratch: Path) -> Commands:
    for copies, classes in ((1, 10), (10, 10), (1, 100)):
        folder = pictures(data, scratch / f"{copies}-{classes}", copies, classes)
        size = f"{60_000 * copies:,} pictures, {classes} classes"
        yield f"`residual-ae`, 5 epochs, {size}", [*BANK, folder / "runs", "--data", folder]
        yield f"`fit` with the default, {size}", ["fit", folder, "-o", folder / "model.aezoo"]


def unequal(data: Path, scratch: Path) -> Commands:
    """Shuttle's rows in its own classes, and then dealt out evenly."""
    frame = pd.read_csv(data / "shuttle/train.csv")
    even = frame.assign(label=np.arange(len(frame)) % frame["label"].nunique())
    for name, rows in (("its own", frame), ("equal", even)):
        rows.to_csv(path := scratch / f"{name}.csv", index=False)
        fit = ["run", "residual-ae", "--data", path, "--store", scratch / name]
        yield f"`residual-ae` on shuttle's rows, in {name} classes", fit


def _table(count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    centres, y = rng.normal(size=(20, 50)) / 2, rng.integers(0, 20, count)
    values = (centres[y] + rng.normal(size=(count, 50))).astype(np.float32)
    return pd.DataFrame(values).add_prefix("c").assign(label=y % 5)


def table(data: Path, scratch: Path) -> Commands:
    for count in (100_000, 1_000_000):
        path, model = scratch / f"{count}.parquet", scratch / f"{count}.aezoo"
        _table(count).to_parquet(path, row_group_size=50_000)
        yield f"`fit`, {count:,} rows by 50 columns", ["fit", path, "-o", model]
        first = scratch / "100000.aezoo"
        yield f"`predict`, {count:,} such rows", ["predict", first, path, "-o", scratch / "out.csv"]


def main() -> None:
    parts = {"pictures": more_pictures, "unequal": unequal, "table": table}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts)
    options = parser.parse_args()
    print_heading("Work", "Seconds", "Peak MB")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.only or parts:
            for title, arguments in parts[name](options.data, Path(scratch)):
                timing = timed(*AEZOO, *arguments)
                print_row(title, f"{timing.seconds:.1f}", f"{timing.megabytes:,.0f}")


if __name__ == "__main__":
    main()
