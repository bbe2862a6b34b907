"""Whether a model file's parts agree. Its checksums only show that each part is as it was saved.

Nothing is compiled or run here: the stages are traced on shapes alone.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from flax import nnx

from aezoo.data import limits
from aezoo.errors import explain
from aezoo.pipeline import Fitted, Stage
from aezoo.pipeline.calibration import Calibration
from aezoo.pipeline.faults import UNKNOWN
from aezoo.pipeline.fitting import check_seed
from aezoo.pipeline.sampling import decoder_of
from aezoo.pipeline.stage import limited_draws
from aezoo.recipes import Spec
from aezoo.series import Series
from aezoo.training.devices import standard_settings

Rows = jax.ShapeDtypeStruct

_ROWS, _STEPS = 2, 64
_DRAWS_AN_ARRAY, _SPARE_DRAWS = 4, 256
"""A layer draws about one random key for each of its arrays."""


@standard_settings()
def check_consistency(fitted: Fitted) -> None:
    """Raise a ValueError that says which parts disagree."""
    chain, count = fitted.chain, len(fitted.classes)
    slots = {*chain.encoders, chain.decoder, chain.head} - {None}
    if not slots or slots != chain.stages.keys() or (chain.classifier and chain.detector):
        raise ValueError("its stages are not those of its combination")
    if count > limits.CLASSES:
        raise ValueError(f"it has {count:,} classes, and the limit is {limits.CLASSES:,}")
    if len(set(fitted.classes) - {""}) < count or len(fitted.label_values) not in (0, count):
        raise ValueError("its classes do not have one label each")
    if len(fitted.class_counts) not in (0, count):
        raise ValueError("its classes do not have one count of rows each")
    check_seed(fitted.seed)
    if fitted.calibration:
        _check_calibration(fitted.calibration, count, math.prod(fitted.preparation.shape))
    _check_chain(fitted)
    _check_code_mixtures(fitted)
    _check_faults(fitted)


def _check_faults(fitted: Fitted) -> None:
    faults, calibration = fitted.chain.faults, fitted.calibration
    if bool(calibration and calibration.with_faults is not None) != bool(faults):
        raise ValueError("its calibration is not of its confirmed faults")
    if not faults:
        return
    stage = fitted.chain.stages[str(fitted.chain.classifier)]
    kinds = set(range(len(faults.kinds)))
    if not (
        fitted.chain.detects
        and all(np.isfinite(array).all() for array in faults.arrays().values())
        and set(faults.clusters.kinds.tolist()) == kinds
        and not {*fitted.classes, UNKNOWN} & faults.kinds.keys()
        and {len(each) for each in faults.likeness} == {len(kinds)}
        and len({len(each) for each in faults.clusters}) == 1
    ):
        raise ValueError("the arrays of its confirmed faults do not agree")
    with _blamed_on("its confirmed faults"):
        rows = Rows((_ROWS, *stage.spec.input_shape), np.float32), Rows((_ROWS,), np.float32)
        jax.eval_shape(fitted.chain.traceable().judged, *rows)


def _check_code_mixtures(fitted: Fitted) -> None:
    shape, traced = tuple(fitted.preparation.shape), set()
    for name, mixture in (fitted.code_mixtures or {}).items():
        weights, means, factors, deviations, noise = mixture
        count, code = weights.size, means.shape[1:]
        if not (
            all(array.dtype.kind == "f" and np.isfinite(array).all() for array in mixture)
            and weights.shape == means.shape[:1] == (count,)
            and factors.shape[:1] + factors.shape[2:] == deviations.shape == means.shape
            and noise.shape in ((count, 0), (count, *shape))
            and (weights > 0).all()
            and math.isclose(weights.sum(), 1)
        ):
            raise ValueError("the arrays of its mixture of codes do not agree")
        with _blamed_on("the mixture of codes"):
            decode = decoder_of(fitted, name).decode
            # A bank may have thousands of classes, whose codes are nearly always alike.
            if code not in traced:
                drawn = jax.eval_shape(decode, Rows((_ROWS, *code), np.float32))
                if drawn.shape[1:] != shape:
                    raise ValueError(f"it draws shape {drawn.shape[1:]}")
            traced.add(code)


def _check_calibration(calibration: Calibration, classes: int, features: int) -> None:
    labels, starts = calibration.labels, calibration.category_features
    scores = calibration.novelty, calibration.live_novelty, calibration.with_faults
    shapes = {each.shape for each in (labels, *scores) if each is not None}
    if shapes != {(labels.size,)} or labels.dtype.kind != "i":
        raise ValueError("its calibration arrays do not have one entry for each held-out row")
    paired = starts.shape == calibration.new_category_rates.shape == (starts.size,)
    if not paired or starts.dtype.kind != "i" or ((starts < 0) | (starts >= features)).any():
        raise ValueError("its calibration is not of its columns")
    if calibration.temperature <= 0:
        raise ValueError("its calibration has no positive temperature")
    if not classes or ((labels < 0) | (labels >= classes)).any():
        raise ValueError("its calibration rows are not of its classes")


def _check_chain(fitted: Fitted) -> None:
    """Each stage's spec is checked before the stage is built, as building trusts its sizes."""
    chain, shape, count = fitted.chain, tuple(fitted.preparation.shape), len(fitted.classes)
    samples = Spec(shape, shape, count, fitted.preparation.bounded, kind=fitted.preparation.kind)
    checked: set[str] = set()

    def answer(name: str, method: str, x: Rows, spec: Spec) -> Rows:
        if name not in checked:
            _check_spec(name, chain.stages[name].spec, spec, name == chain.classifier)
            checked.add(name)
        with _blamed_on(name):
            if chain.series_detector:  # which is not traced, so a short series stands in
                series = Series.of(np.zeros((_STEPS, shape[-1])))
                return Rows(chain.series_detector.step_scores(series, live=False).shape, np.float32)
            return _traced(chain.stages[name], method, x)

    x, spec = Rows((_ROWS, *shape), np.float32), samples
    last_input = x, spec
    for name in chain.encoders:
        last_input, x = (x, spec), answer(name, "encode", x, spec)
        spec = samples.of_codes(x.shape[1:])
    if chain.decoder:
        x, spec = answer(chain.decoder, "decode", x, samples.of_decoder(x.shape[1:])), samples
        if x.shape[1:] != shape:
            raise ValueError(f"its samples have shape {shape}, and its decoder draws {x.shape[1:]}")
    elif chain.head in chain.encoders:
        x, spec = last_input
    if chain.classifier:
        scores = answer(chain.classifier, "class_scores", x, spec).shape[1:]
        if scores != (count,):
            raise ValueError(f"it has {count} classes, and a sample's scores have shape {scores}")
    if chain.detector and (
        count != 1 or answer(chain.detector, "anomaly_scores", x, spec).ndim != 1
    ):
        raise ValueError("its detector does not give one score a sample, for one class")


def _check_spec(name: str, stored: Spec, needed: Spec, classifies: bool) -> None:
    # An encoder is told of no classes, or of those that there were before any was added or dropped.
    classes = needed.classes if classifies else min(max(stored.classes, 0), limits.CLASSES)
    if stored.classes != classes:
        raise ValueError(f'its labels are not those of the stage "{name}"')
    if replace(stored, units=(), column_widths=()) != replace(needed, classes=classes):
        raise ValueError(f'the stage "{name}" was not made for the samples or codes that reach it')
    if len(stored.units) not in (0, stored.features):
        raise ValueError(f'the stage "{name}" does not have one unit for each feature')
    widths = stored.column_widths
    if widths and (min(widths) < 1 or sum(widths) != len(stored.units)):
        raise ValueError(f'the columns of the stage "{name}" do not add up to its features')


def _traced(stage: Stage, method: str, rows: Rows) -> Rows:
    """The shape and dtype of `method`'s answer."""
    with limited_draws(_DRAWS_AN_ARRAY * len(stage.weights) + _SPARE_DRAWS):
        graph, state = nnx.split(stage.model)

    def call(state: Any, x: jax.Array) -> Any:
        return getattr(nnx.merge(graph, state, copy=True), method)(x)

    traced = jax.make_jaxpr(call)(state, rows)
    values = (value.aval for equation in traced.eqns for value in equation.outvars)
    largest = max((math.prod(getattr(value, "shape", ())) for value in values), default=0)
    if largest > limits.VALUES:
        raise ValueError(f"it would need an array of {largest:,} values")
    [answer] = traced.out_avals
    return Rows(answer.shape, answer.dtype)


@contextmanager
def _blamed_on(name: str) -> Iterator[None]:
    try:
        yield
    # A plugin's code may raise anything on arrays that it did not make.
    except Exception as error:
        raise ValueError(
            f'the arrays of "{name}" do not fit its settings, or its plugin has changed '
            f"({explain(error).rstrip('.')})"
        ) from error
