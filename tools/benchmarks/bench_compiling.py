"""Count the compilations, launches and host synchronisations of each suite, as a GPU would run it.

    python tools/benchmarks/bench_compiling.py [SUITE ...] [--data DATA] [--repeats 1] [--causes 10]

These are what small models wait for on a GPU, and they can be counted without one. Each suite runs
in a fresh process with an empty store, on the built-in digits unless DATA names something else.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

COUNTING = Path(__file__).parent / "contenders" / "counting.py"
SUITES = ["quick", "classic", "zoo", "families", "residual", "anomalies", "references"]


def counts(suite: str, data: str, repeats: str) -> dict[str, Counter[str]]:
    with tempfile.TemporaryDirectory() as store:
        command = [sys.executable, COUNTING, "run", suite, "--data", data, "--repeats", repeats]
        command += ["--store", store, *(["--normal", "0"] if suite == "anomalies" else [])]
        environment = os.environ | {"AEZOO_BATCH_CLASSES": "1"}
        done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    if done.returncode:
        raise SystemExit(f"{suite} failed:\n{done.stderr[-2000:]}")
    return {kind: Counter(each) for kind, each in json.loads(done.stdout.splitlines()[-1]).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("suites", nargs="*", default=SUITES)
    parser.add_argument("--data", default="digits")
    parser.add_argument("--repeats", default="1")
    parser.add_argument("--causes", type=int, default=0, help="also list this many lines to blame")
    options = parser.parse_args()
    print("| Suite | Compilations | Launches | Synchronisations | Compilations for the host |")
    print("|---|--:|--:|--:|--:|")
    for suite in options.suites:
        found = counts(suite, options.data, options.repeats)
        print(f"| {suite} | {' | '.join(f'{each.total():,}' for each in found.values())} |")
        for kind, each in found.items() if options.causes else ():
            causes = (f"{line} ({times})" for line, times in each.most_common(options.causes))
            print(f"  {kind}: {', '.join(causes)}", flush=True)


if __name__ == "__main__":
    main()
