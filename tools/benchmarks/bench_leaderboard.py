"""Time `aezoo leaderboard`, as a whole process, on a store and on ten times its runs.

    python tools/benchmarks/bench_leaderboard.py aezoo-runs

The larger store holds each run under ten names, so its boards are ten times as long. That is the
dearest way to grow, because every two rows of a board are compared.
"""

import argparse
import shutil
import statistics
import tempfile
from pathlib import Path

from timing import AEZOO, print_heading, print_row, timed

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
    command = [*AEZOO, "leaderboard", "--store", store.root, "--format", format]
    return f"{statistics.median(timed(*command).seconds for _ in range(TIMES)):.2f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store", type=Path)
    store = Store(parser.parse_args().store)
    print_heading("Runs", f"Table, median of {TIMES}", "JSON")
    with tempfile.TemporaryDirectory() as folder:
        for each in (store, multiplied(store, Path(folder), 10)):
            print_row(len(each.run_ids()), seconds(each, "table"), seconds(each, "json"))


if __name__ == "__main__":
    main()
