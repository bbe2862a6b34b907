"""Time aezoo beside PyTorch, and beside the machine's limit.

    python tools/benchmarks/bench_speed.py DATA [--only bank stack] [--rounds 3] [--peers FOLDER]

DATA holds mnist/ and penguins/. Each contender runs in a fresh process, taking turns, so
a ratio compares times from the same round. The peers get an environment of their own.

With --gpu it times aezoo on a GPU, beside its own repeats and the same machine's CPU, and needs no
peers. An accuracy that differs between rounds is shown as a range.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from timing import (
    AEZOO,
    CONTENDERS,
    Timing,
    hardware,
    peers_python,
    print_heading,
    print_row,
    ratio,
    timed,
)

Contests = dict[str, dict[str, list[object]]]
"""Commands by contest and contender. Ours comes first."""


def contests(data: Path, peers: str) -> Contests:
    def ours(work: str) -> dict[str, list[object]]:
        return {"aezoo": [sys.executable, CONTENDERS / "with_aezoo.py", work, data]}

    def torch(work: str) -> list[object]:
        return [peers, CONTENDERS / "with_torch.py", work, data]

    return {
        "bank": ours("bank")
        | {"PyTorch": torch("bank"), "PyTorch, a thread a class": torch("bank-threads")},
        "stack": ours("stack") | {"PyTorch": torch("stack")},
        "denoiser": ours("denoiser") | {"PyTorch": torch("denoiser")},
        "conv": ours("conv")
        | {"PyTorch": torch("conv"), "PyTorch, bfloat16": torch("conv-bfloat16")},
        "predict": ours("predict"),
        "one-row": ours("one-row"),
        "help": {"aezoo": [*AEZOO, "--help"], "import jax": [sys.executable, "-c", "import jax"]},
    }


def gpu_contests(data: Path, scratch: Path) -> Contests:
    work = [sys.executable, CONTENDERS / "with_aezoo.py"]

    def beside_cpu(*arguments: object) -> dict[str, list[object]]:
        command = [*AEZOO, *arguments]
        return {"aezoo": command, "on the CPU": ["env", "JAX_PLATFORMS=cpu", *command]}

    classic = ["run", "classic", "--repeats", 1, "--data", data / "mnist", "--force"]
    return {
        "classic": {"aezoo": [*AEZOO, *classic, "--store", scratch / "runs", "--format=json"]},
        "bank": {
            "aezoo": [*work, "bank-repeats", data, 1],
            "20 repeats": [*work, "bank-repeats", data, 20],
        },
        "conv": {"aezoo": [*work, "conv", data]},
        "table": beside_cpu("fit", data / "penguins/train.csv", "-o", scratch / "table.aezoo"),
        "pictures": beside_cpu("fit", data / "mnist", "-o", scratch / "pictures.aezoo"),
    }


def report(name: str, timings: dict[str, list[Timing]]) -> None:
    ours = timings["aezoo"]
    if limits := [Timing(each.limit) for each in ours if each.limit]:
        timings = timings | {"the limit": limits}
    for contender, rounds in timings.items():
        peaks = [each.megabytes for each in rounds if each.megabytes]
        accuracies = sorted({each.accuracy for each in rounds if each.accuracy})
        print_row(
            name,
            contender,
            f"{statistics.median(each.seconds for each in rounds):.3g}",
            "" if rounds is ours else ratio(ours, rounds),
            f"{max(peaks):,.0f}" if peaks else "",
            " to ".join(f"{each:.4f}" for each in accuracies[:1] + accuracies[1:][-1:]),
        )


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
    print_heading(
        "Work", "Contender", "Seconds", "Its time over ours (range)", "Peak MB", "Accuracy"
    )
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if options.gpu:
            every = gpu_contests(options.data, scratch)
        else:
            every = contests(options.data, peers_python(options.peers))
        for name in options.only or every:
            wanted = options.against and {"aezoo", *options.against}
            commands = {k: v for k, v in every[name].items() if not wanted or k in wanted}
            timings: dict[str, list[Timing]] = {contender: [] for contender in commands}
            for _ in range(options.rounds):
                for contender, command in commands.items():
                    timings[contender].append(timed(*command))
            report(name, timings)


if __name__ == "__main__":
    main()
