"""A JAX function as an ONNX graph, by jax2onnx."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import onnx_ir as ir
from jax.extend.core import Jaxpr, jaxpr_as_fun, jaxprs_in_params
from jax2onnx import to_onnx

from aezoo.model.exporting.building import OPSET, Builder, put_before

_DECOMPOSITIONS = {"cholesky", "eig", "eigh", "lu", "qr", "svd", "triangular_solve"}
_MOST_DECOMPOSED = 256
"""ONNX has none of those, so jax2onnx spells them out number by number, which can take hours."""


def converted(function: Callable[[Any], Any], rows: jax.ShapeDtypeStruct) -> Any:
    """What `function` gives for `rows`, with an output of one ONNX graph in place of each array.

    jax2onnx replaces much of `jax.numpy` and Flax while it traces. The function is traced before
    that, so that what is converted is what `predict` runs.
    """
    with jax.enable_x64(True):
        jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(rows)
        _refuse_large_decompositions(jaxpr.jaxpr)
        cumsum = jnp.cumsum
        try:
            model = to_onnx(jaxpr_as_fun(jaxpr), [rows], opset=OPSET, return_mode="ir")
        finally:
            jnp.cumsum = cumsum  # jax2onnx leaves its own in its place
    for node in list(model.graph.all_nodes()):
        if node.op_type == "MaxPool":
            _pool_in_three_dimensions(node)
    for value, shape in zip(model.graph.outputs, jax.tree.leaves(shapes), strict=True):
        value.shape = ir.Shape(shape.shape)
    return jax.tree.unflatten(jax.tree.structure(shapes), model.graph.outputs)


def _refuse_large_decompositions(jaxpr: Jaxpr) -> None:
    for equation in jaxpr.eqns:
        if (name := equation.primitive.name) in _DECOMPOSITIONS:
            matrices: Any = equation.invars[0].aval
            if matrices.size > _MOST_DECOMPOSED:
                raise NotImplementedError(f"ONNX has no operator for {name}.")
        for inner in jaxprs_in_params(equation.params):
            _refuse_large_decompositions(inner)


def _pool_in_three_dimensions(node: ir.Node) -> None:
    """jax2onnx pools over every axis of a batch of pictures, and onnxruntime takes only three."""
    sizes = {name: list(each.value) for name, each in node.attributes.items()}
    rank, (x,), (pooled,) = len(sizes["kernel_shape"]), node.inputs, node.outputs
    pads = sizes.pop("pads", [0] * 2 * rank)
    if rank != 4 or pads[0] or pads[rank] or any(each[0] != 1 for each in sizes.values()):
        return
    op, kept = Builder(), {name: each[1:] for name, each in sizes.items()}
    by_picture = op("MaxPool", op("Squeeze", x, [0]), pads=pads[1:rank] + pads[rank + 1 :], **kept)
    pooled.replace_all_uses_with(op("Unsqueeze", by_picture, [0]))
    put_before(node, op)
    node.graph.remove(node, safe=True)
