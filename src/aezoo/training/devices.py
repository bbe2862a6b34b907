"""How work uses the machine: on which devices, within what memory, and with which JAX settings.

Beside a GPU, small work stays on the host, where it compiles much sooner. None of these choices
changes what is learned, except by rounding.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding, SingleDeviceSharding

from aezoo.errors import AezooError
from aezoo.xla import refuse_if_forked

SMALL_VALUES = 2**23
"""Closed-form work on fewer values than this is small."""
_HOST_BYTES = 2**28
"""On a CPU the device's copy of the rows doubles the memory, which only small data is worth."""

_main: ContextVar[Any] = ContextVar("main_device", default=None)


def accelerated() -> bool:
    """Whether to work as suits a GPU, in few programs and long calls. A CPU can be asked to.

    Trainings of one structure are then stacked under `vmap`, and a call of the compiled loop takes
    many epochs. Otherwise each training has a thread, and a call takes one epoch.
    """
    return bool(int(os.environ.get("AEZOO_BATCH_CLASSES", jax.default_backend() != "cpu")))


@dataclass(frozen=True, kw_only=True)
class Execution:
    """The limits within which a training runs.

    Attributes:
        device_bytes: Rows that take more than this reach the device in chunks.
        checkpoint_seconds: The least time between two checkpoints.
        devices: How many devices each batch is sharded over.
    """

    device_bytes: int = _HOST_BYTES
    checkpoint_seconds: float = 10.0
    devices: int = 1

    @classmethod
    def default(cls) -> Self:
        """What suits this machine, unless the user's environment variables say otherwise."""
        memory = (_main_device().memory_stats() or {}).get("bytes_limit", 4 * _HOST_BYTES)
        return cls(
            device_bytes=int(os.getenv("AEZOO_DEVICE_BYTES", memory // 4)),
            checkpoint_seconds=float(os.getenv("AEZOO_CHECKPOINT_SECONDS", cls.checkpoint_seconds)),
            devices=int(os.getenv("AEZOO_DEVICES", cls.devices)),
        )


@contextmanager
def standard_settings() -> Iterator[None]:
    """The JAX settings that models are written for, in this block and this thread alone.

    A seed then gives one model whatever the host program has set. Its checks for NaN and for rank
    promotion stay in force, since they change no number and help a plugin's author.
    """
    refuse_if_forked()
    # A GPU rounds the inputs of float32 products to ten bits unless it is told not to.
    precision = None if jax.default_backend() == "cpu" else "highest"
    with (
        jax.enable_x64(False),
        jax.default_matmul_precision(precision),
        jax.numpy_dtype_promotion("standard"),
        jax.default_prng_impl("threefry2x32"),
        jax.threefry_partitionable(True),
        jax.transfer_guard("allow"),
    ):
        yield


@contextmanager
def placed(*, small: bool) -> Iterator[Any]:
    """A block whose default device, which it yields, is the host's CPU or the main device."""
    token = _main.set(main := _main_device())
    device = (_host() or main) if small else main
    try:
        # Naming the device that is already the default would compile everything a second time.
        with nullcontext() if device == _default_device() else jax.default_device(device):
            yield device
    finally:
        _main.reset(token)


def replicated(devices: int) -> Sharding:
    """A copy on each of this many devices, from the main one on. Their axis is named "batch"."""
    main = _main_device()
    if devices == 1:
        return SingleDeviceSharding(main)
    found = [main, *(each for each in jax.local_devices(backend=main.platform) if each != main)]
    if not 1 <= devices <= len(found):
        raise AezooError(f"AEZOO_DEVICES must be from 1 to {len(found)} here, not {devices}.")
    return NamedSharding(Mesh(np.array(found[:devices]), ("batch",)), PartitionSpec())


def _main_device() -> Any:
    """JAX's default device, as it was outside any block of `placed`."""
    return _main.get() or _default_device()


def _default_device() -> Any:
    chosen = jax.default_device.value
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str | None) else chosen


@cache
def _host() -> Any:
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves it out
        return None
