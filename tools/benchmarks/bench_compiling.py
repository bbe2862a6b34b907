"""Count the compilations, launches and host synchronisations of each suite, as a GPU would run it.

    python tools/benchmarks/bench_compiling.py [SUITE ...] [--data DATA] [--causes 10]

These are what small models wait for on a GPU, and they can be counted without one. Each suite runs
in a fresh process with an empty store, on the built-in digits unless DATA names something else.
"""

import argparse
import json
import re
import sys
import tempfile
from collections import Counter

from timing import CONTENDERS, print_heading, print_row, timed

COUNTING = CONTENDERS / "counting.py"
SUITES = ["quick", "classic", "zoo", "families", "residual", "anomalies", "references"]


def counts(suite: str, data: str, repeats: str) -> dict[str, Counter[str]]:
    with tempfile.TemporaryDirectory() as store:
        command = [sys.executable, COUNTING, "run", suite, "--data", data, "--repeats", repeats]
        command += ["--store", store, *(["--normal", "0"] if suite == "anomalies" else [])]
        output = timed(*command, cold=False, AEZOO_BATCH_CLASSES="1").output
    found = json.loads(re.findall(r'^\{".*\}\}$', output, re.MULTILINE)[-1])
    return {kind: Counter(each) for kind, each in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("suites", nargs="*", default=SUITES)
    parser.add_argument("--data", default="digits")
    parser.add_argument("--repeats", default="1")
    parser.add_argument("--causes", type=int, default=0, help="also list this many lines to blame")
    options = parser.parse_args()
    print_heading(
        "Suite", "Compilations", "Launches", "Synchronisations", "Compilations for the host"
    )
    for suite in options.suites:
        found = counts(suite, options.data, options.repeats)
        print_row(suite, *(f"{each.total():,}" for each in found.values()))
        for kind, each in found.items() if options.causes else ():
            causes = (f"{line} ({times})" for line, times in each.most_common(options.causes))
            print(f"  {kind}: {', '.join(causes)}", flush=True)


if __name__ == "__main__":
    main()
