"""From a JAX function to a whole ONNX file.

jax2onnx converts the function for a block of a fixed number of rows, since models are written for
batches of a known size. The file takes any number of rows, and loops over such blocks.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx_ir as ir
from jax.extend.core import Jaxpr, jaxpr_as_fun, jaxprs_in_params
from jax2onnx import to_onnx

from aezoo.export.graph import IR_VERSION, OPSET, OUTPUTS, Builder, put_before, typed
from aezoo.export.simplifying import rename, simplify

Values = dict[str, ir.Value]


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


def assembled(
    interface: Any, classes: Sequence[str], whole: Values, with_gaps: Values | None
) -> ir.Model:
    """The file that takes an `Interface`'s inputs.

    `whole` and `with_gaps` are the outputs of `converted` graphs for those two kinds of row.
    """
    inputs = [typed(dtype, ("rows", *shape)) for dtype, shape in interface.inputs.values()]
    types = {name: (value.dtype, ["rows", *value.shape[1:]]) for name, value in whole.items()}
    op = Builder(*inputs)
    samples = interface.joined(op, inputs)
    if with_gaps:
        found = _either(op, samples, interface.incomplete(op, samples), with_gaps, whole)
    else:
        found = _in_blocks(op, samples, whole)
    if "prediction" in found:
        found["prediction"] = op("Gather", op.texts(classes), found["prediction"])
        types["prediction"] = ir.DataType.STRING, ["rows"]
    names = [name for name in OUTPUTS if name in found]
    for name in names:
        found[name].dtype, found[name].shape = types[name][0], ir.Shape(types[name][1])
        op.graph.outputs.append(found[name])

    model = ir.Model(op.graph, ir_version=IR_VERSION, producer_name="aezoo")
    simplify(model)
    rename(model.graph, [*interface.inputs, *names])
    return model


def _either(
    op: Builder, samples: ir.Value, chosen: ir.Value, for_chosen: Values, for_others: Values
) -> Values:
    """The `chosen` rows go through one graph and the rest through another, and all keep order."""
    first = _in_blocks(op, op("Compress", samples, chosen, axis=0), for_chosen)
    second = _in_blocks(op, op("Compress", samples, op("Not", chosen), axis=0), for_others)
    ones = op("Cast", chosen, to=ir.DataType.INT64)
    among_chosen = op("CumSum", ones, 0, exclusive=1)
    among_others = op("CumSum", op("Sub", 1, ones), 0, exclusive=1)
    places = op("Where", chosen, among_chosen, op("Add", op("ReduceSum", ones), among_others))
    both = {name: op("Concat", first[name], second[name], axis=0) for name in first}
    return {name: op("Gather", value, places) for name, value in both.items()}


def _in_blocks(op: Builder, samples: ir.Value, of_block: Values) -> Values:
    """A graph's outputs for all the rows. The last row is repeated to fill the last block."""
    body = next(iter(of_block.values())).graph
    block = body.inputs.pop()
    size, rows = block.shape[0], op("Shape", samples, end=1)

    step, going = typed(np.int64, ()), typed(bool, ())
    inner = Builder()
    places = inner("Add", inner("Mul", step, size), np.arange(size))
    own = inner("Gather", samples, inner("Min", places, op("Sub", rows, 1)))
    own.type, own.shape = block.type, block.shape
    body.inputs.extend([step, going])
    body.append(go_on := ir.node("Identity", [going]))
    body.outputs[:] = [*go_on.outputs, *of_block.values()]
    block.replace_all_uses_with(own, replace_graph_outputs=True)
    put_before(body[0], inner)

    steps = op("Squeeze", op("Div", op("Add", rows, size - 1), size))
    stacks = op.several(len(of_block), "Loop", steps, True, body=body)
    return {
        name: op("Slice", op("Reshape", stack, [-1, *value.shape[1:]]), [0], rows)
        for (name, value), stack in zip(of_block.items(), stacks, strict=True)
    }
