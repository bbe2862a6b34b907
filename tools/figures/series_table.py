"""Measure the detectors of time series, for docs/benchmarks.md.

    python tools/figures/series_table.py DATA [--only series stationary ...] [--combination NAME]

DATA holds series/ and series-more/, each with a folder for each recording: train.csv.gz, and
test.csv.gz with a `label`. Both have a column `time`. A folder's name starts with u if it has one
column of values, and with m if it has several.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.ndimage import maximum_filter1d
from scipy.signal import lfilter

import aezoo
from aezoo.metrics.series import tolerance, vus_pr

RATE, NEAR = 0.01, 256
LEAST_GOOD_ROWS = 100
MODES = {"usual": False, "live": True}


def recorded(folder: Path, combination: str) -> dict[str, float]:
    """VUS-PR, and the share that is rejected of the good rows far from any anomaly."""
    model = aezoo.fit(folder / "train.csv.gz", combination, time_column="time")
    test = pd.read_csv(folder / "test.csv.gz")
    anomalous = (test.pop("label") == "anomaly").to_numpy()
    far = ~maximum_filter1d(anomalous, 2 * NEAR + 1)
    width, found = tolerance(test.drop(columns="time").iloc[:, 0]), {}
    for mode, live in MODES.items():
        rows = model.predict(test, false_reject_rate=RATE, live=live)
        if anomalous.any():
            found[f"vus_pr, {mode}"] = vus_pr(anomalous, rows["anomaly_score"], width).value
        if far.sum() >= LEAST_GOOD_ROWS:
            found[f"rejected, {mode}"] = rows["rejected"][far].mean()
    return found


def recordings(data: Path, combination: str) -> pd.DataFrame:
    """A row for each, then the mean VUS-PR and the median rejection for each first letter."""
    folders = sorted(path.parent for path in data.glob("*/test.csv.gz"))
    table = pd.DataFrame({each.name: recorded(each, combination) for each in folders}).T
    how = {name: "mean" if name.startswith("vus_pr") else "median" for name in table}
    summary = table.groupby(lambda name: f"all {name[0]}").agg(how)
    return pd.concat([table, summary, table.agg(how).to_frame("all").T])


def wander(rng: np.random.Generator, shape: tuple[int, int], correlation: float) -> np.ndarray:
    """First-order autoregressions with a variance of 1."""
    gain = np.sqrt(1 - correlation**2)
    return lfilter([gain], [1, -correlation], rng.normal(size=shape), axis=0)


def cycles(rows: int, periods: np.ndarray) -> np.ndarray:
    return np.sin(2 * np.pi * np.arange(rows)[:, None] / periods)


def stationary_series(rows: int, rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray]]:
    """With so many `rows` to fit, and 5,000 more.

    Two cycles are in step if they part by less than one turn in the rows that are fitted.
    """
    for shape in (rows + 5000, 1), (rows + 5000, 4):
        yield "noise", wander(rng, shape, 0)
        yield "wandering", wander(rng, shape, 0.95)
        periods = rng.uniform(20, 200, shape[1])
        name = "periodic" + ", two in step" * any(np.diff(np.sort(rows / periods)) < 1)
        yield name, cycles(shape[0], periods) + 0.1 * wander(rng, shape, 0.5)


def stationary(combination: str, repeats: int) -> pd.DataFrame:
    """The mean share that is rejected of 5,000 later rows."""
    found = []
    for rows in 500, 5000:
        for seed in range(repeats):
            for name, values in stationary_series(rows, np.random.default_rng([rows, seed])):
                model = aezoo.fit(values[:rows], combination, kind="series")
                shares = {
                    mode: model.predict(values[rows:], false_reject_rate=RATE, live=live)[
                        "rejected"
                    ].mean()
                    for mode, live in MODES.items()
                }
                found.append({"series": name, "training rows": rows} | shares)
    return pd.DataFrame(found).groupby(["training rows", "series"]).agg(["mean", "size"])


def with_faults(sensor: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """The 60 values of a `sensor` with a variance of 1, as each kind of fault leaves them."""
    return {
        "spike": sensor + 4 * (np.arange(60) == 0),
        "offset": sensor + 1.5,
        "stuck": np.full(60, sensor[0]),
        "noisy": sensor + 0.5 * rng.normal(size=60),
        "reversed": -sensor,
    }


def blame(combination: str, repeats: int) -> pd.DataFrame:
    """Of each fault in each of ten sensors that mix four sources, what its worst alarm says."""
    found, start = [], 400
    for rng in map(np.random.default_rng, range(repeats)):
        sources = np.hstack([cycles(4000, rng.uniform(20, 200, 2)), wander(rng, (4000, 2), 0.95)])
        values = sources @ rng.normal(size=(4, 10))
        log = pd.DataFrame(values / values.std(axis=0) + rng.normal(0, 0.1, values.shape))
        log = log.add_prefix("sensor")
        model = aezoo.fit(log[:3000], combination, kind="series")
        for name, column in log[3000:].items():
            for fault, readings in with_faults(column.to_numpy()[start:][:60], rng).items():
                new = log[3000:].reset_index(drop=True)
                new.loc[start : start + 59, name] = readings
                last = start + (0 if fault == "spike" else 59)
                alarms = model.predict(new, episodes=True)
                # Alarms count rows from 1.
                alarms[["start", "end"]] -= 1
                row = {"fault": fault, "named first": False}
                for worst in alarms.nlargest(1, "peak_score").itertuples():
                    row["named first"] = worst.columns.split(";")[0] == name
                    row["start is off by"] = abs(worst.start - start)
                    row["end is off by"] = abs(worst.end - last)
                found.append(row)
    return pd.DataFrame(found).groupby("fault").mean()


def main() -> None:
    parts = ["series", "series-more", "stationary", "blame"]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--combination", default="anomaly-series")
    parser.add_argument("--repeats", type=int, default=4, help="of each made-up series")
    options = parser.parse_args()
    for part in options.only:
        if made_up := {"stationary": stationary, "blame": blame}.get(part):
            table = made_up(options.combination, options.repeats)
        else:
            table = recordings(options.data / part, options.combination)
        print(f"{part}\n{table.round(4).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
