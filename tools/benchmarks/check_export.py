"""Compare exported models with `aezoo predict`: their answers, and the time to answer one row.

python tools/benchmarks/check_export.py DATA [--folder FOLDER] [--only NAME ...]

DATA holds the datasets named in `DATASETS`. The files are run in a new environment that has only
onnxruntime and NumPy. It needs the extra "dev". The exit status is 1 if a target is missed.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
from contenders.idx import mnist
from PIL import Image, ImageOps
from timing import AEZOO, CONTENDERS, timed

DATASETS = {
    "penguins": "penguins",
    "adult": "tables/adult",
    "mnist": "mnist",
    "flowers": "photos/flowers",
    "cardio": "anomaly/cardio",
    "mvtec_bottle": "defects/mvtec_bottle",
}
RATE = ("--false-reject-rate", 0.05)
LEAST_AGREEMENT, MOST_ERROR, LEAST_RATIO = 0.999, 1e-3, 5
REPEATS = 9
RUNNER = CONTENDERS / "with_onnxruntime.py"


def run(*command: object) -> tuple[float, float]:
    """The seconds that a process took, by the clock and of the processor."""
    timing = timed(*command, cold=False)
    return timing.seconds, timing.cpu


def bare_python(folder: Path) -> Path:
    python = folder / "bare/bin/python"
    if not python.exists():
        run(sys.executable, "-m", "venv", "--without-pip", folder / "bare")
        install = (sys.executable, "-m", "uv", "pip", "install", "--compile-bytecode")
        run(*install, "--python", python, "onnxruntime", "numpy")
    return python


def test_samples(data: Path, file: Path, names: pd.Series) -> Path:
    """The test part as the runner reads it. Pictures are resized as the file's metadata says."""
    if (data / "test.csv").exists():
        return data / "test.csv"
    if data.name == "mnist":
        pictures = np.rint(255 * mnist(data.parent, "t10k")[0]).astype("u1").reshape(-1, 28, 28, 1)
    else:
        metadata = {each.key: each.value for each in onnx.load(file).metadata_props}
        about = json.loads(metadata["pictures"])
        size, how = (about["width"], about["height"]), Image.Resampling[about["filter"].upper()]
        opened = (ImageOps.exif_transpose(Image.open(data / name)) for name in names)
        pictures = np.stack([each.convert("RGB").resize(size, how) for each in opened])
    np.save(file.with_suffix(".npy"), pictures)
    return file.with_suffix(".npy")


def compare(name: str, data: Path, folder: Path, python: Path) -> bool:
    model, file, table, answers = (folder / f"{name}.{s}" for s in ("aezoo", "onnx", "csv", "npz"))
    if not model.exists():
        run(*AEZOO, "fit", data, "-o", model)
    run(*AEZOO, "export", model, "-o", file, *RATE)
    run(*AEZOO, "predict", model, data, "-o", table, "--probabilities", *RATE)
    wanted = pd.read_csv(table, dtype={"prediction": str})
    _, seconds = run(python, RUNNER, file, test_samples(data, file, wanted["sample"]), answers)
    found = np.load(answers)
    same = [np.mean(found[key] == wanted[key]) for key in ("prediction", "rejected")]
    columns = {"scores": "score:", "probabilities": "probability:", "anomaly_score": "anomaly_"}
    errors = [
        np.abs(found[key].reshape(values.shape) - values).max() / (np.ptp(values) or 1)
        for key, start in columns.items()
        if (values := wanted.filter(regex=f"^{start}").to_numpy()).size
    ]
    print(
        f"| {name} | {len(wanted):,} | {same[0]:.2%} | {same[1]:.2%} | {max(errors):.0e} "
        f"| {file.stat().st_size / 1e6:.1f} MB | {1e3 * seconds / len(wanted):.2g} ms |"
    )
    return min(same) >= LEAST_AGREEMENT and max(errors) <= MOST_ERROR


def race(data: Path, folder: Path, python: Path) -> bool:
    """Whole processes by turns, on a row without empty cells and on one with, after a warm-up."""
    model, file, row = folder / "penguins.aezoo", folder / "race.onnx", folder / "row.csv"
    rows, ratios = pd.read_csv(data / "test.csv"), []
    has_gap = rows.isna().any(axis=1)
    for options in (), RATE:
        run(*AEZOO, "export", model, "-o", file, *options)
        for kind, chosen in ("whole row", ~has_gap), ("row with gaps", has_gap):
            rows[chosen][:1].to_csv(row, index=False)
            commands = (*AEZOO, "predict", model, row, *options), (python, RUNNER, file, row)
            times = np.array([[run(*each) for each in commands] for _ in range(1 + REPEATS)])
            (slow, slow_cpu), (quick, quick_cpu) = np.median(times[1:], axis=0)
            ratios.append(slow / quick)
            print(
                f"{kind}{', rejecting' * bool(options)}: {slow:.2f} s against {quick:.3f} s, "
                f"{ratios[-1]:.1f} times as fast ({slow_cpu / quick_cpu:.1f} by processor time)"
            )
    return min(ratios) >= LEAST_RATIO


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--folder", type=Path, help="keep the models here, and reuse them")
    parser.add_argument(
        "--only", nargs="+", choices=[*DATASETS, "race"], help="race needs penguins"
    )
    arguments = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    chosen = arguments.only or [*DATASETS, "race"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        python = bare_python(folder)
        print("| Data | Rows | Same prediction | Same rejection | Largest error | File | A row |")
        met = [
            compare(name, arguments.data / path, folder, python)
            for name, path in DATASETS.items()
            if name in chosen
        ]
        if "race" in chosen:
            met.append(race(arguments.data / DATASETS["penguins"], folder, python))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
