"""Where work runs. Beside a GPU, small work stays on the host, where it compiles much sooner."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding, SingleDeviceSharding

from aezoo.errors import AezooError

SMALL_VALUES = 2**23
"""Closed-form work on fewer values than this is small."""

_main: ContextVar[Any] = ContextVar("main_device", default=None)


def accelerated() -> bool:
    """Whether to work as suits a GPU, in few programs and long calls. A CPU can be asked to."""
    return bool(int(os.environ.get("AEZOO_BATCH_CLASSES", jax.default_backend() != "cpu")))


def main_device() -> Any:
    """JAX's default device, as it was outside any block of `placed`."""
    return _main.get() or _default_device()


@contextmanager
def placed(*, small: bool) -> Iterator[Any]:
    """A block whose default device, which it yields, is the host's CPU or the main device."""
    token = _main.set(main := main_device())
    device = (_host() or main) if small else main
    try:
        # Naming the device that is already the default would compile everything a second time.
        with nullcontext() if device == _default_device() else jax.default_device(device):
            yield device
    finally:
        _main.reset(token)


def replicated(devices: int) -> Sharding:
    """A copy on each of this many devices, from the main one on. Their axis is named "batch"."""
    main = main_device()
    if devices == 1:
        return SingleDeviceSharding(main)
    found = [main, *(each for each in jax.local_devices(backend=main.platform) if each != main)]
    if not 1 <= devices <= len(found):
        raise AezooError(f"AEZOO_DEVICES must be from 1 to {len(found)} here, not {devices}.")
    return NamedSharding(Mesh(np.array(found[:devices]), ("batch",)), PartitionSpec())


def _default_device() -> Any:
    chosen = jax.default_device.value
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str | None) else chosen


@cache
def _host() -> Any:
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves it out
        return None
