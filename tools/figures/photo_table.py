"""Measure the tables on photographs and defects of docs/benchmarks.md.

    python tools/figures/photo_table.py DATA [--only trashnet ...] [--repeats N] [--store DIR]

DATA holds photos/ and defects/, with a folder for each dataset in them. All runs share one store,
so they share the pictures' codes, and an interrupted measurement goes on where it stopped.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import aezoo

SHOTS, FEW_GOOD, RATE = 5, 4, 0.05

Row = dict[str, float]


def photographs(data: Path, store: Path, repeats: int) -> Row:
    run = partial(aezoo.run, "residual-photos", data=data, store=store)
    classes = sorted(folder.name for folder in (data / "train").iterdir())
    unknown = round(len(classes) / 3)
    left_out = [classes[start::3][:unknown] for start in range(3)]
    left_out = [names + classes[: unknown - len(names)] for names in left_out]
    return {
        "Accuracy": run().accuracy[0],
        f"From {SHOTS} a class": run(train_size=SHOTS * len(classes), repeats=repeats).accuracy[0],
        "Open-set AUROC": np.mean([run(unknown=names).open_set_auroc[0] for names in left_out]),
    }


def defects(data: Path, store: Path, repeats: int) -> Row:
    run = partial(aezoo.run, "defects", data=data, store=store, normal="good")
    [whole] = run().to_dict("records")
    judged = aezoo.fit(data, "defects").predict(data, false_reject_rate=RATE)
    judged["good"] = [Path(name).parent.name == "good" for name in judged["sample"]]
    return {
        "Image AUROC": whole["anomaly_auroc"],
        f"From {FEW_GOOD} pictures": run(train_size=FEW_GOOD, repeats=repeats).anomaly_auroc[0],
        "Pixel AUROC": whole.get("pixel_auroc", np.nan),
        "Good pictures": judged.good.sum(),
        f"Of those, rejected at {RATE:.0%}": judged.rejected[judged.good].sum(),
        "Share of defects rejected": judged.rejected[~judged.good].mean(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", help="the names of some of the datasets")
    parser.add_argument("--repeats", type=int, default=5, help="draws of the few pictures")
    parser.add_argument("--store", type=Path, default=Path("photo-runs"))
    arguments = parser.parse_args()

    jobs: dict[str, Callable[[Path, Path, int], Row]] = {"photos": photographs, "defects": defects}
    for kind, measure in jobs.items():
        rows = {}
        for data in sorted((arguments.data / kind).glob("*/")):
            if not arguments.only or data.name in arguments.only:
                rows[data.name] = measure(data, arguments.store, arguments.repeats)
                print(
                    data.name, *(f"{value:.4g}" for value in rows[data.name].values()), flush=True
                )
        if rows:
            table = pd.DataFrame(rows).astype(float)
            print(table.assign(mean=table.mean(axis=1)).round(3).to_string(), flush=True)


if __name__ == "__main__":
    main()
