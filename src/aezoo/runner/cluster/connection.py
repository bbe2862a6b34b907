"""Starting or joining a cluster, and making sure that its workers run the same code."""

import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import dask.config
from distributed import Client, LocalCluster, WorkerPlugin

from aezoo.errors import AezooError, explain
from aezoo.pipeline.cache import library_versions
from aezoo.registry import Combination, Plugins
from aezoo.registry.sources import core_digest, digest, source_digest
from aezoo.settings import nested

_LOOPBACK, _PATIENCE_SECONDS = "127.0.0.1", 60


@contextmanager
def connect(workers: int | None, scheduler: str | None) -> Iterator[Client]:
    with ExitStack() as stack:
        target: Any = scheduler
        if workers:
            stack.enter_context(_dask_changes_undone())
            # With no address at all, the dashboards would listen on every interface.
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host=_LOOPBACK,
                dashboard_address=f"{_LOOPBACK}:0",
                worker_dashboard_address=f"{_LOOPBACK}:0",
                memory_limit=0,
                silence_logs=logging.ERROR,
                plugins=[_Share(workers, _gpus())],
            )
            target = stack.enter_context(cluster)
        try:
            client = stack.enter_context(Client(target, timeout=10, set_as_default=False))
        except (OSError, ValueError) as error:
            raise AezooError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
        wait_for_a_worker(client)
        yield client


@contextmanager
def _dask_changes_undone() -> Iterator[None]:
    """Put back what a local cluster changes in this process.

    Each time that it starts a worker, it sets that worker's environment variables here. Its
    scheduler also appends to a list in Dask's configuration.
    """
    configured = dask.config.get("distributed.nanny.pre-spawn-environ")
    names = [*configured, "PYTHONHASHSEED", "__DASK_PARENT_PID", "DASK_PARENT"]
    before = {name: os.environ.get(name) for name in names}
    routes = "distributed.scheduler.http.routes"
    try:
        with dask.config.set({routes: list(dask.config.get(routes))}):
            yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def wait_for_a_worker(client: Client) -> None:
    try:
        client.wait_for_workers(1, timeout=_PATIENCE_SECONDS)
    except TimeoutError:
        raise AezooError(
            f"the scheduler has had no worker for {_PATIENCE_SECONDS} s. "
            "Finished runs are stored: start workers, and run the same command again."
        ) from None


def _gpus() -> list[str]:
    """Found without starting JAX, which would take their memory."""
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return [name for name in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if name]
    if not shutil.which("nvidia-smi"):
        return []
    listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    return [str(i) for i in range(sum(row.startswith("GPU") for row in listed.stdout.splitlines()))]


@dataclass
class _Share(WorkerPlugin):
    """Gives a local worker its share of the cores, and one GPU, before JAX starts in it."""

    workers: int
    gpus: list[str]

    def setup(self, worker: Any) -> None:
        index = int(worker.name)
        if self.gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = self.gpus[index % len(self.gpus)]
            os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        if hasattr(os, "sched_setaffinity"):
            cores = sorted(os.sched_getaffinity(0))
            share = cores[index % len(cores) :: self.workers]
            # With a single thread XLA sums in another order. A second on one core costs little.
            os.environ.setdefault("PJRT_NPROC", str(max(len(share), min(len(cores), 2))))
            for thread in Path("/proc/self/task").iterdir():
                os.sched_setaffinity(int(thread.name), share)


def pack(payload: Any) -> bytes:
    """Plugins from a local file or a notebook travel as code; installed ones, by name."""
    for name, module in list(sys.modules.items()):
        if name.startswith("aezoo_local_"):
            cloudpickle.register_pickle_by_value(module)
    return bytes(cloudpickle.dumps(payload))


class Packed:
    """Stands for `payload`, which travels as `pack` sends it and arrives as itself."""

    def __init__(self, payload: Any) -> None:
        self._payload = payload

    def __reduce__(self) -> tuple[Any, ...]:
        return cloudpickle.loads, (pack(self._payload),)


def _versions(plugins: Plugins) -> dict[str, str]:
    found = library_versions() | {"python": "{}.{}".format(*sys.version_info)}
    found["aezoo"] = f"source {core_digest('**/*.py')[:8]}"
    for name, plugin in plugins.loaded.items():
        code = [
            *(
                each
                for hook in ("recipes", "tasks", "kinds")
                for each in plugin.offers[hook].values()
            ),
            *(m.compute for m in plugin.offers["metrics"].values()),
        ]
        found[f'plugin "{name}"'] = (
            f"{plugin.origin}, source {digest([*map(source_digest, code)])[:8]}"
        )
    return found


def requirements(combinations: Iterable[Combination], plugins: Plugins) -> dict[str, str]:
    """What a worker must have: the libraries' versions, and the installed plugins in use."""
    recipes = (
        r for each in combinations for recipe in each.recipes.values() for r in nested(recipe)
    )
    used = {plugins.describe(recipe)["plugin"] for recipe in recipes}
    for hook in ("metrics", "tasks", "kinds"):
        used |= {name for name, plugin in plugins.loaded.items() if plugin.offers[hook]}
    installed = Plugins.discover([]).loaded
    needed = {
        name: plugin
        for name, plugin in installed.items()
        if name in used and plugin.origin != "aezoo.register"
    }
    return _versions(Plugins(needed))


_own_versions: dict[str, str] = {}


def differences(required: dict[str, str]) -> list[str]:
    """Run on a worker: how it falls short."""
    if not _own_versions:
        _own_versions.update(_versions(Plugins.discover([])))
    return [
        f"has {name} at {_own_versions[name]}, not {wanted}"
        if name in _own_versions
        else f"lacks {name}"
        for name, wanted in required.items()
        if _own_versions.get(name) != wanted
    ]


def _preflight(required: dict[str, str], packed: bytes) -> list[str]:
    if not (found := differences(required)):
        cloudpickle.loads(packed)
    return found


def check_workers(client: Client, required: dict[str, str], packed: bytes) -> None:
    """`packed` holds all the code that jobs will need."""
    answers = client.run(_preflight, required, packed, on_error="return")
    faults = []
    for address, answer in sorted(answers.items()):
        if isinstance(answer, BaseException):
            faults.append(f"worker {address} cannot load aezoo or a plugin: {explain(answer)}")
        elif answer:
            faults.append(f"worker {address} {'; '.join(answer)}.")
    if faults:
        raise AezooError("\n".join(faults[:10]))
