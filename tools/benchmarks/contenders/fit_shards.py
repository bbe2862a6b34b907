"""Fit topk-ae, score it and save it, and print the seconds of a step.

    fit_shards.py FOLDER|ROWS.npy WIDTH ACTIVE MODEL

A folder of shards gets one pass, whose whole time counts, less compiling. They are dropped from
the system's cache every second, as they would be if they were larger than memory. One file is read
into memory and gets two passes, of which only the second counts.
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


def main(source: Path, width: int, active: int, output: Path) -> None:
    if streamed := source.is_dir():
        os.sync()  # only what has reached the disk can be dropped
        threading.Thread(target=keep_out_of_the_cache, args=[source], daemon=True).start()
    given = {"width": width, "active": active, "epochs": 1 if streamed else 2, "batch_size": BATCH}
    ends: dict[int, float] = {}
    model = aezoo.fit(
        source if streamed else np.load(source),
        "topk-ae",
        kind="activations",
        settings={f"topk-ae.{name}": value for name, value in given.items()},
        score=streamed,
        callback=lambda event: ends.setdefault(event.epoch, time.perf_counter()),
    )
    model.save(output)
    taken = model.fitted.duration
    seconds = taken.seconds - taken.compile_seconds if streamed else ends[2] - ends[1]
    print(json.dumps({"seconds": seconds / math.ceil(model.fitted.train_size / BATCH)}))


main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]))
