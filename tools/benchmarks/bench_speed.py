"""Time aezoo beside PyTorch, Keras and scikit-learn, and beside the machine's limit.

    python tools/benchmarks/bench_speed.py DATA [--only bank stack] [--rounds 3] [--peers .venv-peers]

DATA holds mnist/, letter/ and penguins/. Each contender runs in a fresh process, taking turns, so
a ratio compares times from the same round. The peers get an environment of their own.

With --gpu it times aezoo on a GPU, beside its own repeats and the same machine's CPU, and needs no
peers. An accuracy that differs between rounds is shown as a range.
"""

import argparse
import json
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import venv
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent / "contenders"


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


def timed(command: list[str], environment: dict[str, str]) -> Timing:
    measured = [sys.executable, str(HERE / "measure.py"), *command]
    done = subprocess.run(measured, capture_output=True, text=True, env=environment, check=False)
    if done.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
    lines = re.findall(r'^\{".*\}$', done.stdout, re.MULTILINE)
    own = {key: value for line in lines for key, value in json.loads(line).items()}
    output = done.stdout + done.stderr
    said = re.search(r'accuracy(?: |": \{\s*"mean": )(\d\.\d+)', output)
    accuracy = own.get("accuracy", said and float(said[1]))
    seconds = own.get("seconds", own["whole"])
    limit, error = own.get("limit"), own.get("error")
    return Timing(seconds, own["megabytes"], accuracy, limit, error, own["cpu"], output)


def peers_python(folder: Path) -> str:
    """The interpreter of the peers' environment, which is made if it is missing."""
    if not folder.exists():
        venv.create(folder, with_pip=True)
        subprocess.run([folder / "bin/pip", "install", "-r", HERE / "requirements.txt"], check=True)
    return str(folder / "bin/python")


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    processor = named[1] if named else platform.processor()
    return f"{processor}, {os.cpu_count()} cores, {platform.system()}"


def contests(data: Path, peers: str, scratch: Path) -> dict[str, dict[str, list[str]]]:
    """Commands by contest and contender. Ours comes first."""

    def script(name: str, work: str) -> list[str]:
        python = sys.executable if name == "aezoo" else peers
        return [python, str(HERE / f"with_{name}.py"), work, str(data)]

    def aezoo(*arguments: object) -> list[str]:
        return [sys.executable, "-m", "aezoo", *map(str, arguments)]

    def imports(names: str) -> list[str]:
        return [sys.executable, "-c", f"import {names}"]

    model = scratch / "model.aezoo"
    quick = ("run", "residual-gradients-svd", "--data", data / "mnist", "--force")
    return {
        "bank": {
            "aezoo": script("aezoo", "bank"),
            "PyTorch": script("torch", "bank"),
            "PyTorch, torch.compile": script("torch", "bank-compiled"),
            "PyTorch, a thread a class": script("torch", "bank-threads"),
            "Keras": script("keras", "bank"),
            "Keras on JAX, steps_per_execution": script("keras", "bank-jax"),
        },
        "stack": {"aezoo": script("aezoo", "stack"), "PyTorch": script("torch", "stack")},
        "denoiser": {"aezoo": script("aezoo", "denoiser"), "PyTorch": script("torch", "denoiser")},
        "conv": {
            "aezoo": script("aezoo", "conv"),
            "PyTorch": script("torch", "conv"),
            "PyTorch, bfloat16": script("torch", "conv-bfloat16"),
        },
        "to-99": {
            "aezoo": aezoo(*quick, "--store", scratch / "runs", "--format", "json"),
            "Keras convnet": script("keras", "convnet"),
        },
        "predict": {"aezoo": script("aezoo", "predict")},
        "one-row": {"aezoo": script("aezoo", "one-row")},
        "letter": {
            "aezoo": aezoo("fit", data / "letter", "-o", scratch / "letter.aezoo"),
            "SVM grid search": script("sklearn", "letter"),
        },
        "help": {"aezoo": aezoo("--help"), "import jax": imports("jax")},
        "small-predict": {
            "aezoo": aezoo("predict", model, data / "penguins/test.csv"),
            "its imports": imports("jax, flax.nnx, orbax.checkpoint, pandas, pydantic, typer"),
        },
    }


def gpu_contests(data: Path, scratch: Path) -> dict[str, dict[str, list[str]]]:
    """The same, for what matters on a GPU."""
    aezoo, work = [sys.executable, "-m", "aezoo"], [sys.executable, str(HERE / "with_aezoo.py")]

    def beside_cpu(*arguments: object) -> dict[str, list[str]]:
        command = [*aezoo, *map(str, arguments)]
        return {"aezoo": command, "on the CPU": ["env", "JAX_PLATFORMS=cpu", *command]}

    classic = ["run", "classic", "--repeats", "1", "--data", str(data / "mnist"), "--force"]
    return {
        "classic": {"aezoo": [*aezoo, *classic, "--store", str(scratch / "runs"), "--format=json"]},
        "bank": {
            "aezoo": [*work, "bank-repeats", str(data), "1"],
            "20 repeats": [*work, "bank-repeats", str(data), "20"],
        },
        "conv": {"aezoo": [*work, "conv", str(data)]},
        "table": beside_cpu("fit", data / "penguins/train.csv", "-o", scratch / "table.aezoo"),
        "pictures": beside_cpu("fit", data / "mnist", "-o", scratch / "pictures.aezoo"),
    }


def report(name: str, timings: dict[str, list[Timing]]) -> None:
    ours = timings["aezoo"]
    if limits := [Timing(each.limit) for each in ours if each.limit]:
        timings = timings | {"the limit": limits}
    for contender, rounds in timings.items():
        ratios = [theirs.seconds / own.seconds for theirs, own in zip(rounds, ours, strict=True)]
        spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        peaks = [each.megabytes for each in rounds if each.megabytes]
        accuracies = sorted({each.accuracy for each in rounds if each.accuracy})
        cells = [
            name,
            contender,
            f"{statistics.median(each.seconds for each in rounds):.3g}",
            "" if rounds is ours else spread,
            f"{max(peaks):,.0f}" if peaks else "",
            " to ".join(f"{each:.4f}" for each in accuracies[:1] + accuracies[1:][-1:]),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", help="these contests")
    parser.add_argument("--against", nargs="+", help="only these contenders")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"))
    parser.add_argument("--gpu", action="store_true", help="the contests for a GPU")
    options = parser.parse_args()
    print(f"{hardware()}\n")
    print("| Work | Contender | Seconds | Its time over ours (range) | Peak MB | Accuracy |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if options.gpu:
            every = gpu_contests(options.data, scratch)
        else:
            every = contests(options.data, peers_python(options.peers), scratch)
        for name in options.only or every:
            wanted = options.against and {"aezoo", *options.against}
            commands = {k: v for k, v in every[name].items() if not wanted or k in wanted}
            timings: dict[str, list[Timing]] = {contender: [] for contender in commands}
            for turn in range(options.rounds):
                # Every round starts with no compiled code, whoever's it is.
                caches = ("XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR")
                environment = os.environ | dict.fromkeys(caches, str(scratch / f"{name}-{turn}"))
                if name == "small-predict":
                    rows, model = options.data / "penguins/train.csv", scratch / "model.aezoo"
                    timed([*commands["aezoo"][:3], "fit", str(rows), "-o", str(model)], environment)
                    timed(commands["aezoo"], environment)
                for contender, command in commands.items():
                    timings[contender].append(timed(command, environment))
            report(name, timings)


if __name__ == "__main__":
    main()
