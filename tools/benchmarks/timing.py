"""What the benchmarks share: timing a whole process, the peers' environment, and Markdown rows."""

import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import venv
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

CONTENDERS = Path(__file__).absolute().parent / "contenders"
AEZOO = (sys.executable, "-m", "aezoo")


@dataclass(frozen=True)
class Timing:
    seconds: float
    """What the contender timed itself, which leaves out imports and reading; or else the whole."""
    megabytes: float | None = None
    accuracy: float | None = None
    limit: float | None = None
    """The seconds that its arithmetic would take at the machine's rate, measured beside it."""
    error: float | None = None
    """An autoencoder's mean squared error on the test rows."""
    cpu: float | None = None
    """The processor seconds of the whole process, over all cores."""
    output: str = ""


def timed(
    *command: object, folder: Path | None = None, cold: bool = True, **variables: str
) -> Timing:
    """Run `command` in `folder`, with these environment variables.

    If `cold`, the user's cache is hidden from it, with all compiled code and downloads.
    """
    words = list(map(str, command))
    with tempfile.TemporaryDirectory() as empty:
        done = subprocess.run(
            [sys.executable, CONTENDERS / "measure.py", *words],
            capture_output=True,
            text=True,
            cwd=folder,
            env=os.environ | ({"XDG_CACHE_HOME": empty} if cold else {}) | variables,
            check=False,
        )
    if done.returncode:
        raise SystemExit(f"{' '.join(words)} failed:\n{done.stderr[-2000:]}")
    lines = re.findall(r'^\{".*\}$', done.stdout, re.MULTILINE)
    own = {key: value for line in lines for key, value in json.loads(line).items()}
    output = done.stdout + done.stderr
    said = re.search(r'accuracy(?: |": \{\s*"mean": )(\d\.\d+)', output)
    accuracy = own.get("accuracy", said and float(said[1]))
    seconds = own.get("seconds", own["whole"])
    limit, error = own.get("limit"), own.get("error")
    return Timing(seconds, own["megabytes"], accuracy, limit, error, own["cpu"], output)


def peers_python(folder: Path, listed: str = "requirements.txt") -> str:
    """The interpreter of the peers' environment, which is made if it is missing."""
    if not folder.exists():
        venv.create(folder, with_pip=True)
        subprocess.run([folder / "bin/pip", "install", "-r", CONTENDERS / listed], check=True)
    return str(folder.absolute() / "bin/python")


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    processor = named[1] if named else platform.processor()
    return f"{processor}, {os.cpu_count()} cores, {platform.system()}"


def ratio(ours: Iterable, theirs: Iterable) -> str:
    """Their seconds over ours, round by round: the median, and the range."""
    ratios = [other.seconds / own.seconds for own, other in zip(ours, theirs, strict=True)]
    return f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def print_heading(*titles: str) -> None:
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
