"""Time whole `aezoo fit` processes on tables, with an empty cache, and take their peak memory.

    python tools/bench_tables.py DATA [--rounds 3] [--against CHECKOUT]

DATA holds tables/adult. With --against, another checkout of aezoo fits adult too, in each round.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd


def write_tables(folder: Path) -> dict[str, Path]:
    rng = np.random.default_rng(0)
    shop, numbers = rng.integers(0, 300, 3000), rng.normal(size=(3000, 8))
    log_odds = rng.normal(size=300)[shop] + numbers[:, :3].sum(axis=1) + rng.logistic(size=3000)
    shops = pd.DataFrame(numbers).assign(shop=[f"s{each}" for each in shop], label=log_odds > 0)
    shops.add_prefix("c").rename(columns={"clabel": "label"}).to_csv(
        folder / "shops.csv", index=False
    )
    y = np.arange(100) % 2
    wide = rng.normal(size=(100, 50_000)) + y[:, None] * (np.arange(50_000) < 50)
    header = ",".join([*(f"gene{i}" for i in range(50_000)), "label"])
    np.savetxt(folder / "wide.csv", np.c_[wide, y], "%.4g", ",", header=header, comments="")
    return {
        "3,000 rows with 300 categories": folder / "shops.csv",
        "100 rows by 50,000 columns": folder / "wide.csv",
    }


def fit(table: Path, checkout: Path | None) -> tuple[float, float]:
    """Seconds, and peak gigabytes."""
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {"XDG_CACHE_HOME": empty, "AEZOO_CACHE_DIR": empty}
        if checkout:
            environment["PYTHONPATH"] = f"{checkout}/src{os.pathsep}{checkout}/plugins"
        command = [sys.executable, "-m", "aezoo", "fit", str(table), "-o", f"{empty}/m.aezoo"]
        started = time.perf_counter()
        process = subprocess.Popen(command, env=environment, cwd=empty, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"{' '.join(command)} failed")
        return time.perf_counter() - started, usage.ru_maxrss / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--against", type=Path)
    options = parser.parse_args()
    adult = options.data.absolute() / "tables" / "adult" / "train.csv"
    with tempfile.TemporaryDirectory() as folder:
        jobs = {name: (table, None) for name, table in write_tables(Path(folder)).items()}
        jobs["adult"] = adult, None
        if options.against:
            jobs[f"adult, by {options.against}"] = adult, options.against.absolute()
        rounds = [[fit(*job) for job in jobs.values()] for _ in range(options.rounds)]
    for name, found in zip(jobs, zip(*rounds, strict=True), strict=True):
        seconds, peaks = zip(*found, strict=True)
        spread = f"{min(seconds):.1f} to {max(seconds):.1f}"
        print(f"| {name} | {median(seconds):.1f} s ({spread}) | {max(peaks):.2f} GB |")


if __name__ == "__main__":
    main()
