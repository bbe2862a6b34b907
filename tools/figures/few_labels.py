"""Measure the table on few labels of docs/benchmarks.md.

    python tools/figures/few_labels.py DATA [--only mnist letter ...] [--repeats N] [--store DIR]

DATA holds mnist/, fashion-mnist/, usps/ and letter/. Runs are kept in the store, so an interrupted
measurement goes on where it stopped. It fails if unlabelled rows cost more than a point anywhere.
"""

import argparse
import sys
from pathlib import Path

import aezoo

CASES = {
    "mnist": ("residual-gradients", [100]),
    "fashion-mnist": ("residual-gradients", [100, 1000]),
    "usps": ("residual-gradients", [100, 1000]),
    "letter": ("residual-mixture", [260, 2600]),
}
"""For each dataset, its default combination and the numbers of labels to keep."""
MOST_COST = 0.01


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--store", type=Path, default=Path("few-labels-runs"))
    arguments = parser.parse_args()

    print("| Data | Labels | The labels alone | `residual-propagated` | Fit |")
    print("|---|---|---|---|---|")
    costs = []
    for name in arguments.only:
        default, counts = CASES[name]
        options = {"data": arguments.data / name, "repeats": arguments.repeats}
        for labels in counts:
            alone, spread = (
                aezoo.run(each, labels=labels, store=arguments.store, **options).iloc[0]
                for each in (default, "residual-propagated")
            )
            scores = f"{alone.accuracy:.4f} | {spread.accuracy:.4f}"
            print(f"| {name} | {labels:,} | {scores} | {spread.fit_seconds:.0f} s |", flush=True)
            costs.append(alone.accuracy - spread.accuracy)
    if max(costs) > MOST_COST:
        sys.exit(f"Unlabelled rows cost up to {max(costs):.4f} of accuracy.")


if __name__ == "__main__":
    main()
