"""Time `aezoo leaderboard`, as a whole process, on a store and on ten times its runs.

    python tools/benchmarks/bench_leaderboard.py aezoo-runs

The larger store holds each run under ten names, so its boards are ten times as long. That is the
dearest way to grow, because every two rows of a board are compared.
"""

import argparse
import shutil
import statistics
import subprocess
import sysconfig
import tempfile
import time
from pathlib import Path

from aezoo.records import Store, current

TIMES = 3


def multiplied(store, folder, copies):
    larger = Store(folder)
    for record in current(store.records()):
        for copy in range(copies):
            renamed = {
                field: f"{getattr(record, field)}-{copy}"
                for field in ("id", "configuration", "combination")
            }
            shutil.copytree(
                store.folder(record.id),
                larger.folder(renamed["id"]),
                ignore=shutil.ignore_patterns(store.model_file(record).name),
            )
            larger.update(record.model_copy(update=renamed))
    return larger


def seconds(store, format):
    aezoo = shutil.which("aezoo", path=sysconfig.get_path("scripts"))
    command = [aezoo, "leaderboard", "--store", store.root, "--format", format]
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store", type=Path)
    store = Store(parser.parse_args().store)
    print(f"| Runs | table, median of {TIMES} | json |\n|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for timed in (store, multiplied(store, Path(folder), 10)):
            medians = [
                statistics.median(seconds(timed, format) for _ in range(TIMES))
                for format in ("table", "json")
            ]
            print(f"| {len(timed.run_ids())} |", " | ".join(f"{s:.2f} s" for s in medians), "|")


if __name__ == "__main__":
    main()
