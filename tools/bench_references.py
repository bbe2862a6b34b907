"""scikit-learn's SVM and boosting on the very rows, prepared the same way, that `aezoo run` uses.

python tools/bench_references.py DATA [DATA ...]
"""

import argparse

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.svm import SVC

from aezoo.datasets import locate
from aezoo.registry import Registry
from aezoo.runner.benchmark import Benchmark


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", nargs="+")
    registry = Registry.load()
    print("| Dataset | RBF SVM, C = 10 | Boosting |\n|---|---|---|")
    for data in parser.parse_args().data:
        benchmark = Benchmark.read(locate(data, registry), (), need_labels=True)
        trial, cells = benchmark.split(None, 0), [benchmark.name]
        train, test = trial.train.data, trial.test
        x, test_x = (np.asarray(rows.x).reshape(len(rows.x), -1) for rows in (train, test))
        for model in (SVC(C=10), HistGradientBoostingClassifier(random_state=0)):
            cells.append(f"{model.fit(x, train.y).score(test_x, test.y):.4f}")
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
