"""The one way to fit a combination. `run`, `fit` and the estimators all come here."""

from dataclasses import asdict, dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from aezoo.data import Preparation, limits
from aezoo.data.preparing import spec_of
from aezoo.data.samples import quoted
from aezoo.errors import AezooError, Diverged, Unsuitable
from aezoo.files import allocate, mapping, release
from aezoo.lazy_rows import LazyRows, stored
from aezoo.pipeline.allotment import Allotment
from aezoo.pipeline.cache import StageCache, StageResult, holds_pretrained, recipe_digest, stage_key
from aezoo.pipeline.calibration import Calibration, HeldOutScores
from aezoo.pipeline.chain import Chain, Stage
from aezoo.pipeline.classwise import can_reject
from aezoo.pipeline.code_mixture import CodeMixture
from aezoo.pipeline.context import named_curves
from aezoo.pipeline.cross_fitting import calibrated
from aezoo.pipeline.fine_tuning import fine_tune
from aezoo.pipeline.fitter import Fitter
from aezoo.pipeline.pool import Pool, uses_unlabelled
from aezoo.pipeline.prepared import Prepared
from aezoo.pipeline.timing import Duration, Stopwatch, total
from aezoo.progress import EpochListener
from aezoo.protocols import Batch
from aezoo.recipes import RecipeOptions, Spec
from aezoo.records import Curve
from aezoo.registry import Combination
from aezoo.registry.sources import core_digest, digest
from aezoo.training.linear import row_blocks

MOST_SEED = 2**31 - 1
_LAZY_CODE_VALUES, _ENCODED_ROWS = 2**16, 2**13

_Fits = list[tuple[str, StageResult]]
"""Each stage by name, added as it finishes, so that a later one's failure keeps its curves."""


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
    class_counts: tuple[int, ...] = ()
    """Each class's training rows. Empty where a file from 0.1.0 does not say."""
    held_out: HeldOutScores | None = None
    """Known only just after fitting, and never saved."""
    balanced: bool = False
    """Whether it answers as if all classes were equally common."""
    code_mixtures: dict[str, CodeMixture] | None = None
    """What samples are drawn from; see `aezoo.pipeline.sampling`. None if none were fitted."""
    undrawn: tuple[str, ...] = ()
    """The names, as of those mixtures, of the `Sampler`s that had too few rows to draw from."""
    plugin_code: dict[str, str] | None = None
    """What its file recorded of `Plugins.code_of`. None if it did not come from a file."""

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
    slots = (*combination.encoders, None, combination.decoder, combination.head)
    return digest(
        [recipe_digest(recipe) for recipe in combination.recipes.values()],
        [name and names.index(name) for name in slots],
        combination.fine_tune and asdict(combination.fine_tune),
        (combination.validation, combination.calibration),
        *([combination.detector is None] if combination.one_class else []),
    )


def combination_key(combination: Combination) -> str:
    """A digest of all but the data and the seed that decides how a combination is fitted."""
    return stage_key(combination_digest(combination), core_digest("data/*.py", "kinds/**/*.py"))


def fit_combination(
    combination: Combination,
    train: Prepared,
    seed: int,
    cache: StageCache | None = None,
    *,
    calibrate: bool = False,
    on_epoch: EpochListener | None = None,
) -> Fitted:
    """With `calibrate`, a combination that can reject rows is always made ready to."""
    fits: _Fits = []
    try:
        return _fit_and_calibrate(
            combination, train, seed, cache or StageCache(), calibrate, on_epoch, fits
        )
    except Diverged as error:
        error.curves[:0] = _curves(fits, train.classes)
        raise


def _fit_and_calibrate(
    combination: Combination,
    train: Prepared,
    seed: int,
    cache: StageCache,
    calibrate: bool,
    on_epoch: EpochListener | None,
    fits: _Fits,
) -> Fitted:
    if combination.uses_labels and train.data.y is None:
        raise Unsuitable(f"{combination.name} needs labels, and the data has none.")
    if combination.head or calibrate:
        _require_a_clear_normal_class(combination, train)
    if combination.one_class:
        train = train.as_one_class(combination.name)
    elif not combination.uses_labels:
        train = train.without_labels()
    asked = calibrate or combination.calibration > 0
    calibrate = asked and can_reject(combination, len(train.classes))
    samples = spec_of(train.preparation, len(train.classes))
    plan = Allotment.of(combination, train, samples, seed, calibrate)
    subjects = plan.fitted if train.subjects is None else train.subjects[plan.fitted]
    shared: dict[str, Any] = {"preparation": train.preparation, "pool": plan.pool}
    fitter = Fitter(cache, seed, train.classes, plan.groups, subject_of=subjects, **shared)
    heard = replace(fitter, on_epoch=on_epoch)  # calibration's refits are no part of the model
    chain, codes, pool, encoding = _fit_stages(combination, heard, samples, *plan.batches(), fits)
    # Encoders have been compiled for a full batch, and a pretrained one's are slow to get through.
    full = chain.encoders and not any(map(holds_pretrained, combination.recipes.values()))
    tried = limits.chunk_rows(1024 if full else 64, samples.features)
    _try_out(chain, train.data.x[:tried], len(train.classes))
    counts = np.zeros(0, int) if train.data.y is None else np.bincount(train.data.y)
    calibration, held_out = None, None
    if calibrate:
        reported = _reported(fits, chain, plan.fitted, train.data.y)
        columns = samples.category_columns if chain.marginalises else []
        refitter = replace(fitter, pool=pool)
        calibration, held_out = calibrated(chain, plan, codes, columns, reported, refitter)
    return Fitted(
        combination.name,
        chain,
        train.preparation,
        train.classes,
        seed,
        len(train.data.x),
        {key: taken for _, fit in fits for key, taken in fit.durations.items()},
        tuple(map(Curve.model_validate, _curves(fits, train.classes))),
        calibration,
        encoding,
        class_counts=tuple(counts.tolist()),
        held_out=held_out,
    )


def _require_a_clear_normal_class(combination: Combination, train: Prepared) -> None:
    """One label on a minority of rows may mark the good ones, or else the only faults."""
    if len(train.classes) != 1 or not train.pool or train.pool.labelled.mean() >= 0.5:
        return
    if not any(RecipeOptions.of(each).uses_unlabelled for each in combination.recipes.values()):
        label = quoted(train.classes[0])
        raise Unsuitable(
            f"only {len(train.data.x):,} of the {len(train.pool.labelled):,} samples have a label, "
            f"and it is always {label}, which could mark the good ones or the faults. If they are "
            f"good, say so with --normal {label}. If they are faults, label the others too."
        )


def _fit_stages(
    combination: Combination,
    fitter: Fitter,
    samples: Spec,
    data: Batch,
    validation: Batch | None,
    fits: _Fits,
) -> tuple[Chain, Batch, Pool | None, Duration]:
    """The chain, the rows and the pool as its last stage read them, and the time to encode them."""
    chain = replace(Chain.wired_as(combination, {}), codes=fitter.cache.codes)

    def add(
        name: str, spec: Spec, data: Batch, validation: Batch | None, pool: Pool | None
    ) -> None:
        if name not in chain.stages:
            preparation = None if chain.stages else fitter.preparation
            own = replace(fitter, preparation=preparation, pool=pool)
            blueprint, fit = own.fit(name, combination.recipes[name], spec, data, validation)
            chain.stages[name] = Stage.of(blueprint, fit)
            fits.append((name, fit))

    def encoded(name: str, batch: Batch) -> Batch:
        codes = _codes(chain, name, batch.x)
        return Batch(codes, batch.y, codes)

    def wanted_later() -> bool:
        later = combination.recipes.keys() - chain.stages.keys()
        return any(uses_unlabelled(combination.recipes[name]) for name in later)

    spec, codes, held_codes, pool, encoding = samples, data, validation, fitter.pool, Duration()
    for name in combination.encoders:
        add(name, spec, codes, held_codes, pool)
        if len(chain.stages) < len(combination.recipes):
            with Stopwatch() as watch:
                codes, held_codes = encoded(name, codes), held_codes and encoded(name, held_codes)
                pool = (
                    pool.with_rows(encoded(name, pool.rows).x) if pool and wanted_later() else None
                )
            encoding += watch.elapsed()
            spec = samples.of_codes(codes.x.shape[1:])
    if combination.decoder:
        held_codes = validation and held_codes and held_codes._replace(target=validation.x)
        decoding = samples.of_decoder(spec.input_shape)
        pool = fitter.pool and pool and pool.with_rows(pool.rows.x, fitter.pool.rows.x)
        add(combination.decoder, decoding, codes._replace(target=data.x), held_codes, pool)
        spec, codes, held_codes, pool = samples, data, validation, fitter.pool
    if combination.head:
        add(combination.head, spec, codes, held_codes, pool)
    if combination.fine_tune:
        if not combination.uses_labels:
            data, validation = data._replace(y=None), validation and validation._replace(y=None)
        chain, fit = fine_tune(chain, combination.fine_tune, fitter, data, validation)
        fits.append(("fine-tune", fit))
    return chain, codes, pool, encoding


def _codes(chain: Chain, name: str, x: Any) -> Any:
    """One stage's codes of `x`. Large ones are `LazyRows`, which lie in a file if they are many."""

    def encode(rows: Any) -> np.ndarray:
        return _finite(name, chain.through([(name, "encode")], rows))

    if holds_pretrained(chain.stages[name].recipe) or len(x) < 2 * _ENCODED_ROWS:
        codes = encode(x)
    else:
        # The last block takes the remainder, which alone might be compiled for a smaller batch.
        starts = range(0, len(x) - _ENCODED_ROWS + 1, _ENCODED_ROWS)
        for start, stop in pairwise([*starts, len(x)]):
            block = encode(x[start:stop])
            if not start:
                codes = allocate((len(x), *block.shape[1:]), block.dtype)
            codes[start:stop] = block
            release(codes)
            release(stored(x))
    return LazyRows(codes) if mapping(codes) or codes[0].size >= _LAZY_CODE_VALUES else codes


def _reported(
    fits: _Fits, chain: Chain, rows: np.ndarray, labels: np.ndarray
) -> HeldOutScores | None:
    """The held-out scores that the classifier's recipe reported, if nothing was fitted later."""
    name, fit = fits[-1]
    if name != chain.classifier or not fit.held_out:
        return None
    own = rows[fit.held_out["rows"]]
    return HeldOutScores(own, labels[own], fit.held_out["scores"])


def _try_out(chain: Chain, x: np.ndarray, classes: int) -> None:
    """Catch a model whose answers are malformed now, before it is saved or measured."""
    for name, answer, shape in (
        (chain.decoder, chain.reconstruct, x.shape),
        (chain.classifier, chain.class_scores, (len(x), classes)),
        (chain.detector, chain.anomaly_scores, (len(x),)),
    ):
        if name and (found := _finite(name, answer(x)).shape) != shape:
            raise AezooError(f"{name} gave shape {found} where {shape} is needed.")


def _finite(name: str, values: np.ndarray) -> np.ndarray:
    for block in row_blocks(values, limits.chunk_rows(len(values), values[:1].size)):
        if not np.isfinite(block).all():
            raise Diverged(f"{name} diverged: its output is not finite.")
        release(values)
    return values


def _curves(fits: _Fits, classes: tuple[str, ...]) -> list[dict[str, Any]]:
    return [curve for name, fit in fits for curve in named_curves(name, fit.curves, classes)]
