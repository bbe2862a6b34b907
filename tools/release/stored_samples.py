"""Make tests/stored/format-N for today's model format: models, their answers, and a run store.

    python tools/release/stored_samples.py

It replaces that folder, so run it only until the format has been released.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from aezoo.modelfile import FORMAT

TESTS = Path(__file__).absolute().parents[2] / "tests"
MODELS = {
    "mixture": ("impute_region_na/train.csv", "impute_region_na/new.csv", "residual-mixture"),
    "detector": ("outliers_plateau/normal.csv", "outliers_plateau/pump.csv", "anomaly"),
    "pictures": ("mixed_sizes/train", "mixed_sizes/train", "residual-svd"),
    "plugin": ("save_load/train.csv", "save_load/predict.csv", "naive-bayes"),
}
"""By name, the case that each is fitted on, the one that it answers, and its combination."""


def make_samples(folder: Path, scratch: Path) -> None:
    """The commands run among copies of the cases, so that no file holds a path of this machine."""

    def aezoo(*arguments: str | Path) -> bytes:
        command = [sys.executable, "-m", "aezoo", *arguments]
        return subprocess.run(command, cwd=scratch, check=True, stdout=subprocess.PIPE).stdout

    shutil.copytree(TESTS / "cases", scratch, dirs_exist_ok=True)
    shutil.copy(TESTS / "model/naive_bayes.py", scratch)
    # Not as .py, which a formatter might change, and its digest with it.
    shutil.copy(TESTS / "model/naive_bayes.py", folder / "plugin.txt")
    (scratch / "registry.toml").write_text('plugins = ["naive_bayes.py"]', encoding="utf-8")
    for name, (train, new, combination) in MODELS.items():
        aezoo("fit", train, "--combination", combination, "-o", model := folder / f"{name}.aezoo")
        options = [] if name == "plugin" else ["--false-reject-rate", "0.1"]
        aezoo("predict", model, new, "--probabilities", *options, "-o", folder / f"{name}.csv")

    normal, pump = MODELS["detector"][:2]
    for name, command in {
        "series": ("fit", normal, "--kind", "series"),
        "updated": ("update", folder / "detector.aezoo", pump, "--normal", "idle"),
    }.items():
        aezoo(*command, "-o", model := folder / f"{name}.aezoo")
        aezoo("predict", model, pump, "--false-reject-rate", "0.1", "-o", folder / f"{name}.csv")
    small = "--set", "topk-ae.width=8", "--set", "topk-ae.active=2"
    aezoo("fit", normal, "--combination", "topk-ae", *small, "-o", folder / "dictionary.aezoo")
    aezoo("reconstruct", folder / "dictionary.aezoo", pump, "-o", folder / "dictionary.csv")

    aezoo("run", "residual-svd", "logistic", "--data", "column_order", "--repeats", "1")
    (folder / "leaderboard.json").write_bytes(aezoo("leaderboard", "--format", "json"))
    shutil.copytree(scratch / "aezoo-runs/runs", folder / "store/runs")
    for record in folder.glob("store/runs/*/record.json"):
        record.write_bytes(record.read_bytes().replace(f"{scratch.resolve()}/".encode(), b""))


if __name__ == "__main__":
    samples = TESTS / f"stored/format-{FORMAT}"
    shutil.rmtree(samples, ignore_errors=True)
    samples.mkdir()
    with tempfile.TemporaryDirectory() as temporary:
        make_samples(samples, Path(temporary))
