"""Kill `aezoo run` at random moments, and check that nothing is lost and no number changes.

python tools/release/kill_runs.py [--kills 20] [-- ARGUMENTS OF aezoo run]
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


def finish(process: subprocess.Popen[str], timeout: float | None, blow: int) -> tuple[bool, str]:
    """Whether the process had to be killed, and what it said."""
    try:
        said = process.communicate(timeout=timeout)[1]
    except subprocess.TimeoutExpired:
        process.send_signal(blow)
        return True, process.communicate()[1]
    if process.returncode:
        raise SystemExit(said)
    return False, said


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("arguments", nargs="*")
    options = parser.parse_args()
    rng = random.Random(options.seed)
    # A background job ignores Ctrl-C, and would pass that on. A handler is not passed on.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as folder:
        unbroken, started = Path(folder, "unbroken"), time.perf_counter()
        finish(start(unbroken, options.arguments), None, 0)
        # Starting up and compiling are done again after every kill, so there is room for more.
        longest = 6 + 3 * (time.perf_counter() - started) / options.kills
        kills = resumed = 0
        while kills < options.kills:
            broken, killed = Path(folder, f"after-{kills}-{time.time()}"), True
            while killed:
                before = numbers(broken)
                timeout = rng.uniform(1, longest) if kills < options.kills else None
                blow = signal.SIGINT if kills % 4 == 3 else signal.SIGKILL
                killed, said = finish(start(broken, options.arguments), timeout, blow)
                kills, resumed = kills + killed, resumed + said.count("resumes after epoch")
                if not before.items() <= (after := numbers(broken)).items():
                    raise SystemExit(f"kill {kills} lost or changed a finished run")
                print(f"{kills} kills: {len(after)} runs stored", file=sys.stderr)
            if after != numbers(unbroken):
                raise SystemExit("the numbers differ from those of the unbroken run")
    print(f"{kills} kills, {resumed} trainings resumed; all {len(after)} runs match.")


if __name__ == "__main__":
    main()
