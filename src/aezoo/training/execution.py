"""How training uses the machine. None of it changes what is learned, except by rounding."""

import os
from dataclasses import dataclass
from typing import Self

from aezoo.training.devices import accelerated, main_device

_HOST_BYTES = 2**28
"""On a CPU the device's copy of the rows doubles the memory, which only small data is worth."""


@dataclass(frozen=True)
class Execution:
    """The choices that depend on the machine.

    Attributes:
        accelerated: Whether trainings of one structure are stacked under `vmap`, and a call of the
            compiled loop takes many epochs. If not, each has a thread, and a call takes one.
        device_bytes: Rows that take more than this reach the device in chunks.
        checkpoint_seconds: The least time between two checkpoints.
        devices: How many devices each batch is sharded over.
    """

    accelerated: bool = False
    device_bytes: int = _HOST_BYTES
    checkpoint_seconds: float = 10.0
    devices: int = 1

    @classmethod
    def default(cls) -> Self:
        """What suits this machine, unless the user's environment variables say otherwise."""
        memory = (main_device().memory_stats() or {}).get("bytes_limit", 4 * _HOST_BYTES)
        return cls(
            accelerated(),
            int(os.environ.get("AEZOO_DEVICE_BYTES", memory // 4)),
            float(os.environ.get("AEZOO_CHECKPOINT_SECONDS", cls.checkpoint_seconds)),
            int(os.environ.get("AEZOO_DEVICES", cls.devices)),
        )
