"""Which settings to try next, by Optuna's tree-structured Parzen estimator."""

import itertools
import math
import warnings
from dataclasses import dataclass
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.exceptions import ExperimentalWarning
from optuna.trial import TrialState

from aezoo.registry.entries import spell
from aezoo.registry.search import Dimension, Range, Search

BATCH = 5
"""Trials proposed at once. It is fixed, so that the number of workers changes no result."""
_REDRAWS = 200


@dataclass(frozen=True)
class Proposal:
    trial: optuna.Trial
    settings: dict[str, Any]


class Proposer:
    """Proposes no settings twice. Scores are given to it with higher as better."""

    def __init__(self, search: Search, seed: int) -> None:
        self._space, self._left = search.space, search.trials
        self._distributions = {path: _distribution(each) for path, each in search.space.items()}
        self._seen: set[str] = set()
        # Without the constant liar, which Optuna 4 calls experimental, a batch's trials are alike.
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            self._guided = optuna.samplers.TPESampler(
                seed=seed, n_startup_trials=BATCH, constant_liar=True
            )
        self._random = optuna.samplers.RandomSampler(seed=seed + 1)
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)  # or it announces the study
        try:
            self._study = optuna.create_study(direction="maximize")
        finally:
            optuna.logging.set_verbosity(verbosity)
        own = {path: _encoded(self._space[path], value) for path, value in search.start.items()}
        self._study.enqueue_trial(own)
        self._start = search.start
        axes = [_points(each) for each in search.space.values()]
        if math.prod(map(len, axes)) in range(1, search.trials + 1):
            self._left = math.prod(map(len, axes))
            for point in itertools.product(*axes):
                self._study.enqueue_trial(dict(zip(search.space, point, strict=True)))

    def batch(self) -> list[Proposal]:
        """The next trials, or none once all have been proposed."""
        found = list(itertools.islice(iter(self._new, None), min(BATCH, self._left)))
        self._left -= len(found)
        return found

    def finish(self, proposal: Proposal, score: float) -> None:
        self._study.tell(proposal.trial, score)

    def stop(self, proposal: Proposal, first_score: float | None) -> None:
        """It counts as worse than any that finished; and with no score, worse than any other."""
        if first_score is not None:
            proposal.trial.report(first_score, step=0)
        self._study.tell(proposal.trial, state=TrialState.PRUNED)

    def _new(self) -> Proposal | None:
        """Among few values the guided sampler keeps to its favourite, so redraws are random."""
        for sampler in [self._guided, *[self._random] * _REDRAWS]:
            self._study.sampler = sampler
            trial = self._study.ask(self._distributions)
            settings = {path: _decoded(self._space[path], v) for path, v in trial.params.items()}
            settings |= self._start if trial.number == 0 else {}  # as they are, with no rounding
            if (name := spell(settings)) not in self._seen:
                self._seen.add(name)
                return Proposal(trial, settings)
            self._study.tell(trial, state=TrialState.FAIL)  # which the sampler ignores
        return None


def _distribution(values: Dimension) -> optuna.distributions.BaseDistribution:
    """A listed value goes by its position, since Optuna's choices cannot be lists."""
    if not isinstance(values, Range):
        return CategoricalDistribution(range(len(values)))
    if values.integer:
        return IntDistribution(int(values.low), int(values.high), log=values.log)
    return FloatDistribution(values.low, values.high, log=values.log)


def _points(values: Dimension) -> range:
    """Every value as Optuna has it, or none where they cannot be counted."""
    if not isinstance(values, Range):
        return range(len(values))
    return range(int(values.low), int(values.high) + 1) if values.integer else range(0)


def _encoded(values: Dimension, value: Any) -> Any:
    return value if isinstance(values, Range) else values.index(value)


def _decoded(values: Dimension, drawn: Any) -> Any:
    return values.rounded(drawn) if isinstance(values, Range) else values[drawn]
