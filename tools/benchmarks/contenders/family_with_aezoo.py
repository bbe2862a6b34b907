"""Our side of with_pythae.py, with the same arguments. It times all of `aezoo.fit`."""

import json
import sys
import time

import numpy as np
from idx import mnist

import aezoo
from aezoo import fit

FAMILY, DATA, ROWS, SETTINGS = *sys.argv[1:3], int(sys.argv[3]), json.loads(sys.argv[4])

aezoo.register(  # which also imports the plugins
    models={"timed": {"recipe": FAMILY, **SETTINGS}},
    combinations={"timed": {"encoder": "timed", "decoder": "timed"}},
)
x, test = (mnist(DATA, part)[0].reshape(-1, 28, 28) for part in ("train", "t10k"))
started = time.perf_counter()
model = fit(x[:ROWS], "timed")
seconds = time.perf_counter() - started
error = np.mean((model.reconstruct(test).reshape(test.shape) - test) ** 2)
print(json.dumps({"seconds": seconds, "error": float(error)}))
