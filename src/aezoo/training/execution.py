"""How training uses the machine. None of it changes what is learned."""

import os
from dataclasses import dataclass
from typing import Self

import jax

_HOST_BYTES = 2**28
"""On a CPU the device's copy of the rows doubles the memory, which only small data is worth."""


@dataclass(frozen=True)
class Execution:
    """The choices that depend on the machine.

    Attributes:
        vmap: Whether trainings of one structure are stacked, or each has a thread.
        device_bytes: Rows that take more than this reach the device in chunks.
        checkpoint_seconds: The least time between two checkpoints.
    """

    vmap: bool = False
    device_bytes: int = _HOST_BYTES
    checkpoint_seconds: float = 10.0

    @classmethod
    def default(cls) -> Self:
        """What suits this machine, unless the user's environment variables say otherwise."""
        memory = (jax.devices()[0].memory_stats() or {}).get("bytes_limit", 4 * _HOST_BYTES)
        return cls(
            bool(int(os.environ.get("AEZOO_BATCH_CLASSES", jax.default_backend() != "cpu"))),
            int(os.environ.get("AEZOO_DEVICE_BYTES", memory // 4)),
            float(os.environ.get("AEZOO_CHECKPOINT_SECONDS", cls.checkpoint_seconds)),
        )
