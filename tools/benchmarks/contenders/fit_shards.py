"""Fit topk-ae, score it and save it, and print the seconds of a step in the last epoch.

    fit_shards.py FOLDER|ROWS.npy MODEL WIDTH ACTIVE EPOCHS

One file is read into memory. A folder's shards are dropped from the system's cache every second,
as they would be if they were larger than memory.
"""

import json
import math
import os
import sys
import threading
import time
from pathlib import Path

import numpy as np

import aezoo

BATCH = 1024


def keep_out_of_the_cache(folder: Path) -> None:
    while True:
        for path in folder.iterdir():
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        time.sleep(1)


def main(source: Path, output: Path, width: int, active: int, epochs: int) -> None:
    if streamed := source.is_dir():
        os.sync()  # only what has reached the disk can be dropped
        threading.Thread(target=keep_out_of_the_cache, args=[source], daemon=True).start()
    given = {"width": width, "active": active, "epochs": epochs, "batch_size": BATCH}
    ends: dict[int, float] = {}
    model = aezoo.fit(
        source if streamed else np.load(source),
        "topk-ae",
        kind="activations",
        settings={f"topk-ae.{name}": value for name, value in given.items()},
        score=True,
        callback=lambda event: ends.setdefault(event.epoch, time.perf_counter()),
    )
    model.save(output)
    seconds = ends[epochs] - ends[epochs - 1]
    print(json.dumps({"seconds": seconds / math.ceil(model.fitted.train_size / BATCH)}))


main(*map(Path, sys.argv[1:3]), *map(int, sys.argv[3:]))
