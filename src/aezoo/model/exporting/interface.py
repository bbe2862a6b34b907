"""What the file of one kind of data takes, and how that reaches the model."""

from typing import Any, Protocol

import numpy as np
import onnx_ir as ir

from aezoo.data import Samples
from aezoo.model.exporting.building import Builder


class Interface(Protocol):
    """The inputs are first joined as one array, the *samples*, which holds no text."""

    @property
    def inputs(self) -> dict[str, tuple[Any, tuple[int, ...]]]:
        """By name, each input's type and the shape of one row."""

    @property
    def sample(self) -> tuple[Any, tuple[int, ...]]:
        """The type of the samples, and the shape of one."""

    @property
    def metadata(self) -> dict[str, Any]:
        """What a program has to know to make the inputs."""

    def joined(self, op: Builder, inputs: list[ir.Value]) -> ir.Value:
        """The samples."""

    def prepared(self, samples: Any) -> tuple[Any, Any]:
        """`Preparation.transform_with_gaps`, in JAX."""

    def restored(self, x: Any) -> Any:
        """Prepared values in their own units, in NumPy or JAX."""

    def made_up(self, rng: np.random.Generator) -> Any:
        """Data of every kind that the file must answer, in a form that `predict` takes."""

    def feeds(self, samples: Samples) -> list[np.ndarray]:
        """The inputs for data that `predict` has read."""
