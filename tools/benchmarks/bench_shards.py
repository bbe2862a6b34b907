"""The memory of a pass over shards, the time of a step from them, and the memory of wide codes.

    python tools/benchmarks/bench_shards.py pass ROWS.npy [--size 6144 32] [--gigabytes 10]
    python tools/benchmarks/bench_shards.py step ROWS.npy [--size 6144 32]
    python tools/benchmarks/bench_shards.py codes

ROWS.npy holds activations. The shards are copies of it, in the system's temporary folder. The size
is the latents, and the active ones. It runs on Linux, whose cache of files it can empty.
"""

import argparse
import math
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import AEZOO, CONTENDERS, Timing, hardware, print_heading, print_row, timed

WIDE = ("--set=topk-ae.width=32000", "--set=topk-ae.active=16", "--set=topk-ae.epochs=1")


def copies(rows: Path, root: Path, count: int) -> Path:
    (folder := root / "shards").mkdir()
    for index in range(count):
        shutil.copyfile(rows, folder / f"{index}.npy")
    return folder


def fit(root: Path, data: Path, size: list[int], epochs: int) -> Timing:
    script = CONTENDERS / "fit_shards.py"
    return timed(sys.executable, script, data, root / "model.aezoo", *size, epochs)


def one_pass(root: Path, rows: Path, size: list[int], gigabytes: float) -> None:
    count = math.ceil(gigabytes * 1e9 / rows.stat().st_size)
    peak = fit(root, copies(rows, root, count), size, epochs=1).megabytes
    print(f"One pass over {count * rows.stat().st_size / 1e9:.1f} GB peaks at {peak:,.0f} MB.")


def step(root: Path, rows: Path, size: list[int]) -> None:
    print_heading("Rows", "A step of the second epoch, ms", "Processor seconds in all")
    for title, data in ("in memory", rows), ("on disk", copies(rows, root, 1)):
        found = fit(root, data, size, epochs=2)
        print_row(title, f"{1000 * found.seconds:.1f}", f"{found.cpu:.1f}")


def wide_codes(root: Path) -> None:
    rows = np.random.default_rng(0).standard_normal((104_096, 32), np.float32)
    np.savez(data := root / "rows.npz", x_train=rows[:4096], x_test=rows[4096:])
    model = root / "wide.aezoo"
    print_heading("100,000 rows of 32,000 latents (12,800 MB if dense)", "Peak MB")
    for command in (
        ("fit", data, "--combination", "topk-ae", *WIDE, "-o", model),
        ("run", "topk-ae", "--data", data, *WIDE, "--repeats", 1),
        ("embed", model, data, "-o", root / "codes.npz"),
        ("explain", model, data),
    ):
        print_row(command[0], f"{timed(*AEZOO, *command, folder=root).megabytes:,.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("part", choices=["pass", "step", "codes"])
    parser.add_argument("rows", type=Path, nargs="?")
    parser.add_argument("--size", type=int, nargs=2, default=[6144, 32])
    parser.add_argument("--gigabytes", type=float, default=10)
    asked = parser.parse_args()
    if asked.part != "codes" and not asked.rows:
        parser.error(f"{asked.part} needs ROWS.npy")
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        if asked.part == "pass":
            one_pass(Path(scratch), asked.rows, asked.size, asked.gigabytes)
        elif asked.part == "step":
            step(Path(scratch), asked.rows, asked.size)
        else:
            wide_codes(Path(scratch))


if __name__ == "__main__":
    main()
