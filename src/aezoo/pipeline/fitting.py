"""The one way to fit a combination. `run`, `fit` and the estimators all come here."""

import math
from dataclasses import asdict, dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from aezoo.data import Preparation, limits
from aezoo.data.preparation import scaling_of, spec_of
from aezoo.data.rows import NORMAL, Rows
from aezoo.data.samples import quoted
from aezoo.errors import AezooError, Diverged, Unsuitable
from aezoo.files import allocate, mapping, release
from aezoo.lazy_rows import LazyRows, SparseRows, finite_rows, stored
from aezoo.pipeline.cache import StageCache, StageResult, holds_pretrained, recipe_digest, stage_key
from aezoo.pipeline.calibration import Calibration, HeldOutScores
from aezoo.pipeline.chain import Chain
from aezoo.pipeline.classwise import can_reject
from aezoo.pipeline.code_mixture import CodeMixture
from aezoo.pipeline.cross_fitting import assign_roles, calibrated
from aezoo.pipeline.faults import Label
from aezoo.pipeline.fine_tuning import fine_tune
from aezoo.pipeline.fitter import Fitter, named_curves, uses_unlabelled
from aezoo.pipeline.stage import Stage
from aezoo.pipeline.timing import Duration, Stopwatch, total
from aezoo.progress import EpochListener
from aezoo.recipes import RecipeOptions, Spec
from aezoo.records import Curve
from aezoo.registry import Combination
from aezoo.registry.sources import core_digest, digest
from aezoo.series import Windows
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
    label_values: tuple[Label, ...] = ()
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
    changed: tuple[str, ...] = ()
    """The stages whose weights were changed after the fit."""
    given_away: tuple[str, ...] = ()
    """The classes that an update gave too few rows to summarise."""

    @property
    def labels(self) -> dict[str, Label]:
        """Its classes and then any confirmed faults: each label's own value, by its text."""
        values = (*self.label_values, *self.classes[len(self.label_values) :])
        own = dict(zip(self.classes, values, strict=True))
        return own | (self.chain.faults.kinds if self.chain.faults else {})

    @property
    def duration(self) -> Duration:
        """The time of the whole fit, with each cached stage at what it first took."""
        return total(self.durations.values()) + self.encoding

    @property
    def is_dictionary(self) -> bool:
        """Whether its sparse code is all that it is for: it neither classifies nor detects."""
        return self.chain.is_sparse and not self.chain.head and len(self.classes) != 1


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
    code = core_digest("data/*.py", "kinds/**/*.py")
    return stage_key(combination_digest(combination), repr(combination.needs), code)


def fit_combination(
    combination: Combination,
    train: Rows,
    seed: int,
    cache: StageCache | None = None,
    *,
    calibrate: bool = False,
    untouched: np.ndarray | None = None,
    on_epoch: EpochListener | None = None,
) -> Fitted:
    """With `calibrate`, a combination that can reject rows is always made ready to.

    If a search chose its settings, only the rows at the positions `untouched` by that calibrate it.
    """
    rows = _usable_rows(combination, train, calibrate)
    classes, spec = rows.classes, spec_of(rows.preparation, len(rows.classes))
    calibrate = (calibrate or combination.calibration > 0) and can_reject(combination, len(classes))
    unfitted = {name: Stage(recipe, spec, {}) for name, recipe in combination.recipes.items()}
    x = Chain.wired_as(combination, unfitted).model_input(rows.x, rows.gaps)
    tried, rows = rows.data.x, replace(rows.with_values(x), gaps=None)
    roles = assign_roles(combination, rows, seed, calibrate, untouched)
    fitted_rows, watched = _cut(rows.take(roles.fitted), combination), None
    if roles.watched is not None:  # the fitted rows stand in if none could be spared
        watched = (
            _cut(rows.take(roles.watched), combination) if len(roles.watched) else fitted_rows.known
        )

    fitter = Fitter(cache or StageCache(), seed, classes, preparation=rows.preparation)
    fits: _Fits = []
    try:
        heard = replace(fitter, on_epoch=on_epoch)  # calibration's refits are no part of the model
        chain, codes, encoding = _fit_stages(combination, heard, spec, fitted_rows, watched, fits)
        # Encoders are compiled for a full batch, and a pretrained one's are slow to get through.
        full = chain.encoders and not any(map(holds_pretrained, combination.recipes.values()))
        _try_out(
            chain, tried[: limits.chunk_rows(1024 if full else 64, spec.features)], len(classes)
        )
        calibration, held_out = None, None
        if calibrate:
            last, fit = fits[-1]  # scores that a recipe reported hold only if nothing came later
            offered = fit.held_out if last == chain.head else {}
            calibration, held_out = calibrated(chain, rows, roles, codes, offered, fitter)
    except Diverged as error:
        error.curves[:0] = _curves(fits, classes)
        raise
    labels = np.zeros(0, int) if rows.y is None else rows.y[rows.labelled]
    return Fitted(
        combination.name,
        chain,
        rows.preparation,
        classes,
        seed,
        int(rows.labelled.sum()),
        {key: taken for _, fit in fits for key, taken in fit.durations.items()},
        tuple(map(Curve.model_validate, _curves(fits, classes))),
        calibration,
        encoding,
        class_counts=tuple(np.bincount(labels).tolist()),
        held_out=held_out,
    )


def _cut(rows: Rows, combination: Combination) -> Rows:
    """With a series' windows as an array, unless the model cuts its own."""
    is_lazy = isinstance(rows.x, Windows) and not combination.needs.whole_series
    return rows.with_values(np.asarray(rows.x)) if is_lazy else rows


def _usable_rows(combination: Combination, train: Rows, calibrate: bool) -> Rows:
    """The training rows as this combination takes them, or the reason that it cannot."""
    if combination.uses_labels and train.y is None:
        raise Unsuitable(f"{combination.name} needs labels, and the data has none.")
    if combination.asked.scaling and not scaling_of(train.preparation):
        raise Unsuitable(
            f'--scaling is for columns of numbers, and the data is of the kind "'
            f'{train.preparation.kind}". Leave it out, or give an array with --kind table.'
        )
    for_few_labels = (
        RecipeOptions.of(each).uses_unlabelled for each in combination.recipes.values()
    )
    is_unclear = len(train.classes) == 1 and train.labelled.mean() < 0.5
    if is_unclear and (combination.head or calibrate) and not any(for_few_labels):
        label = quoted(train.classes[0])
        raise Unsuitable(
            f"only {train.labelled.sum():,} of the {len(train):,} samples have a label, and it is "
            f"always {label}, which could mark the good ones or the faults. If they are good, say "
            f"so with --normal {label}. If they are faults, label the others too."
        )
    if not combination.one_class:
        return train if combination.uses_labels else train.without_labels()
    if len(train.classes) > 1:
        raise Unsuitable(
            f"{combination.name} learns from normal rows alone, and the training rows have "
            f"{len(train.classes):,} classes. Name the normal one with --normal."
        )
    y = np.zeros(len(train.known), np.int32)
    return replace(train.known, y=y, classes=train.classes or (NORMAL,))


def _fit_stages(
    combination: Combination,
    fitter: Fitter,
    samples: Spec,
    rows: Rows,
    watched: Rows | None,
    fits: _Fits,
) -> tuple[Chain, Rows, Duration]:
    """Fit each stage on the codes of the one before, adding it to `fits` as it finishes.

    Returns the chain, the rows as its last stage read them, and the time spent encoding them.
    """
    chain = replace(Chain.wired_as(combination, {}), codes=fitter.cache.codes)
    spec, codes, held, encoding = samples, rows, watched, Duration()
    for name, recipe in combination.recipes.items():
        if name == combination.decoder and name not in combination.encoders:
            spec = samples.of_decoder(spec.input_shape)
            codes = codes.with_values(codes.x, rows.x if len(codes) == len(rows) else rows.known.x)
            held = held and watched and held.with_values(held.x, watched.x)
        elif combination.decoder and name not in combination.encoders:
            # Behind a decoder, the last stage is fitted on samples and applied to reconstructions.
            spec, codes, held = samples, rows, watched
        own = replace(fitter, preparation=None) if chain.stages else fitter
        blueprint, fit = own.fit(name, recipe, spec, codes, held and held.data)
        chain.stages[name] = Stage.of(blueprint, fit)
        fits.append((name, fit))
        later = [each for key, each in combination.recipes.items() if key not in chain.stages]
        if later and name in combination.encoders:
            with Stopwatch() as watch:
                codes = codes if any(map(uses_unlabelled, later)) else codes.known
                codes = codes.with_values(_codes(chain, name, codes.x))
                held = held and held.with_values(_codes(chain, name, held.x))
            encoding += watch.elapsed()
            spec = samples.of_codes(codes.x.shape[1:])
    if combination.fine_tune:
        if not combination.uses_labels:
            rows, watched = replace(rows, y=None), watched and replace(watched, y=None)
        chain, fit = fine_tune(chain, combination.fine_tune, fitter, rows, watched and watched.data)
        fits.append(("fine-tune", fit))
    return chain, codes, encoding


def _codes(chain: Chain, name: str, x: Any) -> Any:
    """One stage's codes of `x`. Large ones are `LazyRows`, which lie in a file if they are many.

    A dictionary's are `SparseRows`.
    """

    def encode(rows: Any) -> np.ndarray:
        return _finite(name, chain.through([(name, "encode")], rows))

    if chain.stages[name].dictionary:
        return encode(x)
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


def _try_out(chain: Chain, x: np.ndarray, classes: int) -> None:
    """Catch a model whose answers are malformed now, before it is saved or measured."""
    for name, answer, shape in (
        (chain.decoder, chain.reconstruct, x.shape),
        (chain.classifier, chain.class_scores, (len(x), classes)),
        (chain.detector, chain.anomaly_scores, (len(x),)),
    ):
        if name and (found := _finite(name, answer(x)).shape) != shape:
            raise AezooError(f"{name} gave shape {found} where {shape} is needed.")


def _finite(name: str, values: Any) -> Any:
    step = limits.chunk_rows(len(values), math.prod(values.shape[1:]))
    for block in [values] if isinstance(values, SparseRows) else row_blocks(values, step):
        if not finite_rows(block).all():
            raise Diverged(f"{name} diverged: its output is not finite.")
        release(values)
    return values


def _curves(fits: _Fits, classes: tuple[str, ...]) -> list[dict[str, Any]]:
    return [curve for name, fit in fits for curve in named_curves(name, fit.curves, classes)]
