"""Our side. Usage: with_aezoo.py WORK DATA. Prints seconds, accuracy and the limit as JSON."""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from idx import mnist

import aezoo

MNIST = str(Path(sys.argv[2], "mnist"))
FIRST_LAYER, WEIGHTS = 784 * 128, 2 * (784 * 128 + 128 * 64 + 64 * 32)


def seconds(call: Callable[[], Any]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def rate(times: int) -> float:
    """Floating-point operations a second, in large float32 products."""
    square = jax.numpy.ones((2048, 2048))
    taken = [seconds(lambda: (square @ square).block_until_ready()) for _ in range(times)]
    return 2 * 2048**3 / float(np.median(taken))


def fit(combination: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as store:
        row = aezoo.run(combination, data=MNIST, store=store).iloc[0]
    return {"seconds": row["fit_seconds"]} | {k: row[k] for k in ["accuracy"] if k in row}


def bank() -> dict[str, float]:
    # A weight takes a multiply and an add in each of three passes; the input needs no gradient.
    arithmetic = 100 * 60_000 * (6 * WEIGHTS - 2 * FIRST_LAYER)
    before, result, after = rate(40), fit("residual-ae"), rate(40)
    return result | {"limit": 2 * arithmetic / (before + after)}


def bank_repeats() -> dict[str, float]:
    """The fit times of all the repeats together. Their number is the third argument."""
    repeats = int(sys.argv[3])
    with tempfile.TemporaryDirectory() as store:
        row = aezoo.run("residual-ae", data=MNIST, store=store, repeats=repeats).iloc[0]
    return {"seconds": repeats * row["fit_seconds"], "accuracy": row["accuracy"]}


def denoiser() -> dict[str, float]:
    aezoo.register(combinations={"alone": {"encoder": "denoiser", "decoder": "denoiser"}})
    return fit("alone")


def conv() -> dict[str, float]:
    """All of `aezoo.fit`: the network, the rows' codes, the mixture on them, and calibration."""
    (x, y), (test_x, test_y) = (mnist(sys.argv[2], part) for part in ("train", "t10k"))
    started = time.perf_counter()
    model = aezoo.fit((x.reshape(-1, 28, 28), y), "residual-conv")
    taken = time.perf_counter() - started
    return {"seconds": taken, "accuracy": np.mean(model.class_scores(test_x).argmax(1) == test_y)}


def predict(rows: int) -> Callable[[], Any]:
    """Through `Model.class_scores`, from bytes in memory. The weights' values cost nothing."""
    x = np.random.default_rng(0).integers(0, 256, (10_000, 28, 28), dtype=np.uint8)
    settings = {"class-autoencoder.epochs": 1}
    model = aezoo.fit((x[:200], np.arange(200) % 10), "residual-ae", settings=settings)
    return lambda: model.class_scores(x[:rows])


def predict_many() -> dict[str, float]:
    call = predict(10_000)
    taken, rates = np.transpose([(seconds(call), rate(3)) for _ in range(25)])
    return {"seconds": np.median(taken), "limit": 10 * 10_000 * 2 * WEIGHTS / np.median(rates)}


def predict_one() -> dict[str, float]:
    call = predict(1)
    return {"seconds": np.median([seconds(call) for _ in range(500)])}


WORK = {
    "bank": bank,
    "bank-repeats": bank_repeats,
    "stack": lambda: fit("sae-layer3"),
    "denoiser": denoiser,
    "conv": conv,
    "predict": predict_many,
    "one-row": predict_one,
}
print(json.dumps(WORK[sys.argv[1]]()))
