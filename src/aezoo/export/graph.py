"""Adding operators to an ONNX graph, and what a kind of data adds: the file's inputs."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import onnx_ir as ir

from aezoo.data import Samples

OPSET, IR_VERSION = 21, 10
"""Those of onnxruntime 1.18."""

OUTPUTS = (
    "prediction",
    "scores",
    "probabilities",
    "anomaly_score",
    "anomaly_map",
    "code",
    "reconstruction",
    "rejected",
)
"""The names of all that a file may give, in order."""


class Builder:
    """`op("Add", x, 1)` appends that operator to `op.graph`. Plain values become constants."""

    def __init__(self, *inputs: ir.Value) -> None:
        self.graph = ir.Graph(inputs, [], nodes=[], opset_imports={"": OPSET}, name="aezoo")

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> ir.Value:
        return self.several(1, operator, *operands, **attributes)[0]

    def several(
        self, outputs: int, operator: str, *operands: Any, **attributes: Any
    ) -> Sequence[ir.Value]:
        """For an operator that has this many `outputs`."""
        inputs = [
            each if each is None or isinstance(each, ir.Value) else self.constant(each)
            for each in operands
        ]
        node = ir.node(operator, inputs, attributes, num_outputs=outputs)
        self.graph.append(node)
        return node.outputs

    def constant(self, value: Any) -> ir.Value:
        return self("Constant", value=ir.tensor(np.asarray(value)))

    def texts(self, texts: Sequence[str]) -> ir.Value:
        encoded = np.array([text.encode() for text in texts], object)
        return self("Constant", value=ir.StringTensor(encoded))


def put_before(node: ir.Node, op: Builder) -> None:
    """Move all that `op` has built into the graph of `node`."""
    op.graph.remove(built := list(op.graph))
    node.prepend(built)


def typed(dtype: Any, shape: Sequence[int | str], name: str | None = None) -> ir.Value:
    """An input of a graph, with one of NumPy's types."""
    return ir.val(name, ir.DataType.from_numpy(np.dtype(dtype)), ir.Shape(shape))


class Interface(Protocol):
    """What the file of one kind of data takes, and how that reaches the model.

    The inputs are first joined as one array, the *samples*, which holds no text. Where samples can
    have gaps, a further method, `incomplete(op, samples)`, gives (rows,) whether each has any.
    """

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
