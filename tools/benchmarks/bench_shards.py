"""The memory and the step's time of one pass over shards, and the memory of wide sparse codes.

    python tools/benchmarks/bench_shards.py pass ROWS.npy [--gigabytes 10] [--size 6144 32]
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
from timing import AEZOO, CONTENDERS, hardware, print_heading, print_row, timed

WIDE = ("--set=topk-ae.width=32000", "--set=topk-ae.active=16", "--set=topk-ae.epochs=1")


def one_pass(root: Path, rows: Path, gigabytes: float, size: list[int]) -> None:
    (folder := root / "shards").mkdir()
    count = math.ceil(gigabytes * 1e9 / rows.stat().st_size)
    for index in range(count):
        shutil.copyfile(rows, folder / f"{index}.npy")
    print_heading("Rows", "A step, ms", "Peak MB", "Processor seconds in all")
    streamed = f"{count * rows.stat().st_size / 1e9:.1f} GB of shards"
    for title, data in ("in memory", rows), (streamed, folder), ("in memory, again", rows):
        found = timed(sys.executable, CONTENDERS / "fit_shards.py", data, *size, root / "m.aezoo")
        print_row(title, *(f"{x:,.1f}" for x in (1000 * found.seconds, found.megabytes, found.cpu)))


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
    parts = parser.add_subparsers(dest="part", required=True)
    parts.add_parser("codes")
    passing = parts.add_parser("pass")
    passing.add_argument("rows", type=Path)
    passing.add_argument("--gigabytes", type=float, default=10)
    passing.add_argument("--size", type=int, nargs=2, default=[6144, 32])
    asked = parser.parse_args()
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        if asked.part == "pass":
            one_pass(Path(scratch), asked.rows, asked.gigabytes, asked.size)
        else:
            wide_codes(Path(scratch))


if __name__ == "__main__":
    main()
