"""Check both ways that a folder gives the same answers in aezoo as in SAELens itself.

    python -m venv .venv-saelens
    .venv-saelens/bin/pip install -r tools/benchmarks/contenders/saelens-requirements.txt
    python tools/release/check_saelens.py ROWS.npy [--model MODEL.aezoo] [--peers FOLDER]

ROWS holds a few thousand activations. Each side fits small dictionaries to them, which the other
opens. An error is the largest difference, over the root mean square of the values that are not
zero. A row is *tied* if rounding decided whether a latent fired, since its answers then differ by a
whole latent. Such rows are counted, and left out of the errors.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import aezoo

THEIR_SIDE = Path(__file__).parents[1] / "benchmarks/contenders/saelens_answers.py"
FAMILIES = ["topk-ae", "batch-topk-ae", "matryoshka-ae", "jumprelu-ae"]
TOLERANCE, MOST_TIED = 1e-4, 1e-3


def agrees(name: str, model: aezoo.Model, x: np.ndarray, answers: Path) -> bool:
    with np.load(answers) as file:
        theirs = file["codes"], file["reconstructions"]
    ours = model.encode(x).toarray(), np.asarray(model.reconstruct(x))
    tied = ((ours[0] != 0) != (theirs[0] != 0)).any(axis=1)
    errors = [
        np.abs(own - other)[~tied].max() / np.sqrt(np.mean(other[other != 0] ** 2))
        for own, other in zip(ours, theirs, strict=True)
    ]
    print(f"| {name} | {errors[0]:.0e} | {errors[1]:.0e} | {tied.sum()} |", flush=True)
    return max(errors) < TOLERANCE and tied.mean() < MOST_TIED


def check(rows: Path, models: dict[str, aezoo.Model], peers: Path, scratch: Path) -> list[str]:
    """The names of the dictionaries that fail."""
    x = np.load(rows).astype(np.float32)
    for family in FAMILIES:
        small = {f"{family}.width": 256, f"{family}.active": 8, f"{family}.epochs": 4}
        models[f"our {family}"] = aezoo.fit(x, family, settings=small)
    for name, model in models.items():
        model.export(scratch / name, format="saelens")
    subprocess.run([peers / "bin/python", THEIR_SIDE, rows, scratch], check=True)
    for folder in sorted(filter(Path.is_dir, scratch.glob("its *"))):
        try:
            models[folder.name] = aezoo.fit(x, "saelens", settings={"saelens.weights": folder})
        except aezoo.AezooError as error:
            if 'lacks the architecture "gated"' not in str(error):
                raise
            print(f"{folder.name} is refused, as it should be.\n")
    print(f"| Dictionary | Codes | Reconstructions | Tied rows of {len(x):,} |\n|---|---|---|---|")
    return [name for name in models if not agrees(name, models[name], x, scratch / f"{name}.npz")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("rows", type=Path)
    parser.add_argument("--model", type=Path, action="append", default=[], help="to export too")
    parser.add_argument("--peers", type=Path, default=Path(".venv-saelens"))
    options = parser.parse_args()
    models = {path.name: aezoo.load(path) for path in options.model}
    with tempfile.TemporaryDirectory() as scratch:
        failed = check(options.rows, models, options.peers, Path(scratch))
    sys.exit(f"They differ on: {', '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    main()
