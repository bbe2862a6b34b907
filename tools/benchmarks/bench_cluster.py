"""What one job costs the user's process, which is the part of a sweep that workers cannot share.

python tools/benchmarks/bench_cluster.py DATA [--jobs 8]
"""

import argparse
import pickle
import tempfile
import time
from pathlib import Path

import aezoo
from aezoo.datasets import locate
from aezoo.registry import Registry
from aezoo.runner.benchmark import Benchmark, Draw


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data")
    parser.add_argument("--jobs", type=int, default=8)
    options = parser.parse_args()
    benchmark = Benchmark.read(locate(options.data, Registry.load()), (), need_labels=True)
    print(f"data for each worker: {len(pickle.dumps(benchmark.split(Draw()))) / 1e6:.0f} MB")

    def cost(jobs: int) -> tuple[float, float]:
        with tempfile.TemporaryDirectory() as store:
            # The scheduler runs in other threads of this process, and is counted with it.
            started = time.process_time()
            settings = {"mlp.epochs": 1}
            aezoo.run(
                "mlp", data=options.data, repeats=jobs, settings=settings, store=store, workers=2
            )
            seconds = time.process_time() - started
            return seconds, sum(path.stat().st_size for path in Path(store).rglob("*")) / 1e6

    cost(1)  # imports
    few, many = cost(2), cost(2 + options.jobs)
    seconds, megabytes = ((b - a) / options.jobs for a, b in zip(few, many, strict=True))
    print(f"each further job: {seconds:.2f} s of this process's CPU, {megabytes:.1f} MB stored")


if __name__ == "__main__":
    main()
