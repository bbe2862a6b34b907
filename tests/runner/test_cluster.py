"""A real scheduler and worker processes, all on loopback, each in a folder of its own."""

import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from distributed import Client

from aezoo.records import Store
from aezoo.runner.cluster.connection import connect
from aezoo.threads import usable_cores

pytestmark = pytest.mark.usefixtures("small", "as_on_a_cpu")

LOOPBACK = ("--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0")
RUN = (
    "run",
    "sae-layer2",
    "sae-layer1",
    "residual-ae",
    "mine",
    "--data",
    "rows.npz",
    "--repeats",
    2,
)
PLUGIN = """
from dataclasses import dataclass
import aezoo
from aezoo_plugins.references import Pca

@dataclass(frozen=True)
class Mine(Pca):
    components: int = 2

class Costly:
    ranked_by, on_request = "cost", True

    def per_row(self, outputs):
        return {}

    def scores(self, experiment, rows):
        return {"cost": aezoo.Score(7.0)}

@aezoo.hookimpl
def aezoo_tasks():
    return {"costly": Costly()}

@aezoo.hookimpl
def aezoo_recipes():
    return {"mine": Mine}

@aezoo.hookimpl
def aezoo_combinations():
    return {"mine": {"encoder": "mine"}}
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def cluster(tmp_path_factory):
    """cluster(environment, ...) starts a worker for each, and gives the address and the workers."""
    with ExitStack() as stack:

        def start(*arguments, **environment):
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *arguments, *LOOPBACK],
                cwd=tmp_path_factory.mktemp("machine"),
                env=os.environ | environment,
                stderr=subprocess.DEVNULL,
            )
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        def build(*environments):
            port = free_port()
            address = f"tcp://127.0.0.1:{port}"
            start("scheduler", "--port", str(port))
            options = ("worker", address, "--nthreads", "1", "--no-nanny")
            workers = [start(*options, **environment) for environment in environments]
            with Client(address, timeout=120) as client:
                client.wait_for_workers(len(workers), timeout=120)
            return address, workers

        yield build


def fitted(finished):
    return int(re.search(r"Fitted (\d+) new", finished.err)[1])


def test_a_worker_killed_in_mid_run_loses_nothing(cli, cluster, numbers):
    Path("idea.py").write_text(PLUGIN)
    Path("registry.toml").write_text('plugins = ["idea.py"]' + Path("registry.toml").read_text())
    address, workers = cluster({}, {})
    runs_at_the_kill = []

    def kill_one():
        deadline = time.monotonic() + 240
        while not list(Path("aezoo-runs/stages").glob("[0-9a-f]*")) and time.monotonic() < deadline:
            time.sleep(0.01)
        workers[0].kill()
        runs_at_the_kill.append(len(Store(Path("aezoo-runs")).run_ids()))

    killer = threading.Thread(target=kill_one)
    killer.start()
    remote = cli(*RUN, "--scheduler", address)
    killer.join()
    local = cli(*RUN, "--store", "local")
    assert runs_at_the_kill[0] < len(numbers()) == 8
    assert numbers() == numbers("local")
    assert fitted(remote) == fitted(local)
    assert fitted(cli("run", "mine", *RUN[5:], "--task", "costly", "--scheduler", address)) == 0
    assert numbers()["mine", "", 1, 0][0]["cost"] == 7
    assert fitted(cli(*RUN[:4], *RUN[5:], "--test-noise", 1)) == 0  # the stages came back too


def test_workers_choose_what_a_local_search_chooses(cli):
    tuned = (
        "run",
        "svm",
        "--data",
        "rows.npz",
        "--tune",
        7,
        "--search",
        "svm.parameters.C=1e-3..1.0",
    )
    cli(*tuned, "--workers", 2)
    cli(*tuned, "--store", "local")
    remote, local = (
        {
            path.parent.name: json.loads(path.read_text())["value"]
            for path in Path(store).rglob("trial.json")
        }
        for store in ("aezoo-runs", "local")
    )
    assert len(remote) > 7 and remote == local
    [first], [second] = (Store(Path(store)).records() for store in ("aezoo-runs", "local"))
    assert first.tuning.chosen == second.tuning.chosen


def test_a_worker_without_a_plugin_or_with_another_version_is_reported_first(
    cli, cluster, tmp_path, monkeypatch
):
    for version in ("1", "2"):
        info = tmp_path / version / f"stranger-{version}.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: stranger\nVersion: {version}\n"
        )
        (info / "entry_points.txt").write_text("[aezoo]\nstranger = stranger_plugin\n")
        (info.parent / "stranger_plugin.py").write_text(PLUGIN)
    address, _ = cluster({}, {"PYTHONPATH": str(tmp_path / "2")})
    monkeypatch.syspath_prepend(tmp_path / "1")
    said = cli("run", "mlp", "mine", "--data", "rows.npz", "--scheduler", address, status=2).err
    assert 'lacks plugin "stranger"' in said
    assert 'has plugin "stranger" at stranger 2' in said
    assert not Path("aezoo-runs/stages").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="reads the workers' sockets and cores")
def test_local_workers_listen_on_loopback_only_and_share_out_the_cores():
    with connect(2, None) as client:
        client.wait_for_workers(2)
        cores = list(client.run(os.sched_getaffinity, 0).values())
        processes = [psutil.Process(), *map(psutil.Process, client.run(os.getpid).values())]
        sockets = [each for process in processes for each in process.net_connections()]
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
    assert cores[0] | cores[1] == os.sched_getaffinity(0)
    assert len(os.sched_getaffinity(0)) == 1 or not cores[0] & cores[1]


@pytest.mark.optimised
def test_local_workers_give_the_numbers_of_one_process(cli, numbers):
    cli(*RUN[:4], *RUN[5:], "--workers", 2)
    cli(*RUN[:4], *RUN[5:], "--store", "local")
    assert numbers() == numbers("local")


@pytest.mark.skipif(usable_cores() != 2, reason="the order of sums depends on the cores")
def test_a_worker_with_one_core_of_two_rounds_as_a_local_run_does():
    def column_sums():
        import jax.numpy as jnp
        import numpy as np

        return jnp.sum(np.random.default_rng(0).random((256, 784), np.float32), axis=0).tolist()

    with connect(2, None) as client:
        assert list(client.run(column_sums).values()) == [column_sums()] * 2
