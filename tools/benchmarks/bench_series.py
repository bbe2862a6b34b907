"""Time the fitting and scoring of a long series, beside TSB-AD's AutoEncoder and STUMPY.

    python tools/benchmarks/bench_series.py [--rows 100000] [--stop-at 10] [--peers FOLDER]

Each side reads a CSV of training rows and one of as many later rows, and writes the later rows'
scores. Times are of whole processes, with nothing compiled beforehand: for aezoo, `fit` and then
`predict`. It is then timed alone on ten times the rows. The later rows hold one stuck sensor, and
whether a side's highest score falls there shows that it did the job.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import (
    AEZOO,
    CONTENDERS,
    Timing,
    hardware,
    peers_python,
    print_heading,
    print_row,
    timed,
)

from aezoo.threads import usable_cores

PEERS = {"autoencoder": "TSB-AD's AutoEncoder", "join": "STUMPY's join of each column"}
STUCK_ROWS, MARGIN = 200, 256
THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")
ENVIRONMENT = {"JAX_PLATFORMS": "cpu"} | dict.fromkeys(THREADS, str(usable_cores()))


def write_series(folder: Path, rows: int, columns: int) -> None:
    """A reading each second from sensors that mix three cycles, with noise."""
    rng, steps = np.random.default_rng(0), np.arange(2 * rows)
    cycles = np.sin(2 * np.pi * steps[:, None] / [50, 120, 333])
    values = cycles @ rng.normal(size=(3, columns)) + rng.normal(0, 0.1, (2 * rows, columns))
    values[rows + rows // 2 :][:STUCK_ROWS, 0] = values[rows + rows // 2, 0]
    times = pd.date_range("2024-01-01", periods=2 * rows, freq="s", name="time")
    table = pd.DataFrame(values.round(4), times).add_prefix("sensor_")
    table[:rows].to_csv(folder / "train.csv")
    table[rows:].to_csv(folder / "test.csv")


def ours(folder: Path) -> Timing:
    commands = (
        ("fit", "train.csv", "--time-column", "time", "-o", "model.aezoo"),
        ("predict", "model.aezoo", "test.csv", "-o", "aezoo.csv"),
    )
    both = [timed(*AEZOO, *words, folder=folder, **ENVIRONMENT) for words in commands]
    seconds, cpu = sum(each.seconds for each in both), sum(each.cpu for each in both)
    return Timing(seconds, max(each.megabytes for each in both), cpu=cpu)


def report(name: str, rows: int, timing: Timing, base: Timing, scores: pd.Series | None) -> None:
    """One with no `scores` was stopped, so its figures are lower bounds."""
    figures = f"{timing.seconds:.1f}", f"{timing.cpu:.1f}", f"{timing.megabytes:,.0f}"
    figures += (f"{timing.seconds / base.seconds:.1f}",)
    if scores is None:
        print_row(name, f"{rows:,}", *(f"over {each}" for each in figures), "stopped")
    else:
        found = -MARGIN <= scores.argmax() - rows // 2 <= STUCK_ROWS + MARGIN
        print_row(name, f"{rows:,}", *figures, "yes" if found else "no")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=100_000, help="to fit, and as many to score")
    parser.add_argument("--columns", type=int, default=10)
    parser.add_argument("--only", nargs="*", choices=PEERS, default=PEERS, help="these peers")
    parser.add_argument("--stop-at", type=float, default=1000, help="a peer, at N times our time")
    parser.add_argument("--peers", type=Path, default=Path(".venv-series"))
    options = parser.parse_args()
    print(f"{hardware()}; {options.columns} columns\n")
    print_heading("Method", "Rows", "Seconds", "CPU seconds", "Peak MB", "Over ours", "Found it")
    base = None
    for rows, peers in (options.rows, options.only), (10 * options.rows, ()):
        with tempfile.TemporaryDirectory() as name:
            write_series(folder := Path(name), rows, options.columns)
            own = ours(folder)
            base = base or own
            report("aezoo", rows, own, base, pd.read_csv(folder / "aezoo.csv")["anomaly_score"])
            for peer in peers:
                python = peers_python(options.peers, "series-requirements.txt")
                output, seconds = folder / f"{peer}.csv", options.stop_at * base.seconds
                words = CONTENDERS / "series_peers.py", peer, "train.csv", "test.csv", output
                timing = timed(python, *words, seconds, folder=folder, **ENVIRONMENT)
                scores = pd.read_csv(output).iloc[:, -1] if output.exists() else None
                report(PEERS[peer], rows, timing, base, scores)


if __name__ == "__main__":
    main()
