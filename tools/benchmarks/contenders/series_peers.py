"""Fit and score a series with a peer. Usage: series_peers.py PEER TRAIN TEST OUTPUT SECONDS

A peer that is still at work after SECONDS is stopped, and writes no OUTPUT.
"""

import multiprocessing
import sys

import numpy as np
import pandas as pd

WINDOW = 64


def autoencoder(train: np.ndarray, test: np.ndarray) -> np.ndarray:
    """With the settings that TSB-AD chose for several columns, where it reads single rows."""
    from TSB_AD.HP_list import Optimal_Multi_algo_HP_dict
    from TSB_AD.model_wrapper import run_AutoEncoder

    return run_AutoEncoder(train, test, **Optimal_Multi_algo_HP_dict["AutoEncoder"])


def join(train: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Each test window's distance to its nearest training window, summed over the columns."""
    import stumpy

    pairs = zip(test.T, train.T, strict=True)
    return sum(stumpy.stump(new, WINDOW, old, ignore_trivial=False).P_ for new, old in pairs)


def score(peer: str, train: str, test: str, output: str) -> None:
    parts = (pd.read_csv(path, index_col="time").to_numpy(float) for path in (train, test))
    pd.Series({"autoencoder": autoencoder, "join": join}[peer](*parts)).to_csv(output)


if __name__ == "__main__":
    # Compiled code would not heed a timer within its own process.
    worker = multiprocessing.Process(target=score, args=sys.argv[1:5])
    worker.start()
    worker.join(float(sys.argv[5]))
    status = worker.exitcode or 0
    worker.kill()
    worker.join()
    sys.exit(status)
