"""How often `predict` says that the data has drifted, on files of 500 rows.

    python tools/figures/drift_table.py DATA

DATA holds anomaly/ and anomaly-more/. Of each table with ten columns that vary and 1,500 normal
training rows, 750 rows and ten columns are fitted. Files are drawn from the other rows, as
they are and with each column in turn moved up by 3 standard deviations.
"""

import argparse
import logging
from logging.handlers import BufferingHandler
from pathlib import Path

import numpy as np
import pandas as pd

import aezoo

COLUMNS, FITTED, ROWS, SEEDS, RATES = 10, 750, 500, 3, (0.01, 0.05)


def warning(model: aezoo.Model, rows: pd.DataFrame, rate: float) -> str:
    aezoo.log.handlers = [heard := BufferingHandler(100)]
    model.predict(rows, false_reject_rate=rate)
    return "".join(text for each in heard.buffer if "drifted" in (text := each.getMessage()))


def shares(table: pd.DataFrame, seed: int) -> list[float]:
    """At each rate: of sound files, those warned of; of moved ones, those whose column is first."""
    rows = table.sample(frac=1, random_state=seed).sample(COLUMNS, axis=1, random_state=seed)
    model = aezoo.fit(rows[:FITTED], "anomaly", seed=seed)
    files = {name: rows[FITTED:].sample(ROWS, random_state=at) for at, name in enumerate(rows)}
    found = []
    for rate in RATES:
        false, named = [], []
        for name, sound in files.items():
            moved = sound.assign(**{name: sound[name] + 3 * rows[name].std()})
            false.append(bool(warning(model, sound, rate)))
            named.append(f'for. "{name}" ' in warning(model, moved, rate))
        found += [np.mean(false), np.mean(named)]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    aezoo.log.setLevel(logging.WARNING)
    found = {}
    for path in sorted(parser.parse_args().data.glob("anomaly*/*/train.csv*")):
        table = pd.read_csv(path).drop(columns="label", errors="ignore")
        table = table.loc[:, table.nunique() > 1]
        if table.shape[1] >= COLUMNS and len(table) >= 2 * FITTED:
            found[path.parent.name] = np.mean([shares(table, seed) for seed in range(SEEDS)], 0)
    titles = [f"{what} at {rate:.0%}" for rate in RATES for what in ("false", "named")]
    found = pd.DataFrame(found, titles).T
    print(found.round(3), found.mean().round(3), sep="\n")


if __name__ == "__main__":
    main()
