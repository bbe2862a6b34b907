"""One trial of a search on one validation split: its score, and where that is kept."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from flax import nnx
from pydantic import BaseModel, ValidationError

from aezoo.errors import Diverged, Unsuitable, explain
from aezoo.files import WriteError, discard, replacing
from aezoo.metrics import Score
from aezoo.pipeline import Chain, Fitted, StageCache, fit_combination
from aezoo.pipeline.steps import Split
from aezoo.pipeline.timing import Stopwatch
from aezoo.progress import EpochListener, log
from aezoo.protocols import LatentVariableModel
from aezoo.records import Store
from aezoo.registry import Combination
from aezoo.tasks.evaluate import Measures, measure, ranking_metrics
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
    observation_model: str = ""
    """That of a variational model. A probability and a density cannot be compared."""


@dataclass(frozen=True)
class TrialFault:
    reason: str
    unsuitable: bool


@dataclass(frozen=True)
class Validation:
    """The `Work` of fitting one trial's settings, and scoring them on validation rows."""

    combination: Combination
    seed: int
    measures: Measures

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
        return TrialFault(explain(error), isinstance(error, Unsuitable))

    def _score(self, split: Split, cache: StageCache) -> TrialScore:
        fitted, test = self.fit(split, cache), split.test
        experiment = Experiment(fitted, split.train.data)
        outputs = Outputs(experiment, test.x, test.x, test.y, test.gaps, factors=test.factors)
        with Stopwatch() as watch:
            if model := _variational(fitted.chain):
                metric, score = "negative_elbo", _negative_elbo(model, outputs.clean)
            else:
                metric, score = self._ranked(outputs)
        return TrialScore(
            metric=metric,
            value=score.value,
            higher_is_better=score.higher_is_better,
            rows=len(test.x),
            stage_seconds={key: one.seconds for key, one in fitted.durations.items()},
            other_seconds=fitted.encoding.seconds + watch.elapsed().seconds,
            observation_model=model.observation_model() if model else "",
        )

    def _ranked(self, outputs: Outputs) -> tuple[str, Score]:
        """The metric that ranks the first task that applies."""
        for name, task in self.measures.tasks.items():
            wanted = ranking_metrics(task)
            own = {k: v for k, v in self.measures.metrics.items() if k in wanted and v.task == name}
            found = measure([outputs], Measures({name: task}, own))
            if metric := next(filter(found.scores.__contains__, wanted), None):
                return metric, found.scores[metric]
        raise Unsuitable("no task has a score for it on the validation rows.")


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
