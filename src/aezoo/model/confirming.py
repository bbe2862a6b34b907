"""Teaching a detector confirmed faults, without its old rows and without keeping the new ones.

The confirmed rows of each kind are summarised in clusters, as a mixture's are. All else is fitted
afresh at each update, on rows that are drawn from those clusters and from the detector's model of
normal rows. So the order of updates hardly matters, and the file reveals no more than the clusters.
`aezoo.pipeline.faults` gives the score.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from aezoo.data.samples import listed, quoted
from aezoo.errors import AezooError
from aezoo.model.gains import UNMEASURED, FaultGain, Gain, by_chance
from aezoo.model.new_rows import NewRows
from aezoo.pipeline import Fitted
from aezoo.pipeline.answers import classifier_of
from aezoo.pipeline.calibration import conformal_bound
from aezoo.pipeline.faults import (
    UNKNOWN,
    Clusters,
    Faults,
    Label,
    Likeness,
    Scale,
    bounded,
    drawn_from_sketch,
)
from aezoo.pipeline.fitter import folds_of
from aezoo.progress import log
from aezoo.protocols import ModeKeeper, RowDrawer
from aezoo.training.linear import row_blocks
from aezoo.training.local_pca import LEAST_ROWS, Components, kmeans, local_pca

_FITTED_DRAWS, _SCORED_DRAWS, _FAULTY_DRAWS = 1000, 2000, 200
_BLOCK = 500
"""The default detector scores so many rows without compiling."""
_FOLDS = 5
_LEAST_SPREAD, _CATEGORY_SPREAD = 0.1, 0.5
_RANK, _ROWS_A_CLUSTER, _MOST_CLUSTERS = 8, 24, 16
_PENALTY, _MOST_COUNTED = 0.2, 100
"""The logistic model's L2 penalty is the first over the kind's rows, counted up to the second."""
_HINGE_AT_CHANCE, _HINGE_SLOPE = -0.5, 6
_NAMED_SHARE, _NAMED_DEVIATIONS = 1 / 3, 2.5
"""A row may be named at this share of its kind's mean likeness, or so many deviations below it."""
_COUPLING = 0.15

_Direction = Callable[[np.ndarray, np.ndarray, float], np.ndarray]
"""From faulty and normal draws, and the number of confirmed rows, to weights that part the two."""


def check_kinds(fitted: Fitted, kinds: list[str]) -> None:
    """Refuse faults that cannot be confirmed to this detector, before any sample is encoded."""
    calibration, model = fitted.calibration, classifier_of(fitted).model
    if UNKNOWN in (*kinds, *fitted.classes):
        raise AezooError(
            f'"{UNKNOWN}" is what a detector predicts for a fault of no confirmed kind, so it '
            "cannot be a label too. Give those samples another label."
        )
    if not (calibration and len(calibration.novelty)):
        raise AezooError(
            f"this {fitted.combination} has no held-out scores of normal samples, to set confirmed "
            "faults against. Fit it with `aezoo fit`, on more samples if it had few."
        )
    if not isinstance(model, RowDrawer) and calibration.usual_features is None:
        raise AezooError(
            f"this {fitted.combination} holds no summary of its normal samples, so it cannot learn "
            f"the faults {listed(kinds, 3)}. Fit the default detector afresh, on {LEAST_ROWS} "
            "samples or more."
        )


def with_faults(earlier: Fitted, fitted: Fitted, new: NewRows) -> tuple[Fitted, FaultGain | None]:
    """The detector after the faults `new`, and what it gained on them.

    `fitted` is the `earlier` detector after any new normal rows. If those are all, `new` is empty.
    """
    teacher, known = _Teacher(fitted), fitted.chain.faults
    kinds = dict(known.kinds) if known else {}
    kinds |= {name: name for name in new.classes if name not in kinds}
    if known and not new.classes:
        return teacher.taught(kinds, known.clusters), None
    new = new.take(np.isin(np.arange(len(new.rows)), new.distinct()))
    places = np.array([list(kinds).index(name) for name in new.classes])
    rows = _Confirmed(*teacher.seen(new.asked), places[new.rows.y])
    gathered = partial(teacher.gathered, known.clusters if known else None)

    folds, after = folds_of(new.rows, _FOLDS, fitted.seed), np.zeros((2, len(new.rows)), int)
    for fold in np.unique(folds[folds >= 0]):
        faults = teacher.faults(kinds, gathered(rows.take(folds != fold)))
        scores, named = faults.judge(*rows.take(folds == fold)[:2])
        after[:, folds == fold] = scores > conformal_bound(teacher.normal_scores(faults)), named
    gain = FaultGain(UNMEASURED, UNMEASURED)
    if (held := folds >= 0).any():
        before = _verdicts(earlier, new.asked[held])
        gain = _gain(list(kinds), rows.kinds[held], before, (after[0, held] > 0, after[1, held]))
    return teacher.taught(kinds, gathered(rows)), gain


def without_fault(fitted: Fitted, name: str) -> Fitted:
    """The detector as if this kind had never been confirmed."""
    assert fitted.chain.faults
    assert fitted.calibration
    kinds, clusters = dict(fitted.chain.faults.kinds), fitted.chain.faults.clusters
    dropped = list(kinds).index(name)
    del kinds[name]
    if not kinds:
        calibration = replace(fitted.calibration, with_faults=None)
        return replace(fitted, chain=replace(fitted.chain, faults=None), calibration=calibration)
    kept = clusters.take(clusters.kinds != dropped)
    return _Teacher(fitted).taught(kinds, kept._replace(kinds=kept.kinds - (kept.kinds > dropped)))


def rejudged(gain: Gain, earlier: Fitted, fitted: Fitted) -> Gain:
    """The gain on new normal rows by the whole anomaly score, where `gain` is by novelty alone."""
    if not gain.held:
        return gain
    x, novelty = map(np.concatenate, zip(*gain.held, strict=True))
    return Gain(_verdicts(earlier, x)[0], _verdicts(fitted, x, novelty)[0])


def _verdicts(
    fitted: Fitted, x: np.ndarray, novelty: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Whether each row is rejected at the usual rate, and its confirmed kind or else -1."""
    assert fitted.calibration
    chain = fitted.chain
    scores, kinds = chain.judged(x, chain.novelty(x, x) if novelty is None else novelty)
    rejected = scores > conformal_bound(fitted.calibration.scores)
    if not chain.faults:
        return rejected, np.full(len(x), -1)
    return rejected, np.where(kinds < len(chain.faults.kinds), kinds, -1)


def _gain(
    names: list[str], kinds: np.ndarray, before: tuple[np.ndarray, ...], now: tuple[np.ndarray, ...]
) -> FaultGain:
    """From the verdicts on held-out rows of these `kinds`. It warns of any that seems normal."""
    for kind, name in enumerate(names):
        rows, caught = np.sum(kinds == kind), np.sum(now[0][kinds == kind])
        if rows >= LEAST_ROWS and caught <= by_chance(rows):
            log.warning(
                "The detector can hardly tell %s from normal samples: it rejects %d of %d held-out "
                "ones. If that is the label of normal samples, give it as --normal.",
                *(quoted(name), caught, rows),
            )
    unnamed = (~rejected | (named != kinds) for rejected, named in (before, now))
    return FaultGain(Gain(~before[0], ~now[0]), Gain(*unnamed))


class _Confirmed(NamedTuple):
    features: np.ndarray
    novelty: np.ndarray
    """(n, modes)"""
    kinds: np.ndarray

    def take(self, rows: np.ndarray) -> "_Confirmed":
        return _Confirmed(*(each[rows] for each in self))


class _Teacher:
    """Draws that stand in for a detector's normal rows, and all that is fitted against them."""

    def __init__(self, fitted: Fitted) -> None:
        assert fitted.calibration
        self.fitted, self.calibration, self.seed = fitted, fitted.calibration, fitted.seed
        stage, rng = classifier_of(fitted), np.random.default_rng(fitted.seed)
        if (sketch := self.calibration.usual_features) is not None:
            modes = [drawn_from_sketch(sketch, _FITTED_DRAWS, rng)]
            unscored = np.zeros((_SCORED_DRAWS, 1), np.float32)
            self.scored = drawn_from_sketch(sketch, _SCORED_DRAWS, rng), unscored
        else:
            draw, features = partial(stage.model.draw_rows, rng=rng), fitted.chain.fault_features
            self.scored = self.seen(draw(_SCORED_DRAWS))
            count = self.scored[1].shape[1]
            each = (partial(draw, mode=mode) for mode in range(count)) if count > 1 else [draw]
            modes = [features(of_mode(_FITTED_DRAWS)) for of_mode in each]
        spread = modes[0].std(axis=0)
        spread = np.maximum(spread, _LEAST_SPREAD * np.sqrt(np.mean(spread**2)) or 1)
        for column in stage.spec.category_columns:
            spread[column] = _CATEGORY_SPREAD
        known = fitted.chain.faults
        self.scale = known.scale if known else Scale(np.median(modes[0], axis=0), spread)
        self.modes = [self.scale(mode) for mode in modes]

    def seen(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The features of the detector's input `x`, and its novelty under each normal mode."""
        chain, stage = self.fitted.chain, classifier_of(self.fitted)
        method = "novelty_by_mode" if isinstance(stage.model, ModeKeeper) else "class_novelty"
        novelty = [stage.apply(method, block) for block in row_blocks(x, _BLOCK)]
        return chain.fault_features(x), np.concatenate(novelty)

    def gathered(self, earlier: Clusters | None, rows: _Confirmed) -> Clusters:
        """With `rows` too. A kind's rows wait as they are, until there are enough to summarise."""
        rng, normal = np.random.default_rng(self.seed), np.sort(self.calibration.novelty)
        parts = []
        for kind in np.unique(rows.kinds):
            own = rows.take(rows.kinds == kind)
            u = _filled(self.scale(own.features))
            ranks = np.searchsorted(normal, own.novelty.min(axis=1)) / len(normal)
            if earlier:
                waiting = (earlier.kinds == kind) & (earlier.weights == 1)
                u = np.vstack([earlier.means[waiting], u])
                ranks, earlier = np.append(earlier.ranks[waiting], ranks), earlier.take(~waiting)
            distinct = np.unique(u, axis=0, return_index=True)[1]
            parts.append(_summarised(u[distinct], ranks[distinct], kind, rng))
        return Clusters(*map(np.concatenate, zip(*filter(None, [earlier, *parts]), strict=True)))

    def taught(self, kinds: dict[str, Label], clusters: Clusters) -> Fitted:
        faults = self.faults(kinds, clusters)
        return replace(
            self.fitted,
            chain=replace(self.fitted.chain, faults=faults),
            calibration=replace(self.calibration, with_faults=self.normal_scores(faults)),
        )

    def faults(self, kinds: dict[str, Label], clusters: Clusters) -> Faults:
        by_kind = (clusters.take(clusters.kinds == kind) for kind in range(len(kinds)))
        sketch = self.calibration.usual_features
        thin = sketch is not None and len(sketch) < 2 * sketch.shape[1]
        fit = partial(
            _likeness, direction=_between_means if thin else _adaptive_logistic, seed=self.seed
        )
        likeness = _stacked([_stacked([fit(own, each) for each in self.modes]) for own in by_kind])
        low, high, knee = np.quantile(self.calibration.novelty, [0.1, 0.9, 0.99])
        # A normal distribution's outer deciles are 2.56 standard deviations apart.
        usual = np.array([(high - low) / 2.56 or 1, knee], np.float32)
        return Faults(kinds, usual, self.scale, clusters, likeness)

    def normal_scores(self, faults: Faults) -> np.ndarray:
        """The anomaly scores to expect of as many normal rows as calibrated the detector.

        Draws have about the likeness of real rows, but not their novelty. So each is given the real
        held-out novelty of its own rank. Real rows that are novel are lifted more often than such
        draws are, so the lift counts a little in that rank. Where draws have no novelty it is all
        that counts, which is the worst case.
        """
        real, (draws, novelty) = self.calibration.novelty, self.scored
        least = novelty.min(axis=1, keepdims=True)
        lifts = faults.judge(draws, novelty - least + real.min())[0]
        order = _ranks(_ranks(least[:, 0]) + _COUPLING * _ranks(lifts))
        novelty = novelty - least + _evenly(real, len(draws))[order, None]
        return _evenly(faults.judge(draws, novelty)[0], len(real))


def _likeness(own: Clusters, normal: np.ndarray, direction: _Direction, seed: int) -> Likeness:
    """One kind's against one mode: the log odds less the log distance, each standardised.

    Whatever lifts normal rows costs other kinds of fault their place among those. So the better
    the novelty alone already ranks this kind, the higher is its hinge.
    """
    own = own._replace(kinds=np.zeros_like(own.kinds))
    faulty = _drawn(Components(*own[:5]), _FAULTY_DRAWS, np.random.default_rng(seed))
    weights = direction(bounded(faulty), bounded(normal), own.weights.sum())
    weights /= (bounded(normal) @ weights).std() or 1
    distance_weight = 1 / (own.log_distances(normal).std() or 1)
    of_normal, of_faulty = (
        bounded(u) @ weights - distance_weight * own.log_distances(u)[:, 0]
        for u in (normal, faulty)
    )
    mean, unit = of_normal.mean(), of_normal.std() or 1
    lead = of_faulty.mean() - mean
    return Likeness(
        weights / unit,
        distance_weight / unit,
        -mean / unit,
        _HINGE_AT_CHANCE + _HINGE_SLOPE * (np.average(own.ranks, weights=own.weights) - 0.5),
        min(_NAMED_SHARE * lead, lead - _NAMED_DEVIATIONS * of_faulty.std()) / unit,
    )


def _stacked(parts: list[Likeness]) -> Likeness:
    return Likeness(*(np.array(each, np.float32) for each in zip(*parts, strict=True)))


def _ranks(values: np.ndarray) -> np.ndarray:
    """How many values are below each."""
    return np.searchsorted(np.sort(values), values)


def _evenly(values: np.ndarray, count: int) -> np.ndarray:
    """The quantiles at which `count` sorted draws are expected: i / (count + 1)."""
    levels = np.arange(1, count + 1) / (count + 1)
    return np.quantile(values, levels, method="weibull").astype(np.float32)


def _filled(u: np.ndarray) -> np.ndarray:
    """With each gap at its column's mean, or else at the normal rows' centre."""
    means = np.nansum(u, axis=0) / np.maximum(np.sum(u == u, axis=0), 1)
    return np.where(u == u, u, means).astype(np.float32)


def _summarised(u: np.ndarray, ranks: np.ndarray, kind: int, rng: np.random.Generator) -> Clusters:
    """The clusters of one kind's distinct rows. Where those are too few, each is a cluster."""
    groups = list(np.arange(len(u))[:, None])
    if len(u) >= LEAST_ROWS:
        groups = kmeans(u, int(np.clip(len(u) // _ROWS_A_CLUSTER, 1, _MOST_CLUSTERS)), 1, rng)
    # Clusters may overlap. Were the weights equal, the difference of two could be a row.
    uneven = len(u) >= LEAST_ROWS and len(groups) > 1
    weighted = [(rows, 1 + uneven * rng.random(len(rows))) for rows in groups]
    found = local_pca(u, weighted, min(_RANK, u.shape[1]))
    sizes = np.array([len(rows) for rows in groups], np.float32)
    found.weights[:] = sizes * len(u) / sizes.sum()
    mean_ranks = np.array([ranks[rows].mean() for rows in groups], np.float32)
    return Clusters(*found, np.full(len(groups), kind, np.int32), mean_ranks)


def _drawn(mixture: Components, count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, coordinates) in opposite pairs, so that a cluster's draws have exactly its mean."""
    chances = mixture.weights.astype(float)
    pairs, parts = rng.multinomial(count // 2, chances / chances.sum()), []
    for rows, mean, axes, variances, rest, _ in zip(pairs, *mixture, strict=True):
        along = rng.normal(size=(rows, len(axes))) * np.sqrt((variances - rest).clip(0))
        steps = along @ axes + np.sqrt(rest) * rng.normal(size=(rows, len(mean)))
        parts += [mean + steps, mean - steps]
    return np.concatenate(parts, dtype=np.float32)


def _between_means(faulty: np.ndarray, normal: np.ndarray, rows: float) -> np.ndarray:
    """For a sketch of few rows, in which a fitted model would find directions that seem still."""
    return faulty.mean(axis=0) - normal.mean(axis=0)


def _adaptive_logistic(faulty: np.ndarray, normal: np.ndarray, rows: float) -> np.ndarray:
    """Fitted again with less penalty where it found more, since most faults show in few columns."""
    penalty = _PENALTY / min(rows, _MOST_COUNTED)
    first = _logistic(faulty, normal, penalty)
    trust = np.float32(np.abs(first) / (np.sqrt(np.mean(first**2)) or 1))
    return trust * _logistic(faulty * trust, normal * trust, penalty)


def _logistic(faulty: np.ndarray, normal: np.ndarray, penalty: float) -> np.ndarray:
    """The coefficients that tell `faulty` rows from `normal` ones, with the two weighing alike."""
    from scipy.optimize import minimize  # slow to import, and seldom needed

    design, counts = np.vstack([faulty, normal]), [len(faulty), len(normal)]
    signs, shares = np.repeat([1, -1], counts), np.repeat(0.5 / np.array(counts), counts)

    def loss_and_gradient(both: np.ndarray) -> tuple[float, np.ndarray]:
        weights, intercept = both[:-1], both[-1]
        margins = signs * (design @ weights.astype(design.dtype) + intercept)
        slopes = -shares * signs * expit(-margins)
        gradient = slopes.astype(design.dtype) @ design + penalty * weights
        loss = shares @ np.logaddexp(0, -margins) + penalty * weights @ weights / 2
        return loss, np.append(gradient, slopes.sum())

    start, options = np.zeros(design.shape[1] + 1), {"maxiter": 40, "ftol": 1e-5}
    return minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options).x[:-1]
