"""Measure the residual classifier's table of docs/benchmarks.md.

    python tools/figures/residual_table.py DATA [--only tables rejection ...] [--store DIR]

DATA holds mnist/, fashion-mnist/, letter/, shuttle/, sonar/, glass/, penguins/ and usps/. Runs
are kept in the store, so an interrupted measurement goes on where it stopped.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import aezoo
from aezoo.data import Dataset, read_dataset

TABLES = ("letter", "shuttle", "sonar", "glass", "penguins", "usps")
PICTURES = ("mnist", "fashion-mnist")

Rows = Iterator[tuple[str, str]]


@dataclass(frozen=True)
class Bench:
    data: Path
    store: Path
    repeats: int

    def run(self, combination: str, name: Any, **options: Any) -> pd.Series:
        data = self.data / name if isinstance(name, str) else name
        options = {"repeats": self.repeats} | options
        return aezoo.run(combination, data=data, store=self.store, **options).iloc[0]

    def row(self, combination: str, name: str, **options: Any) -> tuple[str, str]:
        found = self.run(combination, name, **options)
        size = f", {options['train_size']:,} rows" if options else ""
        text = f"{found.accuracy:.4f}, in {found.fit_seconds:.0f} s"
        if name in PICTURES and not options and "one_class_auroc" in found:
            text += f"; one-class AUROC {found.one_class_auroc:.4f}"
        return f"`{combination}`, {name}{size}", text


def tables(bench: Bench) -> Rows:
    for combination in ("residual-mixture", "svm", "boosting", "residual-local"):
        yield from (bench.row(combination, name) for name in TABLES)
        mean = np.mean([bench.run(combination, name).accuracy for name in TABLES])
        yield f"`{combination}`, mean of the six", f"{mean:.4f}"


def noise_columns(bench: Bench) -> Rows:
    rng = np.random.default_rng(0)

    def part(name: str) -> Any:
        table = pd.read_csv(bench.data / "penguins" / f"{name}.csv")
        noise = pd.DataFrame(rng.normal(size=(len(table), 50))).add_prefix("noise")
        return read_dataset(table.join(noise)).train

    found = bench.run("residual-mixture", Dataset("noisy-penguins", part("train"), part("test")))
    yield "`residual-mixture`, penguins with 50 columns of noise", f"{found.accuracy:.4f}"


def gradients(bench: Bench) -> Rows:
    yield from (bench.row("residual-gradients", name) for name in PICTURES)
    yield from (bench.row("residual-gradients", "mnist", train_size=n) for n in (300, 1000))


def neural(bench: Bench) -> Rows:
    yield from (bench.row(name, "mnist") for name in ("residual-ae-tuned", "residual-ae"))


def conv(bench: Bench) -> Rows:
    yield from (bench.row("residual-conv", name) for name in PICTURES)


def open_set(bench: Bench) -> Rows:
    sets = [[2, 4, 5, 7], [0, 1, 6, 7], [5, 6, 8, 9], [0, 3, 5, 7], [1, 5, 7, 8]]  # drawn at random
    areas = [bench.run("residual-conv", "mnist", unknown=s, repeats=1).open_set_auroc for s in sets]
    yield f"`residual-conv`, open-set AUROC without {sets}", f"{np.mean(areas):.4f}"


def rejection(bench: Bench) -> Rows:
    rates = {}
    for name in (*TABLES, *PICTURES):
        shares = []
        for seed in range(bench.repeats):
            model = aezoo.fit(bench.data / name, seed=seed)
            shares.append(model.predict(bench.data / name, false_reject_rate=0.05).rejected.mean())
        rates[name] = np.mean(shares)
        yield f"False rejections at 0.05, {name}", f"{rates[name]:.1%}"
    yield "False rejections at 0.05, mean", f"{np.mean(list(rates.values())):.1%}"


def growth(bench: Bench) -> Rows:
    mnist, accuracies, rates = read_dataset(bench.data / "mnist"), [], []
    assert mnist.test is not None
    pairs = [
        Dataset("pair", mnist.train.take(np.isin(mnist.train.labels, [str(d), str(d + 1)])))
        for d in range(0, 10, 2)
    ]
    for seed in range(bench.repeats):
        model = aezoo.fit(pairs[0], "residual-gradients", seed=seed)
        for pair in pairs[1:]:
            model = model.add_class(pair)
        predicted = model.predict(mnist, false_reject_rate=0.05)
        accuracies.append(np.mean(predicted.prediction.astype(str) == mnist.test.labels))
        rates.append(predicted.rejected.mean())
    text = f"{np.mean(accuracies):.4f}; {np.mean(rates):.1%} false rejections at 0.05"
    yield "`residual-gradients`, mnist two digits at a time", text


PARTS: dict[str, Callable[[Bench], Rows]] = {
    part.__name__.replace("_", "-"): part
    for part in (tables, noise_columns, gradients, neural, conv, open_set, rejection, growth)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS)
    parser.add_argument("--store", type=Path, default=Path("aezoo-runs"))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print("| What | Measured |\n|---|---|")
    for name in options.only or PARTS:
        for row in PARTS[name](Bench(options.data, options.store, options.repeats)):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
