"""Doing one job: the part that is the same in this process and on a cluster's worker."""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np

from aezoo.errors import Unsuitable, explain
from aezoo.files import WriteError
from aezoo.pipeline import Fitted, StageCache, fit_combination
from aezoo.pipeline.cache import library_versions
from aezoo.progress import log
from aezoo.records import Record
from aezoo.registry import Metric
from aezoo.runner.planning import Job
from aezoo.runner.trials import Trial
from aezoo.training.inference import usable_cores


@dataclass(frozen=True)
class Result:
    record: Record
    samples: dict[str, np.ndarray] = field(default_factory=dict)
    fitted: Fitted | None = None

    def with_recipes(self, recipes: Mapping[str, Any]) -> "Result":
        """The same fitted arrays under these recipes, by model name."""
        if self.fitted is None:
            return self
        chain = self.fitted.chain
        stages = {name: replace(each, recipe=recipes[name]) for name, each in chain.stages.items()}
        return replace(self, fitted=replace(self.fitted, chain=replace(chain, stages=stages)))


def measure(
    job: Job, blanks: Sequence[Record], trial: Trial, metrics: dict[str, Metric], cache: StageCache
) -> list[Result]:
    """Fit once, and fill in each of the records. A fault in a model costs only this job."""
    from aezoo.runner.evaluation import evaluate  # scikit-learn is slow to import

    blanks = [
        b.model_copy(update={"versions": _versions(), "hardware": _hardware()}) for b in blanks
    ]
    try:
        fitted = fit_combination(job.combination, trial.train, job.seed, cache)
        evaluations = [evaluate(fitted, trial, blank.test_noise, metrics) for blank in blanks]
    except WriteError:
        raise
    except Exception as error:
        return given_up(blanks, error)
    facts = {
        "curves": list(fitted.curves),
        "stages": list(fitted.durations),
        "test_rows_in_train": trial.test_rows_in_train,
        "sample_kind": fitted.preparation.kind,
        "feature_names": list(fitted.preparation.feature_names),
        "classes": list(fitted.classes),
        "unseen_classes": list(trial.unseen_classes),
    }
    return [
        Result(
            blank.model_copy(update=facts | {"tasks": found.tasks, "metrics": found.metrics}),
            found.samples,
            fitted,
        )
        for blank, found in zip(blanks, evaluations, strict=True)
    ]


def given_up(blanks: Sequence[Record], error: BaseException) -> list[Result]:
    log.debug("%s raised:", blanks[0].combination, exc_info=error)
    fate = {
        "status": "skipped" if isinstance(error, Unsuitable) else "failed",
        "reason": explain(error),
    }
    return [Result(blank.model_copy(update=fate)) for blank in blanks]


@cache
def _versions() -> dict[str, str]:
    others = {name: version(name) for name in ("aezoo", "orbax-checkpoint", "scikit-learn")}
    return {"python": platform.python_version(), **others, **library_versions()}


@cache
def _hardware() -> dict[str, str]:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return {
        "system": platform.platform(),
        "processor": next(models, platform.processor()),
        "cores": str(usable_cores()),
        "device": jax.devices()[0].device_kind,
    }
