"""The accuracy of `residual-series` on made-up logs of a machine that moves between four states.

    python tools/figures/series_states.py [--seed 2]

A state lasts 150 to 450 rows, and starts at any phase. The first 6,000 rows are fitted, and all of
the next 3,000 are tested, those beside a change of state too. A fifth state is then met alone, to
be rejected at 1%, and is then added as a class. Seeds 0 and 1 were used to choose the settings.
"""

import argparse
import logging
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.signal import lfilter, sawtooth, square

import aezoo

TRAINING_ROWS, TEST_ROWS, NEW_ROWS = 6000, 3000, 1000
SHAPES = (
    lambda phase: 1.41 * np.sin(phase),
    square,
    lambda phase: 1.73 * sawtooth(phase),
    lambda phase: -1.73 * sawtooth(phase),
    lambda phase: 1.5 * square(phase, 0.12) + 1.1,
)


class Machine:
    """Each public method gives (rows, channels) readings in one of five states."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def _noise(self, rows: int, channels: int = 1) -> np.ndarray:
        return self.rng.normal(size=(rows, channels))

    def _phase(self, rows: int, period: float) -> np.ndarray:
        speed = 1 + 0.03 * self.rng.normal() + 0.05 * self._noise(rows)
        return self.rng.uniform(0, 2 * np.pi) + 2 * np.pi * speed.cumsum(axis=0) / period

    def frequency(self, state: int, rows: int) -> np.ndarray:
        return np.sin(self._phase(rows, (8, 16, 20, 45, 12)[state])) + 0.3 * self._noise(rows)

    def shape(self, state: int, rows: int) -> np.ndarray:
        return SHAPES[state](self._phase(rows, 24)) + 0.2 * self._noise(rows)

    def level(self, state: int, rows: int) -> np.ndarray:
        return self._noise(rows, 2) + ((0, 0), (1, 0), (2, 0), (1, 1), (-1, 1.5))[state]

    def variance(self, state: int, rows: int) -> np.ndarray:
        return self._noise(rows, 2) * ((1, 1), (1.6, 1), (2.6, 1), (1, 2), (0.4, 1))[state]

    def lag(self, state: int, rows: int) -> np.ndarray:
        phases = self._phase(rows, 20) + np.array([0, (0, 1.5, -1.5, 3.1, 0.75)[state]])
        return np.sin(phases) + 0.3 * self._noise(rows, 2)

    def ten_sensors(self, state: int, rows: int) -> np.ndarray:
        """Six of them only wander."""
        phase, loaded = self._phase(rows, (30, 18, 30, 30, 9)[state]), state == 3
        wave = np.sin(phase) + 0.4 * (state == 2) * np.sin(3 * phase)
        driven = np.hstack([wave, np.cos(phase), np.full((rows, 1), 0.4 * loaded)])
        wandering = 0.3 * lfilter([1], [1, -0.95], self._noise(rows, 6), axis=0)
        shaking = (1 + 0.5 * loaded) * self._noise(rows)
        return np.hstack([driven + 0.3 * self._noise(rows, 3), shaking, wandering])


def log(read: Callable, states: list[int], lengths: list[int]) -> pd.DataFrame:
    table = pd.DataFrame(np.vstack(list(map(read, states, lengths)))).add_prefix("sensor_")
    return table.assign(label=np.repeat([f"state {state}" for state in states], lengths))


def accuracy(model: aezoo.Model, rows: pd.DataFrame) -> float:
    return np.mean(model.predict(rows)["prediction"].to_numpy() == rows["label"].to_numpy())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seed", type=int, default=2)
    machine = Machine(parser.parse_args().seed)
    aezoo.log.setLevel(logging.ERROR)
    titles = "Row by row | Nearest window | residual-series | Known rejected | New rejected | Grown"
    print(f"| States differ in | {titles} |\n{'|---' * 7}|")
    for name in ("frequency", "shape", "level", "variance", "lag", "ten_sensors"):
        read, rng = getattr(machine, name), machine.rng
        states = np.concatenate([rng.permutation(4) for _ in range(15)]).tolist()
        rows = log(read, states, rng.integers(150, 450, len(states)).tolist())
        train, test = rows[:TRAINING_ROWS], rows[TRAINING_ROWS:][:TEST_ROWS]
        met, taught = (log(read, [4] * 4, [NEW_ROWS // 4] * 4) for _ in range(2))
        models = [
            aezoo.fit(train, "residual-mixture", kind="table"),
            aezoo.fit(train, "nearest-neighbour", kind="series"),
            own := aezoo.fit(train, "residual-series", kind="series"),
        ]
        shares = [accuracy(model, test) for model in models]
        shares += [own.predict(x, false_reject_rate=0.01)["rejected"].mean() for x in (test, met)]
        shares += [accuracy(own.add_class(taught), pd.concat([test, met], ignore_index=True))]
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)


if __name__ == "__main__":
    main()
