"""Converting a model, checking the result, and saving it."""

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np
import onnx_ir as ir

from aezoo.data.pictures.preparation import PicturePreparation
from aezoo.data.tables.preparation import TablePreparation
from aezoo.errors import AezooError
from aezoo.files import replacing
from aezoo.model.exporting.assembly import assembled
from aezoo.model.exporting.conversion import converted
from aezoo.model.exporting.interface import Interface
from aezoo.model.exporting.outputs import outputs
from aezoo.model.exporting.pictures import PictureInterface
from aezoo.model.exporting.tables import TableInterface
from aezoo.model.exporting.verification import Check, session_of
from aezoo.model.predictions import predicted_classes, rejection_of
from aezoo.pipeline import Chain, Fitted
from aezoo.pipeline.calibration import Rejection
from aezoo.pipeline.chain import TracedStage
from aezoo.progress import log
from aezoo.settings import is_outside

_BLOCK, _BLOCK_WITH_GAPS, _BLOCK_VALUES = 16, 1, 2**16
"""The rows that the file answers at once. One row takes as long as a block, so they are few."""
_MOST_BYTES = 2**31 - 2**25
"""Protobuf's limit on a whole file, less room for the graph."""


def export(fitted: Fitted, path: Path, false_reject_rate: float | None) -> None:
    """See `Model.export`."""
    for name, stage in fitted.chain.stages.items():
        if is_outside(stage.recipe):
            raise AezooError(
                f'cannot export {fitted.combination}: "{name}" is a model of another library, '
                "and only those written in JAX can be converted."
            )
    stages = fitted.chain.stages.values()
    _refuse_past_the_limit(fitted, (array for each in stages for array in each.weights.values()))
    rejection = None if false_reject_rate is None else rejection_of(fitted, false_reject_rate)
    interface = _interface(fitted)
    whole = _graph(fitted, rejection, interface, gaps=False)
    with_gaps = (
        _graph(fitted, rejection, interface, gaps=True) if fitted.chain.marginalises else None
    )
    with _refusing(fitted, "its ONNX graph does not run"):
        model = assembled(interface, fitted.classes, whole, with_gaps)
        model.producer_version = version("aezoo")
        facts = _metadata(fitted, false_reject_rate) | interface.metadata
        model.metadata_props.update({key: json.dumps(value) for key, value in facts.items()})
        # A graph may hold more than the model's arrays, such as a product of two of them.
        constants = (value for graph in model.graphs() for value in graph.initializers.values())
        _refuse_past_the_limit(fitted, (value.const_value for value in constants))
        file = ir.to_proto(model).SerializeToString()
        fault = Check(fitted, rejection, interface).disagreement(session_of(file))
    if fault:
        raise AezooError(f"cannot export {fitted.combination}: in onnxruntime, {fault}.")
    with replacing(path) as scratch:
        scratch.write_bytes(file)
    names = ", ".join(output.name for output in model.graph.outputs)
    log.info("The file gives %s, and agrees with the model.", names)


def _interface(fitted: Fitted) -> Interface:
    if isinstance(fitted.preparation, PicturePreparation):
        return PictureInterface(fitted.preparation)
    assert isinstance(fitted.preparation, TablePreparation)
    interface = TableInterface(fitted.preparation)
    for name, column in zip(interface.inputs, fitted.preparation.columns, strict=True):
        if name != column.name:
            log.warning('An input cannot be called "%s", so it is "%s".', column.name, name)
    return interface


def _graph(
    fitted: Fitted, rejection: Rejection | None, interface: Interface, *, gaps: bool
) -> dict[str, ir.Value]:
    """The outputs for one block of rows: whole ones, or for a chain that marginalises, any."""
    traced = replace(fitted, chain=fitted.chain.traceable(gaps=gaps))

    def of_block(samples: Any) -> dict[str, Any]:
        filled, marks = interface.prepared(samples)
        x = traced.chain.model_input(filled, marks if gaps else None)
        return outputs(traced, rejection, interface.restored, x, marks)

    dtype, shape = interface.sample
    size = np.clip(_BLOCK_VALUES // math.prod(shape), 1, _BLOCK_WITH_GAPS if gaps else _BLOCK)
    with _refusing(fitted, "it cannot be converted to ONNX"):
        try:
            return converted(of_block, jax.ShapeDtypeStruct((int(size), *shape), dtype))
        except Exception:
            _refuse_the_stage_at_fault(fitted, traced.chain, gaps)
            raise


def _refuse_the_stage_at_fault(fitted: Fitted, traced: Chain, gaps: bool) -> None:
    """Convert, one by one, the methods that `traced` was asked for."""
    for name, stage in traced.stages.items():
        assert isinstance(stage, TracedStage)
        for (method, _), x in stage.rows.items():
            alone = partial(fitted.chain.traceable(gaps=gaps).stages[name].apply, method)
            with _refusing(fitted, f'{method} of "{name}" cannot be converted to ONNX'):
                converted(alone, jax.ShapeDtypeStruct(x.shape, x.dtype))


def _refuse_past_the_limit(fitted: Fitted, arrays: Iterable[Any]) -> None:
    if (size := sum(array.nbytes for array in arrays)) > _MOST_BYTES:
        raise AezooError(
            f"cannot export {fitted.combination}: its arrays take {size / 2**30:.2f} GB, and an "
            "ONNX file holds less than 2 GB. Fit a smaller model, or use this one through aezoo."
        )


def _metadata(fitted: Fitted, false_reject_rate: float | None) -> dict[str, Any]:
    return {
        "combination": fitted.combination,
        "classes": predicted_classes(fitted),
        "balanced": fitted.balanced,
        "false_reject_rate": false_reject_rate,
    }


@contextmanager
def _refusing(fitted: Fitted, fault: str) -> Iterator[None]:
    """A plugin's code and the converter may raise anything."""
    try:
        yield
    except (AezooError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise AezooError(f"cannot export {fitted.combination}: {fault}. {cause}") from error
