"""The one way to fit a combination. `run`, `fit` and the estimators all come here."""

import re
from dataclasses import asdict, dataclass, field

import numpy as np

from aezoo.data import (
    Preparation,
    stratified_split,
)
from aezoo.errors import AezooError, Diverged, Unsuitable
from aezoo.pipeline.cache import Fit, StageCache, recipe_digest, stage_key
from aezoo.pipeline.calibration import Calibration
from aezoo.pipeline.chain import Chain, Stage
from aezoo.pipeline.classwise import can_cross_fit, cross_fitted, held_out, scores_novelty
from aezoo.pipeline.context import Fitter
from aezoo.pipeline.fine_tuning import fine_tune
from aezoo.pipeline.prepared import Prepared
from aezoo.pipeline.timing import Duration, Stopwatch, total
from aezoo.protocols import Batch, Spec
from aezoo.records import Curve
from aezoo.registry import Combination
from aezoo.registry.sources import core_digest, digest

MOST_SEED = 2**31 - 1
_LEAST_CALIBRATION_ROWS = 200


@dataclass(frozen=True)
class Fitted:
    """A fitted combination, with all that is needed to apply it to new samples."""

    combination: str
    chain: Chain
    preparation: Preparation
    classes: tuple[str, ...]
    seed: int
    train_size: int
    durations: dict[str, Duration] = field(default_factory=dict)
    """By the key of each stage that it rests on."""
    curves: tuple[Curve, ...] = ()
    calibration: Calibration | None = None
    encoding: Duration = field(default_factory=Duration)
    """Spent turning the rows into the codes that later stages were fitted on."""
    label_values: tuple[bool | int | float | str, ...] = ()
    """Each class's label in the type that it was given in. If empty, the labels are text."""

    @property
    def duration(self) -> Duration:
        """The time of the whole fit, with each cached stage at what it first took."""
        return total(self.durations.values()) + self.encoding


def check_seed(seed: int) -> int:
    if not 0 <= seed <= MOST_SEED:
        raise AezooError(f"the seed must be from 0 to {MOST_SEED}, not {seed}.")
    return seed


def combination_digest(combination: Combination) -> str:
    """A digest of a combination's own code, settings and files."""
    names = list(combination.recipes)
    slots = (*combination.encoders, None, combination.decoder, combination.classifier)
    return digest(
        [recipe_digest(recipe) for recipe in combination.recipes.values()],
        [name and names.index(name) for name in slots],
        combination.fine_tune and asdict(combination.fine_tune),
        (combination.validation, combination.calibration),
    )


def combination_key(combination: Combination) -> str:
    """A digest of all but the data and the seed that decides how a combination is fitted."""
    return stage_key(combination_digest(combination), core_digest("data/**/*.py"))


def fit_combination(
    combination: Combination,
    train: Prepared,
    seed: int,
    cache: StageCache | None = None,
    *,
    calibrate: bool = False,
) -> Fitted:
    """With `calibrate`, a classifier that scores novelty is always made ready to reject."""
    if combination.uses_labels and train.data.y is None:
        raise Unsuitable(f"{combination.name} needs labels, and the data has none.")
    fitter = Fitter(cache or StageCache(), seed, train.classes)
    share = combination.calibration
    calibrate = scores_novelty(combination) and (calibrate or share > 0)
    if calibrate and not share and not can_cross_fit(combination):
        share = 0.1
    data, calibrating = train.data, None
    if calibrate and share:
        wanted = max(share * len(data.x), min(_LEAST_CALIBRATION_ROWS, len(data.x) / 5))
        data, calibrating = _hold_out(data, wanted / len(data.x), seed)
    data, validation = _hold_out(data, combination.validation, seed)
    validation = validation or (data if combination.validation else None)
    shape = tuple(train.preparation.shape)
    units = tuple(float(unit or 0) for unit in train.preparation.feature_units)
    samples = Spec(shape, shape, len(train.classes), train.preparation.bounded, units)
    chain = Chain({}, combination.encoders, combination.decoder, combination.classifier)
    fits: list[tuple[str, Fit]] = []

    def add(name: str, spec: Spec, data: Batch, validation: Batch | None) -> None:
        if name not in chain.stages:
            recipe = combination.recipes[name]
            blueprint, fit = fitter.fit(name, recipe, spec, data, validation)
            chain.stages[name] = Stage(recipe, blueprint.spec, fit.weights)
            fits.append((name, fit))

    def encoded(name: str, batch: Batch) -> Batch:
        codes = _finite(name, chain.through([(name, "encode")], batch.x))
        return Batch(codes, batch.y, codes)

    spec, codes, held_codes, encoding = samples, data, validation, Duration()
    for name in combination.encoders:
        add(name, spec, codes, held_codes)
        if len(chain.stages) < len(combination.recipes):
            with Stopwatch() as watch:
                codes, held_codes = encoded(name, codes), held_codes and encoded(name, held_codes)
            encoding += watch.elapsed()
            spec = samples.of_codes(codes.x.shape[1:])
    if combination.decoder:
        held_codes = validation and held_codes and held_codes._replace(target=validation.x)
        decoding = samples.of_decoder(spec.input_shape)
        add(combination.decoder, decoding, codes._replace(target=data.x), held_codes)
        spec, codes, held_codes = samples, data, validation
    if combination.classifier:
        add(combination.classifier, spec, codes, held_codes)
    if combination.fine_tune:
        if not combination.uses_labels:
            data, validation = data._replace(y=None), validation and validation._replace(y=None)
        chain, fit = fine_tune(chain, combination.fine_tune, fitter, data, validation)
        fits.append(("fine-tune", fit))
    _try_out(chain, data.x[:64], len(train.classes))
    calibration = None
    if calibrating:
        calibration = held_out(chain, calibrating, np.bincount(train.data.y))
    elif calibrate and not share:
        calibration = cross_fitted(chain.stages[str(chain.classifier)], codes, fitter, codes.x)

    curves = (
        Curve.model_validate(curve | {"name": name + _with_labels(curve["name"], train.classes)})
        for name, fit in fits
        for curve in fit.curves
    )
    durations = {key: taken for _, fit in fits for key, taken in fit.durations.items()}
    origin = (train.preparation, train.classes, seed, len(train.data.x))
    return Fitted(combination.name, chain, *origin, durations, tuple(curves), calibration, encoding)


def _hold_out(data: Batch, share: float, seed: int) -> tuple[Batch, Batch | None]:
    if not share:
        return data, None
    kept, held = stratified_split(data.y, len(data.x), share, seed)
    return data.take(kept), data.take(held) if len(held) else None


def _try_out(chain: Chain, x: np.ndarray, classes: int) -> None:
    """Catch a model whose answers are malformed now, before it is saved or measured."""
    for name, answer, shape in (
        (chain.decoder, chain.reconstruct, x.shape),
        (chain.classifier, chain.class_scores, (len(x), classes)),
    ):
        if name and (found := _finite(name, answer(x)).shape) != shape:
            raise AezooError(f"{name} gave shape {found} where {shape} is needed.")


def _finite(name: str, values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise Diverged(f"{name} diverged: its output is not finite.")
    return values


def _with_labels(name: str, classes: tuple[str, ...]) -> str:
    return re.sub(r"#(\d+)", lambda match: classes[int(match[1])], name)
