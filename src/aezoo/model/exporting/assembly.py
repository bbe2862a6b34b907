"""The whole file: graphs for a fixed number of rows, within one that takes any number.

Models are written for batches of a known size, so each graph is the body of a loop over blocks.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from aezoo.model.exporting.building import IR_VERSION, Builder, put_before, typed
from aezoo.model.exporting.interface import Interface
from aezoo.model.exporting.outputs import OUTPUTS
from aezoo.model.exporting.simplifying import rename, simplify
from aezoo.model.exporting.tables import TableInterface

Values = dict[str, ir.Value]


def assembled(
    interface: Interface, classes: Sequence[str], whole: Values, with_gaps: Values | None
) -> ir.Model:
    """`whole` and `with_gaps` are the outputs of graphs for those two kinds of row."""
    inputs = [typed(dtype, ("rows", *shape)) for dtype, shape in interface.inputs.values()]
    types = {name: (value.dtype, ["rows", *value.shape[1:]]) for name, value in whole.items()}
    op = Builder(*inputs)
    samples = interface.joined(op, inputs)
    if with_gaps:
        assert isinstance(interface, TableInterface)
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
