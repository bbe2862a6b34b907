"""Kill `aezoo run` at random moments, and check that nothing is lost and no number changes.

python tools/kill_runs.py [--kills 20] [-- ARGUMENTS OF aezoo run]
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from aezoo.records import Store


def start(store: Path, arguments: list[str]) -> subprocess.Popen[str]:
    command = [sys.executable, "-m", "aezoo", "run", *arguments, "--store", str(store)]
    environment = {"AEZOO_CHECKPOINT_SECONDS": "0.3"} | os.environ
    return subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )


def numbers(folder: Path) -> dict[str, Any]:
    """Every run's results, less its times. A run that is not whole is an error."""
    store, found = Store(folder), {}
    for run_id in store.run_ids():
        record = store.intact(run_id)
        if record is None or record.status != "finished":
            raise SystemExit(f"run {run_id} is damaged or has failed")
        metrics = {k: m.value for k, m in record.metrics.items() if not k.endswith("_seconds")}
        found[run_id] = metrics, [curve.loss for curve in record.curves]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("arguments", nargs="*")
    options = parser.parse_args()
    rng = random.Random(options.seed)
    with tempfile.TemporaryDirectory() as folder:
        unbroken, broken = Path(folder, "unbroken"), Path(folder, "broken")
        started = time.perf_counter()
        said = (process := start(unbroken, options.arguments)).communicate()[1]
        if process.returncode:
            raise SystemExit(said)
        # Starting up and compiling are done again after every kill, so there is room for more.
        longest = 3 + 3 * (time.perf_counter() - started) / options.kills
        kills = resumed = 0
        while True:
            before, process = numbers(broken), start(broken, options.arguments)
            try:
                said = process.communicate(
                    timeout=rng.uniform(1, longest) if kills < options.kills else None
                )[1]
            except subprocess.TimeoutExpired:
                process.send_signal(signal.SIGINT if kills % 4 == 3 else signal.SIGKILL)
                said, kills = process.communicate()[1], kills + 1
            else:
                if process.returncode:
                    raise SystemExit(said)
            resumed += said.count("resumes after epoch")
            if not before.items() <= (after := numbers(broken)).items():
                raise SystemExit(f"kill {kills} lost or changed a finished run")
            print(f"{kills} kills: {len(after)} runs stored", file=sys.stderr)
            if process.returncode == 0:
                break
        if after != numbers(unbroken):
            raise SystemExit("the numbers differ from those of the unbroken run")
    print(
        f"{kills} kills, {resumed} trainings resumed; all {len(after)} runs match the unbroken run."
    )


if __name__ == "__main__":
    main()
