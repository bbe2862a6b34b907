"""Fewer nodes for the same answers, since onnxruntime takes time over each as it loads a file."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes
from onnxscript.optimizer import optimize
from onnxscript.rewriter import rewrite
from onnxscript.rewriter.pattern import RewriteRule
from onnxscript.rewriter.rules.common import expand_before_binary_op_rules

from aezoo.export.graph import Builder, put_before

_ROUNDS = 2
"""A round finds shapes that let the next one do more."""

_RULES = [
    RewriteRule(
        lambda op, x: op.Not(op.Equal(x, x)),
        lambda op, x: op.IsNaN(x),
        lambda _, x: x.dtype is not None and x.dtype.is_floating_point(),
    ),
    RewriteRule(
        lambda op, x, axes, shape: op.Reshape(op.Squeeze(x, axes), shape),
        lambda op, x, axes, shape: op.Reshape(x, shape),
        lambda _, x, axes, shape: shape.const_value is not None and shape.const_value.numpy().all(),
        remove_nodes=False,
    ),
]


def simplify(model: ir.Model) -> None:
    rename(model.graph)
    for node in list(model.graph.all_nodes()):
        if node.op_type == "Loop":
            _hoist_invariants(node)
    optimize(model)
    for _ in range(_ROUNDS):
        for node in list(model.graph.all_nodes()):
            if node.op_type == "Slice":
                _gather_one_entry(node)
        rename(model.graph)
        rewrite(model, [*expand_before_binary_op_rules.rules, *_RULES])
        for body in model.graph.subgraphs():  # which the optimiser leaves out of this pass
            passes.CommonSubexpressionEliminationPass()(ir.Model(body, ir_version=model.ir_version))
        rename(model.graph)
        optimize(model)
    passes.DeduplicateHashedInitializersPass()(model)
    # The optimiser keeps constants that only its discarded subgraphs read, and onnxruntime warns.
    used = {value for node in model.graph.all_nodes() for value in node.inputs}
    for value in set(model.graph.initializers.values()) - used - set(model.graph.outputs):
        del model.graph.initializers[value.name]
    passes.ClearMetadataAndDocStringPass()(model)


def rename(graph: ir.Graph, public: Sequence[str] = ()) -> None:
    """Give the inputs and the outputs their `public` names, and all else short ones of its own."""
    taken = set(public)
    spare = (name for number in count() if (name := f"~{number}") not in taken)
    names = dict(zip([*graph.inputs, *graph.outputs], public, strict=bool(public)))
    for each in (graph, *graph.subgraphs()):
        made = (value for node in each for value in node.outputs)
        for value in (*each.inputs, *each.initializers.values(), *made):
            names.setdefault(value, next(spare))
    ir.convenience.rename_values(list(names), list(names.values()))
    for node in graph.all_nodes():
        node.name = None


def _hoist_invariants(loop: ir.Node) -> None:
    """Let a loop's body read what it never changes from outside itself.

    jax2onnx passes the weights from step to step, and onnxruntime would copy them each time.
    """
    body = loop.attributes["body"].as_graph()
    inputs, outputs = list(loop.inputs), list(loop.outputs)
    for index in reversed(range(len(inputs) - 2)):
        source = body.outputs[1 + index]
        while (node := source.producer()) and node.op_type == "Identity":
            source = node.inputs[0]
        if source is body.inputs[2 + index]:
            del body.outputs[1 + index]
            outer = inputs.pop(2 + index)
            body.inputs.pop(2 + index).replace_all_uses_with(outer, replace_graph_outputs=True)
            outputs.pop(index).replace_all_uses_with(outer, replace_graph_outputs=True)
    lighter = ir.node("Loop", inputs, {"body": body}, num_outputs=len(outputs))
    ir.convenience.replace_nodes_and_values(
        loop.graph, loop, [loop], [lighter], outputs, lighter.outputs
    )


def _gather_one_entry(node: ir.Node) -> None:
    """`x[i]` comes as a slice whose corners are computed, and one Gather does the same."""
    x, starts, stops, *_ = node.inputs
    adding, joining = stops.producer(), starts.producer()
    if not (adding and adding.op_type == "Add" and adding.inputs[0] is starts and x.shape):
        return
    corner = joining.inputs if joining and joining.op_type == "Concat" else [starts]
    moving = [axis for axis, start in enumerate(corner) if not _holds(start, [0])]
    if len(moving) != 1 or len(corner) != len(x.shape) or len(node.inputs) > 4:
        return
    (axis,) = moving
    sizes = [*x.shape[:axis], 1, *x.shape[axis + 1 :]]
    if _holds(adding.inputs[1], sizes) and _holds(node.inputs[3], range(len(sizes))):
        op = Builder()
        entry = op("Gather", x, _unwrapped(op, corner[axis], x.shape[axis]), axis=axis)
        entry.dtype, entry.shape = x.dtype, ir.Shape(sizes)
        put_before(node, op)
        node.outputs[0].replace_all_uses_with(entry, replace_graph_outputs=True)


def _unwrapped(op: Builder, index: ir.Value, size: int) -> ir.Value:
    """JAX adds `size` to a negative index, which Gather does by itself."""
    node = index.producer()
    while node and node.op_type in ("Cast", "Unsqueeze"):
        node = node.inputs[0].producer()
    if node and node.op_type == "Where":
        negative, wrapped, plain = node.inputs
        if _is(negative, "Less", plain, 0) and _is(wrapped, "Add", plain, size):
            return op("Unsqueeze", plain, [0])
    return index


def _is(value: ir.Value, operator: str, first: ir.Value, second: int) -> bool:
    node = value.producer()
    return (
        bool(node)
        and node.op_type == operator
        and node.inputs[0] is first
        and _holds(node.inputs[1], second)
    )


def _holds(value: ir.Value, numbers: Any) -> bool:
    return value.const_value is not None and np.array_equal(value.const_value.numpy(), numbers)
