"""Our side of with_saelens.py, with the same arguments. It times all of `aezoo.fit`."""

import json
import sys
import time

import numpy as np

import aezoo
from aezoo import fit

FAMILY, ROWS, SETTINGS, FOLDER = sys.argv[1:]

aezoo.register(models={FAMILY: json.loads(SETTINGS)})  # which also imports the plugins
x = np.load(ROWS).astype(np.float32)
started = time.perf_counter()
model = fit(x, FAMILY)
print(json.dumps({"seconds": time.perf_counter() - started}))
model.export(FOLDER, format="saelens")
