"""Compare our VUS-PR and its tolerance with the TSB-AD benchmark's own code.

    python -m venv .venv-series
    .venv-series/bin/pip install -r tools/benchmarks/contenders/series-requirements.txt
    PYTHONPATH=src .venv-series/bin/python tools/release/check_vus_pr.py [DATA/series/*/]

Made-up edge cases come first. Each folder holds test.csv.gz, with the columns `time`, the values,
and `label`. Its rows are scored by how far they are from the columns' medians.
"""

import sys
import warnings
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from aezoo.metrics.series import tolerance, vus_pr

Case = tuple[str, np.ndarray, np.ndarray, np.ndarray]
"""A name, and the rows' first column, labels and scores."""

ROUNDING = 1e-9


def made_up() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    steps, noise = np.arange(700), rng.normal(size=700)
    wave, middle = np.sin(steps * 2 * np.pi / 15), abs(steps - 350) < 10
    labels = {
        "one row": steps == 300,
        "both ends": (steps < 3) | (steps > 695),
        "buffers that overlap": np.isin(steps, [100, 102, 105, 111, 125, 140, 156]),
        "all but one row": steps != 300,
    }
    for name, anomalous in labels.items():
        yield name, wave, anomalous, noise + anomalous
    scores = {"equal": 0 * noise, "tied": (noise + middle).round(), "perfect": 1.0 * middle}
    for name, each in (scores | {"reversed": -1.0 * middle, "late": np.roll(middle, 22)}).items():
        yield f"{name} scores", wave, middle, each.astype(float)
    for rows in (2, 9, 249, 251):
        yield f"{rows} rows", wave[:rows], steps[:rows] == rows // 2, noise[:rows]
    columns = {"constant": 0 * noise, "noise": noise, "ramp": steps, "walk": noise.cumsum()}
    columns |= {f"period {period}": steps % period == 0 for period in (5, 6, 303, 304)}
    for name, column in columns.items():
        yield name, column.astype(float), middle, noise + middle


def recorded(folders: list[Path]) -> Iterator[Case]:
    for folder in folders:
        table = pd.read_csv(folder / "test.csv.gz").drop(columns="time")
        anomalous, values = (table.pop("label") == "anomaly").to_numpy(), table.to_numpy(float)
        if anomalous.any():
            away = abs(values - np.median(values, axis=0)) / (values.std(axis=0) + 1e-12)
            yield folder.name, values[:, 0], anomalous, away.mean(axis=1)


def main() -> None:
    from TSB_AD.evaluation.basic_metrics import generate_curve
    from TSB_AD.utils.slidingWindows import find_length_rank

    warnings.simplefilter("ignore", RuntimeWarning)  # it divides by a constant column's variance
    print("| Case | Our tolerance | TSB-AD's | Our VUS-PR | Difference |\n|---|---|---|---|---|")
    failed = []
    for name, column, anomalous, scores in chain(made_up(), recorded([*map(Path, sys.argv[1:])])):
        own, width = tolerance(column), int(find_length_rank(column, rank=1))
        ours = vus_pr(anomalous, scores, width).value
        difference = abs(ours - generate_curve(anomalous.astype(int), scores, width)[-1])
        print(f"| {name} | {own} | {width} | {ours:.6f} | {difference:.0e} |", flush=True)
        if own != width or not difference < ROUNDING:
            failed.append(name)
    sys.exit(f"They differ on: {', '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    main()
