"""Doing one job: the part that is the same in this process and on a cluster's worker."""

import platform
import time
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
from aezoo.progress import EpochListener, log
from aezoo.records import COSTS, Measurement, Record
from aezoo.records.record import curves_before
from aezoo.registry import Metric, Plugins
from aezoo.runner.benchmark import Split
from aezoo.runner.planning import Job
from aezoo.tasks.experiment import Arrays, Experiment, Outputs, Task
from aezoo.tasks.findings import Findings
from aezoo.training.inference import usable_cores


@dataclass(frozen=True)
class Measures:
    """All that is measured of a run, by name. Unlike `Plugins`, it can be sent to a worker."""

    tasks: dict[str, Task]
    metrics: dict[str, Metric]

    @classmethod
    def of(cls, plugins: Plugins) -> "Measures":
        return cls(plugins.offered("tasks"), plugins.offered("metrics"))


@dataclass(frozen=True)
class Result:
    record: Record
    samples: dict[str, np.ndarray] = field(default_factory=dict)
    fitted: Fitted | None = None
    """None if the run did not finish, or if no model file can hold it."""

    def with_recipes(self, recipes: Mapping[str, Any]) -> "Result":
        """The same fitted arrays under these recipes, by model name."""
        if self.fitted is None:
            return self
        chain = self.fitted.chain
        stages = {name: replace(each, recipe=recipes[name]) for name, each in chain.stages.items()}
        return replace(self, fitted=replace(self.fitted, chain=replace(chain, stages=stages)))


def measure(
    job: Job,
    blanks: Sequence[Record],
    split: Split,
    measures: Measures,
    cache: StageCache,
    on_epoch: EpochListener | None = None,
) -> list[Result]:
    """Fit once, and fill in each of the records. A fault in a model costs only this job."""
    blanks = [
        b.model_copy(update={"versions": _versions(), "hardware": _hardware()}) for b in blanks
    ]
    try:
        fitted = fit_combination(job.combination, split.train, job.seed, cache, on_epoch=on_epoch)
        measured = [_test(fitted, split, blank.test_noise, measures) for blank in blanks]
    except WriteError:
        raise
    except Exception as error:
        return given_up(blanks, error)
    facts = {
        "curves": list(fitted.curves),
        "stages": list(fitted.durations),
        "test_rows_in_train": split.test_rows_in_train,
        "sample_kind": fitted.preparation.kind,
        "feature_names": list(fitted.preparation.feature_names),
        "classes": list(fitted.classes),
        "unseen_classes": list(split.unseen_classes),
    }
    kept = None if fitted.chain.unsaved else fitted
    return [
        Result(blank.model_copy(update=facts | found), samples, kept)
        for blank, (found, samples) in zip(blanks, measured, strict=True)
    ]


def _test(
    fitted: Fitted, split: Split, noise: float, measures: Measures
) -> tuple[dict[str, Any], Arrays]:
    """A record's fields and its arrays, for one level of test noise."""
    test, bounded, novel = split.test, fitted.preparation.bounded, split.novel
    novel = novel and (_with_noise(novel[0], noise, bounded, fitted.seed + 1), novel[1])
    experiment = Experiment(fitted, split.train.data, novel)
    noisy = _with_noise(test.x, noise, bounded, fitted.seed)
    outputs = Outputs(experiment, test.x, noisy, test.y, split.gaps)
    seconds = _predict_seconds(outputs)

    found = Findings(experiment, measures.tasks)
    found.add(outputs)
    found.score()
    found.score_metrics(measures.metrics, outputs)
    plots, arrays = found.figures(outputs)
    rows = outputs.example_rows
    arrays |= {"example_rows": rows, "example_clean": test.x[rows], "example_input": noisy[rows]}
    arrays |= {k: v for k, v in (("labels", test.y), ("groups", split.groups)) if v is not None}
    metrics = {}
    for name, score in found.scores.items():
        task, higher = found.task_of[name], score.higher_is_better
        metrics[name] = Measurement(value=score.value, higher_is_better=higher, task=task)
        arrays |= score.arrays(name)
    fit = fitted.duration
    costs = (fit.seconds, fit.compile_seconds, seconds, fitted.chain.parameters())
    for name, cost in zip(COSTS, costs, strict=True):
        if name in measures.metrics:
            log.info('A plugin\'s metric "%s" takes the place of the built-in one.', name)
        elif cost is not None:  # an outside model's parameters cannot be counted
            metrics[name] = Measurement(value=cost, higher_is_better=False)
    ranked_by = {name: task.ranked_by for name, task in measures.tasks.items()}
    fields = {
        "tasks": list(found.rows),
        "ranked_by": {k: [v] if isinstance(v, str) else list(v) for k, v in ranked_by.items()},
        "metrics": metrics,
        "not_measured": found.not_measured,
        "code_width": None if outputs.codes is None else outputs.codes.shape[1],
        "plots": plots,
    }
    return fields, arrays


def _with_noise(clean: np.ndarray, level: float, bounded: bool, seed: int) -> np.ndarray:
    """The same noise for every combination, so that their results can be paired."""
    if not level:
        return clean
    noise = np.random.default_rng((seed, 1)).standard_normal(clean.shape, dtype=np.float32)
    noisy = clean + np.float32(level) * noise
    return np.clip(noisy, 0, 1, out=noisy) if bounded else noisy


def _predict_seconds(outputs: Outputs) -> float:
    """The time of the chain's final answer, which `outputs` then keeps."""
    chain = outputs.experiment.chain
    answer = "class_scores" if chain.classifier else "reconstructions" if chain.decoder else "codes"
    first, gaps = outputs.noisy[:1024], None if outputs.gaps is None else outputs.gaps[:1024]
    getattr(Outputs(outputs.experiment, first, first, gaps=gaps), answer)  # to compile it
    started = time.perf_counter()
    getattr(outputs, answer)
    return time.perf_counter() - started


def given_up(blanks: Sequence[Record], error: BaseException) -> list[Result]:
    log.debug("%s raised:", blanks[0].combination, exc_info=error)
    fate = {
        "status": "skipped" if isinstance(error, Unsuitable) else "failed",
        "reason": explain(error),
        "curves": curves_before(error),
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
