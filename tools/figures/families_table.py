"""Print the families' table of docs/benchmarks.md from a store that holds `aezoo run families`.

python tools/figures/families_table.py STORE
"""

import argparse
from pathlib import Path

import aezoo

DECIMALS = {
    "reconstruction_mse": 4,
    "linear_accuracy": 3,
    "cluster_ari": 2,
    "frechet_distance": 3,
    "sample_precision": 2,
    "sample_recall": 2,
    "nll": 1,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("store", type=Path)
    board = aezoo.leaderboard(parser.parse_args().store).set_index("combination")
    print(f"| Combination | `{'` | `'.join(DECIMALS)}` |\n|---|{'--:|' * len(DECIMALS)}")
    for name, row in board.sort_values(["nll", "reconstruction_mse"]).iterrows():
        known = row.dropna()
        cells = [f"{known[key]:.{n}f}" if key in known else "" for key, n in DECIMALS.items()]
        print(f"| `{name}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
