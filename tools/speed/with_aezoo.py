"""Our side. Usage: with_aezoo.py WORK DATA. Prints seconds and accuracy as JSON.

WORK is a combination to fit on MNIST, or one of the measures below.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import aezoo

MNIST = str(Path(sys.argv[2], "mnist"))


def typical(call: Callable[[], Any], times: int) -> float:
    """The median, after one call that compiles."""
    seconds = []
    for _ in range(times + 1):
        started = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - started)
    return float(np.median(seconds[1:]))


def limit(flops: float) -> dict[str, float]:
    """The time that this much arithmetic takes at the rate of large float32 products."""
    square = jax.numpy.ones((2048, 2048))
    rate = 2 * 2048**3 / typical(lambda: (square @ square).block_until_ready(), 30)
    return {"seconds": flops / rate, "gflops": rate / 1e9}


def fit(combination: str, **settings: Any) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as store:
        row = aezoo.run(combination, data=MNIST, store=store, settings=settings).iloc[0]
    return {"seconds": row["fit_seconds"]} | {k: row[k] for k in ["accuracy"] if k in row}


def predict(rows: int, times: int) -> dict[str, float]:
    """Through `Model.class_scores`, from bytes in memory. The weights' values cost nothing."""
    rng = np.random.default_rng(0)
    x = rng.integers(0, 256, (10_000, 28, 28), dtype=np.uint8)
    settings = {"class-autoencoder.epochs": 1}
    model = aezoo.fit((x[:200], np.arange(200) % 10), "residual-ae", settings=settings)
    return {"seconds": typical(lambda: model.class_scores(x[:rows]), times)}


def denoiser() -> dict[str, float]:
    aezoo.register(combinations={"alone": {"encoder": "denoiser", "decoder": "denoiser"}})
    return fit("alone")


def conv() -> dict[str, float]:
    """The encoder of residual-conv, which is nearly all of its time, for 3 of its 14 epochs."""
    aezoo.register(combinations={"alone": {"classifier": "conv-encoder"}})
    return fit("alone", **{"conv-encoder.epochs": 3})


FIRST_LAYER, WEIGHTS = 784 * 128, 2 * (784 * 128 + 128 * 64 + 64 * 32)
WORK = {
    # A weight takes a multiply and an add in each of three passes; the input needs no gradient.
    "fit-limit": lambda: limit(100 * 60_000 * (6 * WEIGHTS - 2 * FIRST_LAYER)),
    "predict-limit": lambda: limit(10 * 10_000 * 2 * WEIGHTS),
    "predict": lambda: predict(10_000, 9),
    "predict-one": lambda: predict(1, 500),
    "denoiser": denoiser,
    "conv": conv,
}
print(json.dumps(WORK.get(sys.argv[1], lambda: fit(sys.argv[1]))()))
