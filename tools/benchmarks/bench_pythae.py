"""Time the fitting of three families on MNIST, beside pythae.

    python tools/benchmarks/bench_pythae.py DATA [--only vae] [--epochs 10] [--peers FOLDER]

DATA holds mnist/. Both sides get the same networks, batches, draws, epochs, learning rate and
cores, each in a fresh process. A time runs from the array of pictures to the fitted model, so it
counts our compiling, and neither side's imports. The errors show that both did the same job.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path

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

from aezoo.threads import usable_cores

SHARED = {
    "sizes": [384, 192, 16],
    "activation": "silu",
    "batch_size": 128,
    "learning_rate": 1e-3,
    "schedule": "constant",
}
FAMILIES: dict[str, dict[str, object]] = {
    "vae": {},
    "iwae": {"draws": 5},
    "aae": {"critic": [128, 128], "weight": 0.01},
}


def report(family: str, ours: list[Timing], theirs: list[Timing]) -> None:
    print_row(
        family,
        *(f"{statistics.median(each.seconds for each in side):.1f}" for side in (ours, theirs)),
        ratio(ours, theirs),
        *(f"{side[0].error:.4f}" for side in (ours, theirs)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=FAMILIES, help="these families")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--rows", type=int, default=60_000, help="of the training pictures")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"))
    options = parser.parse_args()
    scripts = [
        [sys.executable, CONTENDERS / "family_with_aezoo.py"],
        [peers_python(options.peers), CONTENDERS / "with_pythae.py"],
    ]
    environment = {"JAX_PLATFORMS": "cpu", "JAX_ENABLE_COMPILATION_CACHE": "0"}
    threads = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    environment |= dict.fromkeys(threads, str(usable_cores()))
    print(f"{hardware()}; {options.rows:,} pictures, {options.epochs} epochs\n")
    print_heading("Family", "aezoo, s", "pythae, s", "Its time over ours (range)", "Our MSE", "Its")
    for family in options.only or FAMILIES:
        settings = json.dumps(SHARED | FAMILIES[family] | {"epochs": options.epochs})
        arguments = [family, options.data, options.rows, settings]
        rounds = [
            [timed(*script, *arguments, **environment) for script in scripts]
            for _ in range(options.rounds)
        ]
        report(family, *map(list, zip(*rounds, strict=True)))


if __name__ == "__main__":
    main()
