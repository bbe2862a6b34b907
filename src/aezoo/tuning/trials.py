"""One trial of a search on one validation split: its score, and where that is kept."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from flax import nnx
from pydantic import BaseModel, ValidationError

from aezoo.errors import Diverged, Unsuitable, explain, suggestion
from aezoo.files import WriteError, discard, replacing
from aezoo.metrics import Score
from aezoo.pipeline import Chain, Fitted, StageCache, fit_combination
from aezoo.pipeline.sampling import with_code_mixtures
from aezoo.pipeline.steps import Split
from aezoo.pipeline.timing import Stopwatch
from aezoo.progress import EpochListener, log
from aezoo.protocols import LatentVariableModel
from aezoo.records import Store
from aezoo.registry import Combination, Plugins
from aezoo.registry.search import Search
from aezoo.tasks.evaluate import Findings, Measures, measure, ranking_metrics
from aezoo.tasks.experiment import Experiment, Outputs
from aezoo.tasks.likelihood import binarised, log_likelihoods

_FILE = "trial.json"
_ELBO_DRAWS = 10
"""Of each row's code. A mean over rows needs far fewer than one row's likelihood does."""


class TrialScore(BaseModel):
    """A search's objective on validation rows."""

    metric: str
    value: float
    higher_is_better: bool
    rows: int
    stage_seconds: dict[str, float]
    """By key, so that a stage which trials share is counted once."""
    other_seconds: float
    task: str = ""
    board: str = ""
    """Tells apart scores that cannot be compared, such as a probability and a density."""


@dataclass(frozen=True)
class TrialFault:
    reason: str
    unsuitable: bool
    ends_search: bool = False


class _NoSuchMetric(Unsuitable):
    """No other settings would give it either."""


@dataclass(frozen=True)
class Validation:
    """The `Work` of fitting one trial's settings, and scoring them on validation rows."""

    combination: Combination
    seed: int
    tasks: Sequence[Measures]
    """One task each. They are measured in turn, until one gives the objective."""
    metric: str | None = None

    def fit(self, split: Split, cache: StageCache, on_epoch: EpochListener | None = None) -> Fitted:
        with _quietly():
            return fit_combination(self.combination, split.train, self.seed, cache)

    def do(
        self, split: Split, cache: StageCache, on_epoch: EpochListener | None = None
    ) -> TrialScore | TrialFault:
        try:
            with _quietly():
                return self._score(split, cache)
        except WriteError:
            raise
        except Exception as error:
            return self.given_up(error)

    def given_up(self, error: BaseException) -> TrialFault:
        log.debug("a trial of %s raised:", self.combination.name, exc_info=error)
        return TrialFault(
            explain(error), isinstance(error, Unsuitable), isinstance(error, _NoSuchMetric)
        )

    def _score(self, split: Split, cache: StageCache) -> TrialScore:
        fitted, test = self.fit(split, cache), split.test
        train = split.train
        experiment = Experiment(fitted, train.data, unlabelled=train.unlabelled, atoms=test.atoms)
        outputs = Outputs(experiment, test.x, test.x, test.y, test.gaps, factors=test.factors)
        with Stopwatch() as watch:
            if not self.metric and (model := _variational(fitted.chain)):
                metric, score = "negative_elbo", _negative_elbo(model, outputs.clean)
                task, board = "", model.observation_model() + split.units
            else:
                metric, found = self._objective(outputs, split)
                score, task = found.scores[metric], found.task_of[metric]
                in_units = getattr(found.tasks[task], "by_size", False)
                board = found.boards.get(task, "") + split.units * in_units
        return TrialScore(
            metric=metric,
            value=score.value,
            higher_is_better=score.higher_is_better,
            rows=len(test.x),
            stage_seconds={key: one.seconds for key, one in fitted.durations.items()},
            other_seconds=fitted.encoding.seconds + watch.elapsed().seconds,
            task=task,
            board=board,
        )

    def _objective(self, outputs: Outputs, split: Split) -> tuple[str, Findings]:
        """The metric that was named, or else the one that ranks the first task that applies."""
        seen, reasons = set[str](), dict[str, str]()
        for measures in self.tasks:
            [(name, task)] = measures.tasks.items()
            wanted = [self.metric] if self.metric else ranking_metrics(task)
            if not wanted:
                continue
            if getattr(task, "draws_samples", False):
                ready = with_code_mixtures(outputs.experiment.fitted, split.train)
                outputs = replace(outputs, experiment=replace(outputs.experiment, fitted=ready))
            own = {key: one for key, one in measures.metrics.items() if key in wanted}
            found = measure([outputs], replace(measures, metrics=own))
            if metric := next(filter(found.scores.__contains__, wanted), None):
                return metric, found
            seen |= {*found.scores, *measures.metrics}
            if self.metric and (why := found.not_measured.get(self.metric)):
                reasons[self.metric] = why
            elif why := found.not_measured.get(name):
                reasons |= dict.fromkeys(ranking_metrics(task), why)
        if not self.metric:
            raise Unsuitable("no task has a score for it on the validation rows.")
        if why := reasons.get(self.metric):
            raise Unsuitable(f"it cannot be tuned on {self.metric}: {why}.")
        raise _NoSuchMetric(
            f'no task gives it a metric named "{self.metric}" to tune on. '
            f"{suggestion(self.metric, seen)}"
        )


def costly_tasks(search: Search | None, plugins: Plugins) -> list[Measures]:
    """The tasks on request that a search may measure: all of them, if it names its metric."""
    return list(Measures.on_request(plugins).values()) if search and search.metric else []


def _variational(chain: Chain) -> Any:
    """The latent variable model that is the whole chain, unless it is a classifier."""
    model, *later = (stage.model for stage in chain.stages.values())
    able = isinstance(model, LatentVariableModel) and isinstance(model, nnx.Module)
    return model if able and not (later or chain.classifier) else None


def _negative_elbo(model: Any, x: np.ndarray) -> Score:
    """Squared error would choose a code that ignores its prior. Gaps count as they were filled."""
    if model.observation_model() == "bernoulli":
        x = binarised(x)
    _, elbo = log_likelihoods(model, x, _ELBO_DRAWS).T
    if not np.isfinite(elbo).all():
        raise Diverged("its `log_weights` are not finite for some validation rows.")
    return Score.mean(-elbo, higher_is_better=False)


@contextmanager
def _quietly() -> Iterator[None]:
    """What a recipe remarks on matters only for the winner, whose refit says it again."""

    def is_debugging(record: logging.LogRecord) -> bool:
        return record.levelno == logging.DEBUG

    log.addFilter(is_debugging)
    try:
        yield
    finally:
        log.removeFilter(is_debugging)


@dataclass(frozen=True)
class TrialCache:
    """Scores lie among a store's stages, so `clean` keeps those that a run names."""

    store: Store | None = None
    force: bool = False

    def fetch(self, key: str) -> TrialScore | None:
        if self.store and not self.force:
            with suppress(OSError, ValidationError):  # one that is damaged is simply done again
                return TrialScore.model_validate_json((self.store.stage(key) / _FILE).read_bytes())
        return None

    def keep(self, key: str, score: TrialScore) -> None:
        if self.store:
            with self.store.locked(key), replacing(self.store.stage(key)) as folder:
                folder.mkdir()
                (folder / _FILE).write_bytes(score.model_dump_json().encode())
                discard(self.store.stage(key))
