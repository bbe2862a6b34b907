"""Fit sparse dictionaries beside SAELens: their time on GPT-2, and the planted atoms they find.

    python tools/benchmarks/bench_dictionaries.py gpt2 DATA [--only topk-ae] [--rounds 1]
    python tools/benchmarks/bench_dictionaries.py recovery [--only topk-ae]

DATA holds wikitext/, from which GPT-2's activations are made once. Both sides get the same rows,
width, batches, steps and cores, each in a fresh process. A time runs from the array of rows to the
fitted model, so it counts our compiling, and neither side's imports. Each side saves a folder in
SAELens's format, and the same code then scores both on the test rows.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from timing import (
    CONTENDERS,
    Timing,
    hardware,
    peers_python,
    print_heading,
    print_row,
    ratio,
    timed,
)

import aezoo
from aezoo.data.superposition import superposition
from aezoo.threads import usable_cores

FAMILIES = ["topk-ae", "batch-topk-ae", "matryoshka-ae", "jumprelu-ae"]
OURS = [sys.executable, CONTENDERS / "dictionary_with_aezoo.py"]
TEXTS = {"train": ("valid.txt.gz", 131_072), "test": ("test.txt.gz", 8192)}
THEIR_RATES = [5e-3, 1e-2, 2e-2]
"""On `superposition`, SAELens gets the best of these, and we get only our default."""


def fit(
    script: list[Any], family: str, train: Path, test: Path, **settings: Any
) -> tuple[Timing, dict[str, float]]:
    """The time of one fit, and its scores on the test rows."""
    threads = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    variables = dict.fromkeys(threads, str(usable_cores()))
    variables |= {"JAX_PLATFORMS": "cpu", "JAX_ENABLE_COMPILATION_CACHE": "0"}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "sae")
        timing = timed(*script, family, train, json.dumps(settings), folder, **variables)
        model = aezoo.fit(test, "saelens", settings={"saelens.weights": folder})
    return timing, {name: score.mean for name, score in model.evaluate(test).metrics.items()}


def gpt2(families: list[str], theirs: list[Any], data: Path, kept: Path, rounds: int) -> None:
    kept.mkdir(parents=True, exist_ok=True)
    for part, (text, rows) in TEXTS.items():
        if not (path := kept / f"{part}.npy").exists():
            arguments = [data / "wikitext" / text, str(rows), path]
            subprocess.run([theirs[0], CONTENDERS / "gpt2_activations.py", *arguments], check=True)
    print_heading(
        *("Family", "aezoo, s", "SAELens, s", "Its time over ours", "Our CPU s", "Its"),
        *("Our `explained_variance`", "Its", "Our `l0`", "Its", "Our `dead_share`", "Its"),
    )
    parts, sizes = (kept / "train.npy", kept / "test.npy"), {"width": 6144, "active": 32}
    for family in families:
        found = [
            [fit(side, family, *parts, **sizes, epochs=2) for side in (OURS, theirs)]
            for _ in range(rounds)
        ]
        timings = [[both[side][0] for both in found] for side in range(2)]
        print_row(
            f"`{family}`",
            *(f"{median(each.seconds for each in side):.1f}" for side in timings),
            ratio(*timings),
            *(f"{median(each.cpu for each in side):.0f}" for side in timings),
            *(
                f"{scores[name]:.3f}"
                for name in ("explained_variance", "l0", "dead_share")
                for _, scores in found[0]
            ),
        )


def recovery(families: list[str], theirs: list[Any]) -> None:
    data, sizes = superposition(), {"width": 1024, "active": 8, "epochs": 6}
    print_heading("Family", "aezoo", *(f"SAELens at {rate:g}" for rate in THEIR_RATES))
    with tempfile.TemporaryDirectory() as scratch:
        np.save(train := Path(scratch, "train.npy"), data.train.values)
        np.savez(test := Path(scratch, "planted.npz"), x=data.test.values, atoms=data.test.atoms)
        sides = [(OURS, {}), *((theirs, {"learning_rate": rate}) for rate in THEIR_RATES)]
        for family in families:
            found = [fit(side, family, train, test, **sizes, **own)[1] for side, own in sides]
            print_row(f"`{family}`", *(f"{each['feature_recovery']:.3f}" for each in found))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("which", choices=["gpt2", "recovery"])
    parser.add_argument("data", type=Path, nargs="?", default=Path())
    parser.add_argument("--only", nargs="+", choices=FAMILIES, default=FAMILIES)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--activations", type=Path, default=Path(".cache/gpt2"), help="kept here")
    parser.add_argument("--peers", type=Path, default=Path(".venv-saelens"))
    options = parser.parse_args()
    python = peers_python(options.peers, "saelens-requirements.txt")
    theirs = [python, CONTENDERS / "with_saelens.py"]
    print(f"{hardware()}\n")
    if options.which == "gpt2":
        gpt2(options.only, theirs, options.data, options.activations, options.rounds)
    else:
        recovery(options.only, theirs)


if __name__ == "__main__":
    main()
