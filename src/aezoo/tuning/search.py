"""Choosing a combination's settings on validation rows, which are cut from its training rows.

Trials come in batches. Each is first scored cheaply: on one of three folds, or on large data after
fitting a quarter of the rows. Only those in the better half of all so far are then scored in full.
"""

import math
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from aezoo.data import Samples
from aezoo.data.rows import splitter_of
from aezoo.errors import AezooError, Unsuitable, explain
from aezoo.metrics import merit
from aezoo.pipeline import StageCache, combination_key
from aezoo.pipeline.steps import Split, Step, Workflow, do_here
from aezoo.progress import bar, log
from aezoo.recipes import Needs
from aezoo.records import Tuning
from aezoo.registry import Combination, Registry
from aezoo.registry.entries import spell
from aezoo.registry.search import Search, check_reach, search_for
from aezoo.registry.sources import digest
from aezoo.tasks.evaluate import Measures, ranking_metrics
from aezoo.tuning.proposals import Proposal, Proposer
from aezoo.tuning.trials import TrialCache, TrialFault, TrialScore, Validation, costly_tasks

_FOLDS = 3
_LARGE = 5_000
"""From this many labelled rows on, one validation part takes the place of the folds."""
_VALIDATION_SHARE, _MOST_VALIDATION_ROWS = 0.2, 10_000


@dataclass(frozen=True)
class Winner:
    combination: Combination
    tuning: Tuning
    keys: list[str]
    """Of the stored scores that the choice rests on."""


def tune(
    combination: Combination,
    search: Search,
    samples: Samples,
    seed: int,
    registry: Registry,
    cache: TrialCache,
) -> Generator[list[Step], None, Winner]:
    """The workflow of a search, which returns its winner. `samples` are training rows alone."""
    check_tunable(combination, samples, search.metric)
    tuner = _Tuner(combination, search, samples, seed, registry, cache)
    yield from tuner.workflow()
    return tuner.winner()


def tuned_combination(
    combination: Combination,
    rows: Samples,
    registry: Registry,
    trials: int,
    given: Mapping[str, Any],
    metric: str | None,
    seed: int,
    stages: StageCache,
) -> Combination | None:
    """The winner of a search on `rows`, or None if there is nothing to tune."""
    check_tunable(combination, rows, metric)  # before any advice to name a search
    check_reach(registry, given, [combination.name], combination.changes)
    if not (search := search_for(registry, combination, trials, given, metric)):
        return None
    log.info("tuning %s", combination.name)
    workflow = tune(combination, search, rows, seed, registry, TrialCache())
    winner = do_here(workflow, stages)
    tuning = winner.tuning
    log.info(
        "  %d trials in %.1f s chose %s, by %s",
        *(tuning.trials, tuning.seconds, spell(tuning.chosen), tuning.metric),
    )
    return winner.combination


def check_tunable(combination: Combination, samples: Samples, metric: str | None) -> None:
    """Decline a detector, and anything else that learns from one class and so acts as one.

    A metric that is named, such as a reconstruction's error, may need no anomalies.
    """
    if metric:
        return
    if combination.one_class:
        cause = f"{combination.name} is a detector"
    elif samples.labels is not None and len(set(samples.labels.tolist()) - {""}) == 1:
        cause = "the training rows have one class"
    else:
        return
    raise Unsuitable(
        f"{cause}, so the validation rows hold no anomalies to choose settings by. "
        "Leave out --tune."
    )


@dataclass
class _Cut:
    """One way to cut the training rows, which is prepared only if a trial is fitted on it."""

    train: Samples
    validation: Samples
    _splits: dict[Needs, Split] = field(default_factory=dict)

    def split(self, needs: Needs) -> Split:
        if needs not in self._splits:
            self._splits[needs] = Split.of(self.train, self.validation, needs=needs)
        return self._splits[needs]


def _cuts(samples: Samples, seed: int) -> tuple[list[_Cut], range]:
    """The cuts, of which the first gives the cheap score; and those that give the full one."""
    rows = splitter_of(samples)
    if (count := len(rows.labelled)) >= _LARGE:
        held = rows.held_out(min(round(_VALIDATION_SHARE * count), _MOST_VALIDATION_ROWS), seed)
        if len(held):
            kept = rows.rest(held)
            parts = rows.subset(kept, (count - len(held)) // 4, seed), kept
            return [_Cut(samples.take(part), samples.take(held)) for part in parts], range(1, 2)
    folds = rows.folds(_FOLDS, seed)
    cuts = [_Cut(samples.take(rows.rest(held)), samples.take(held)) for held in folds]
    return cuts if len(cuts) > 1 else [], range(len(cuts))


@dataclass
class _Trial:
    proposal: Proposal
    combination: Combination | None = None
    scores: dict[int, TrialScore] = field(default_factory=dict)
    """By the number of the cut."""
    fault: TrialFault | None = None

    def merit(self, cuts: Sequence[int]) -> float | None:
        """The mean over those cuts' validation rows, with higher as better."""
        if self.fault or not self.scores.keys() >= set(cuts):
            return None
        scores = [self.scores[cut] for cut in cuts]
        mean = np.average([one.value for one in scores], weights=[one.rows for one in scores])
        return merit(float(mean), scores[0].higher_is_better)


@dataclass
class _Tuner:
    combination: Combination
    search: Search
    samples: Samples
    seed: int
    registry: Registry
    cache: TrialCache
    _keys: list[str] = field(default_factory=list)
    _trials: list[_Trial] = field(default_factory=list)
    _full: range = range(0)

    def workflow(self) -> Workflow:
        cuts, self._full = _cuts(self.samples, self.seed)
        proposer = Proposer(self.search, self.seed)
        with bar(f"tuning {self.combination.name}", self.search.trials) as advance:
            while cuts and (batch := [self._trial(each) for each in proposer.batch()]):
                # Which task gives a named metric, if any does, shows only once a model is measured.
                ahead = int(bool(self.search.metric) and not self._trials)
                self._trials += batch
                if ahead:
                    yield self._steps(batch[:1], {0: cuts[0]})
                    if (fault := batch[0].fault) and fault.ends_search:
                        return
                yield self._steps(batch[ahead:], {0: cuts[0]})
                yield self._steps(self._promising(batch), {n: cuts[n] for n in self._full if n})
                for trial in batch:
                    if (full := trial.merit(self._full)) is None:
                        proposer.stop(trial.proposal, trial.merit([0]))
                    else:
                        proposer.finish(trial.proposal, full)
                advance(len(batch))

    def winner(self) -> Winner:
        """The best trial that was scored in full. Of equals, it is the earliest."""
        if not self._trials:
            raise Unsuitable("there are too few rows or groups to hold any out for tuning.")
        faults = [(trial.proposal, trial.fault) for trial in self._trials if trial.fault]
        if not (ranked := self._ranked(self._full)):
            fault = faults[0][1]
            if fault.unsuitable:
                raise Unsuitable(fault.reason)
            raise AezooError(f"no trial finished. The first to fail: {fault.reason}")
        for proposal, fault in faults[:1]:
            log.warning(
                "%s: %d of %d trials failed. With %s: %s",
                *(self.combination.name, len(faults), len(self._trials)),
                *(spell(proposal.settings), fault.reason),
            )
        firsts = (trial.scores[0] for trial in ranked)
        if len(metrics := {f"{one.board} {one.metric}".strip() for one in firsts}) > 1:
            raise AezooError(f"its trials have no metric in common: {', '.join(sorted(metrics))}.")
        best = ranked[0]
        score, full = best.scores[0], best.merit(self._full)
        assert best.combination and full is not None
        scores = [one for trial in self._trials for one in trial.scores.values()]
        stages = {key: taken for one in scores for key, taken in one.stage_seconds.items()}
        tuning = Tuning(
            chosen=best.proposal.settings,
            trials=len(self._trials),
            stopped_early=len(self._trials) - len(ranked) - len(faults),
            failed=len(faults),
            metric=score.metric,
            validation_score=full if score.higher_is_better else -full,
            seconds=sum(stages.values()) + sum(one.other_seconds for one in scores),
        )
        return Winner(best.combination, tuning, self._keys)

    def _trial(self, proposal: Proposal) -> _Trial:
        settings = self.combination.changes | proposal.settings
        try:
            # A searched slot may leave out a model whose settings are searched too.
            variants = self.registry.variants([self.combination.name], settings, all_used=False)
        except AezooError as error:  # values that are each allowed may not go together
            return _Trial(proposal, fault=TrialFault(explain(error), unsuitable=False))
        return _Trial(proposal, replace(variants[0][0], asked=self.combination.asked))

    def _promising(self, batch: list[_Trial]) -> list[_Trial]:
        """The very first trial is never stopped, so the winner is no worse than the defaults."""
        ranked = self._ranked([0])
        kept = [self._trials[0], *ranked[: math.ceil(len(ranked) / 2)]]
        return [trial for trial in batch if any(trial is each for each in kept)]

    def _ranked(self, cuts: Sequence[int]) -> list[_Trial]:
        scored = [(trial.merit(cuts), trial) for trial in self._trials]
        known = [(value, trial) for value, trial in scored if value is not None]
        return [trial for _, trial in sorted(known, key=lambda pair: -pair[0])]

    def _steps(self, trials: list[_Trial], cuts: dict[int, _Cut]) -> list[Step]:
        steps, tasks = [], self._likeliest_first()
        for trial in trials:
            if trial.fault or trial.combination is None:
                continue
            work = Validation(trial.combination, self.seed, tasks, self.search.metric)
            for number, cut in cuts.items():
                key = digest(combination_key(work.combination), self._key, number)
                self._keys.append(key)
                if stored := self.cache.fetch(key):
                    trial.scores[number] = stored
                else:
                    split = cut.split(work.combination.needs)
                    steps.append(Step(work, split, partial(self._done, trial, number, key)))
        return steps

    def _done(self, trial: _Trial, cut: int, key: str, outcome: TrialScore | TrialFault) -> None:
        if isinstance(outcome, TrialFault):
            trial.fault = outcome
        else:
            self.cache.keep(key, outcome)
            trial.scores[cut] = outcome

    def _likeliest_first(self) -> list[Measures]:
        """The tasks, of which the one that is known to give a named metric goes first."""
        if not (metric := self.search.metric):
            return self._tasks
        given = {score.task for trial in self._trials for score in trial.scores.values()}

        def unlikeliness(measures: Measures) -> tuple[bool, bool]:
            [(name, task)] = measures.tasks.items()
            gives_it = name in given or metric in ranking_metrics(task)
            return metric not in measures.metrics, not gives_it  # a plugin's metric wins its name

        return sorted(self._tasks, key=unlikeliness)

    @cached_property
    def _tasks(self) -> list[Measures]:
        """One task each. A costly one comes last, and only if a metric is named."""
        usual = Measures.usual(self.registry.plugins)
        each = [
            Measures({name: task}, {k: v for k, v in usual.metrics.items() if v.task == name})
            for name, task in usual.tasks.items()
        ]
        return each + costly_tasks(self.search, self.registry.plugins)

    @cached_property
    def _key(self) -> str:
        code = [each.digest() for each in (Measures.usual(self.registry.plugins), *self._tasks)]
        return digest(self.samples.digest(), self.seed, self.search.metric, code)
