"""Print the classics' table of docs/benchmarks.md from a store that holds `aezoo run classic`.

python tools/figures/classic_table.py STORE DATA
"""

import argparse
from pathlib import Path

import numpy as np

import aezoo
from aezoo.data import Dataset, read_dataset
from aezoo.records import Store, current

COLUMNS = ("accuracy", "binary_accuracy", "reconstruction_bce", "psnr", "knn_accuracy")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("store", type=Path)
    parser.add_argument("data")
    options = parser.parse_args()
    dataset, store = read_dataset(options.data), Store(options.store)
    board = aezoo.leaderboard(store, dataset=dataset.name).sort_values(
        ["test_noise", "combination"]
    )
    print(f"| Combination | Noise | {' | '.join(COLUMNS)} | Fit |\n|{'---|' * (len(COLUMNS) + 3)}")
    for _, row in board.iterrows():
        cells = ["" if np.isnan(row.get(name, np.nan)) else f"{row[name]:.4f}" for name in COLUMNS]
        cells = [f"`{row.combination}`", f"{row.test_noise:g}", *cells, f"{row.fit_seconds:.0f} s"]
        print(f"| {' | '.join(cells)} |")
    for record in current(store.records()):
        if (record.combination, record.dataset, record.test_noise) == (
            "residual-ae",
            dataset.name,
            0,
        ):
            predicted = aezoo.load(store.model_file(record)).predict(
                Dataset("train", dataset.train)
            )
            accuracy = np.mean(predicted["prediction"] == dataset.train.labels)
            print(f"\n`residual-ae`, seed {record.seed}, on its training rows: {accuracy:.4f}")


if __name__ == "__main__":
    main()
