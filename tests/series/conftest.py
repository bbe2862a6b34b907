import numpy as np
import pandas as pd
import pytest

import aezoo


def _log(rows=1200, seed=0, start="2024-03-20", every="5min"):
    rng, steps = np.random.default_rng(seed), np.arange(rows)
    waves = {
        "pressure": 5 + np.sin(2 * np.pi * steps / 24),
        "flow": 80 + 9 * np.cos(2 * np.pi * steps / 24),
        "heat": 40 + np.sin(2 * np.pi * steps / 60),
    }
    noisy = {name: v + 0.05 * v.std() * rng.normal(size=rows) for name, v in waves.items()}
    return pd.DataFrame({"when": pd.date_range(start, periods=rows, freq=every), **noisy}).round(
        dict.fromkeys(waves, 4)
    )


@pytest.fixture(scope="session")
def log():
    """log(rows, seed, start, every) is a sound pump's three sensors, with the times in "when"."""
    return _log


@pytest.fixture(scope="session")
def faulty():
    """Later rows of that pump, whose flow is stuck from row 300 to row 339."""
    rows = _log(700, seed=1, start="2024-04-20")
    rows.loc[300:339, "flow"] = rows["flow"][300]
    return rows


@pytest.fixture(scope="session")
def on_windows():
    """An ordinary autoencoder, which is given a window for each row."""
    return aezoo.fit(
        _log(3000), "pca", time_column="when", window=24, settings={"pca.components": 6}
    )


@pytest.fixture(scope="session")
def default():
    return aezoo.fit(_log(), time_column="when")


@pytest.fixture(scope="session", params=["on_windows", "default"])
def watcher(request):
    return request.getfixturevalue(request.param)
