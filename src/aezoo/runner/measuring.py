"""One run's step: fitting a combination, and filling in its records from the test rows."""

import math
import platform
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np

from aezoo.errors import Unsuitable, explain
from aezoo.files import WriteError
from aezoo.pipeline import Fitted, StageCache, fit_combination
from aezoo.pipeline.answers import own_scores
from aezoo.pipeline.cache import library_versions
from aezoo.pipeline.fitting import MOST_SEED
from aezoo.pipeline.sampling import with_code_mixtures
from aezoo.pipeline.steps import Split
from aezoo.pipeline.timing import Stopwatch
from aezoo.progress import EpochListener, log
from aezoo.protocols import NoveltyScorer, Probabilistic
from aezoo.records import COSTS, Measurement, Record
from aezoo.records.record import Addition, curves_before
from aezoo.registry import Combination
from aezoo.runner.saved import SavedModel
from aezoo.series import Windows
from aezoo.tasks.evaluate import Findings, Measures, measure, ranking_metrics
from aezoo.tasks.experiment import Arrays, Experiment, Outputs
from aezoo.tasks.thumbnails import thumbnails
from aezoo.threads import usable_cores

_WARM_UP_ROWS, _WARM_UP_VALUES = 1024, 2**20


@dataclass(frozen=True)
class Pending:
    """What the store lacks of one run."""

    record: Record
    """A blank to fill in."""
    usual: Measures | None
    """None if the run is stored, and only lacks tasks on request."""
    on_request: dict[str, Measures]
    draws_samples: bool = False
    """Whether a task does, now or earlier. The model that is stored can then draw them too."""


@dataclass(frozen=True)
class Result:
    record: Record
    samples: dict[str, np.ndarray] = field(default_factory=dict)
    fitted: Fitted | None = None
    """None if the run did not finish, or if no model file can hold it."""
    additions: Sequence[Addition] = ()

    def with_recipes(self, recipes: Mapping[str, Any]) -> "Result":
        """The same fitted arrays under these recipes, by model name."""
        if self.fitted is None:
            return self
        chain = self.fitted.chain
        stages = {name: replace(each, recipe=recipes[name]) for name, each in chain.stages.items()}
        chain = replace(chain, stages=stages, codes=None)
        return replace(self, fitted=replace(self.fitted, chain=chain))


@dataclass(frozen=True)
class Evaluation:
    """The `Work` of fitting once, and filling in a record for each level of test noise."""

    combination: Combination
    pending: Sequence[Pending]
    saved: SavedModel | None = None
    """What is measured in place of a fit."""

    def fit(self, split: Split, cache: StageCache, on_epoch: EpochListener | None = None) -> Fitted:
        _require_a_test(self.combination, split)
        if self.saved:
            return self.saved.fitted
        _require_classes(self.combination, split)
        seed = _fit_seed(self.pending[0].record)
        return fit_combination(self.combination, split.train, seed, cache, on_epoch=on_epoch)

    def do(
        self, split: Split, cache: StageCache, on_epoch: EpochListener | None = None
    ) -> list[Result]:
        """The results leave out the recipes, which the user's process has."""
        first, nothing = self.pending[0].record, dict.fromkeys(self.combination.recipes)
        try:
            fitted = self.fit(split, cache, on_epoch)
            if self.saved:
                fitted, split = self.saved.facing(split, first)
            if any(each.draws_samples for each in self.pending):
                fitted = with_code_mixtures(fitted, split.train)
            measured = [_test(fitted, split, each) for each in self.pending]
        except WriteError:
            raise
        except Exception as error:
            return self.given_up(error)
        facts = {
            "curves": list(fitted.curves),
            "stages": [*fitted.durations, *first.stages],
            "test_rows_in_train": split.test_rows_in_train,
            "sample_kind": fitted.preparation.kind,
            "feature_names": list(fitted.preparation.feature_names),
            "classes": list(fitted.classes),
            "unseen_classes": list(split.unseen_classes),
        }
        kept = self.saved.fitted if self.saved else None if fitted.chain.unsaved else fitted
        return [
            replace(each, record=_filled(each.record, facts), fitted=kept).with_recipes(nothing)
            for each in measured
        ]

    def given_up(self, error: BaseException) -> list[Result]:
        log.debug("%s raised:", self.combination.name, exc_info=error)
        fate = {
            "status": "skipped" if isinstance(error, Unsuitable) else "failed",
            "reason": explain(error),
            "curves": curves_before(error),
        }
        return [Result(_filled(each.record, fate)) for each in self.pending]


def _require_a_test(combination: Combination, split: Split) -> None:
    """Decline, before it is fitted, a detector that the test rows could say nothing of."""
    labels, classes = split.test.y, split.train.classes
    if combination.one_class and labels is None:
        raise Unsuitable(
            "a detector is measured on labelled test rows, and needs --normal to say which label "
            "is the normal one. To find the odd rows of data without labels, use `aezoo outliers`."
        )
    only_detects = len(classes) == 1 and combination.head and not combination.decoder
    if only_detects and labels is not None and not split.novel and labels.any() == labels.all():
        raise Unsuitable(
            f'the training rows are all of the class "{classes[0]}", so it is measured as a '
            f"detector, and the test rows hold no {'normal rows' if labels.any() else 'anomalies'}."
        )


def _require_classes(combination: Combination, split: Split) -> None:
    """Decline, on rows of one class, a classifier whose one probability could say nothing."""
    name = combination.classifier
    if len(split.train.classes) != 1 or not name or combination.one_class or combination.decoder:
        return
    model = combination.recipes[name].model
    if issubclass(model, Probabilistic) and not issubclass(model, NoveltyScorer):
        raise Unsuitable(
            f"{name} tells classes apart, and the training rows have one. Try the suite anomalies."
        )


def _fit_seed(record: Record) -> int:
    """Each fold has its own. One lucky seed would move them all, which no interval could show."""
    if record.fold is None:
        return record.seed
    return int(np.random.default_rng((record.seed, record.fold)).integers(MOST_SEED))


def _filled(blank: Record, fields: dict[str, Any]) -> Record:
    return blank.model_copy(update=fields | {"versions": _versions(), "hardware": _hardware()})


def _test(fitted: Fitted, split: Split, pending: Pending) -> Result:
    """Measure at one level of test noise."""
    test, bounded, novel = split.test, fitted.preparation.bounded, split.novel
    noise, seed = pending.record.test_noise, _fit_seed(pending.record)
    unknown = novel and (
        np.asarray(_with_noise(novel.x, noise, bounded, seed + 1)),
        novel.gaps,
    )
    own_priors = partial(own_scores, fitted) if fitted.balanced else None
    train = split.train
    experiment = Experiment(fitted, train.data, unknown, own_priors, train.unlabelled, test.atoms)
    noisy = _with_noise(test.x, noise, bounded, seed)
    outputs = Outputs(
        experiment, test.x, noisy, test.y, test.gaps, masks=split.masks, factors=test.factors
    )
    fields, arrays = _usual(outputs, split, pending.usual) if pending.usual else ({}, {})
    additions = [
        Addition(name, measures.digest(), *_findings(outputs, split, measures))
        for name, measures in pending.on_request.items()
    ]
    return Result(pending.record.model_copy(update=fields), arrays, additions=additions)


def _usual(outputs: Outputs, split: Split, measures: Measures) -> tuple[dict[str, Any], Arrays]:
    """A record's fields and its arrays: the tasks' findings, the costs and the examples."""
    fitted, seconds = outputs.experiment.fitted, _predict_seconds(outputs)
    fields, arrays = _findings(outputs, split, measures)
    shown = outputs.take(rows := outputs.example_rows)
    arrays |= thumbnails(fitted.preparation, example_clean=shown.clean, example_input=shown.noisy)
    arrays["example_rows"] = rows
    marks = {"labels": split.test.y, "groups": split.groups, "test_rows": split.test_rows}
    arrays |= {name: values for name, values in marks.items() if values is not None}
    from_a_file = fitted.plugin_code is not None
    fit = (None, None) if from_a_file else astuple(fitted.duration)
    costs = (*fit, seconds, fitted.chain.parameters())
    for name, cost in zip(COSTS, costs, strict=True):
        if name in measures.metrics:
            log.info('A plugin\'s metric "%s" takes the place of the built-in one.', name)
        elif cost is not None:  # an outside model's parameters cannot be counted
            fields["metrics"][name] = Measurement(value=cost, higher_is_better=False)
    fields["code_width"] = shown.code_width
    return fields, arrays


def _findings(outputs: Outputs, split: Split, measures: Measures) -> tuple[dict[str, Any], Arrays]:
    """What these tasks add to a record's fields, and to its arrays."""
    found = measure([outputs], measures)
    plots, arrays = found.figures()
    noisy = outputs.held_noisy is not outputs.held_clean
    metrics, boards = {}, {name: _board_name(name, found, split, noisy) for name in measures.tasks}
    ranked_by, board_of = {}, {name: boards[task] for name, task in found.task_of.items()}
    for name, task in measures.tasks.items():
        ranked_by[boards[name]] = ranking_metrics(task)
        # These stay with the usual scaling's board, on which the run itself is not ranked.
        for metric in () if noisy else getattr(task, "unit_free", ()):
            board_of[metric] = boards[name].removesuffix(split.rescaled)
            ranked_by.setdefault(board_of[metric], [])
    for name, score in found.scores.items():
        metrics[name] = Measurement(
            value=score.value,
            higher_is_better=score.higher_is_better,
            task=board_of[name],
            warning=score.warning,
        )
        arrays |= score.arrays(name)
    featured = (name for task in measures.tasks.values() for name in getattr(task, "featured", ()))
    fields = {
        "tasks": list(dict.fromkeys([*map(boards.get, found.rows), *map(board_of.get, metrics)])),
        "ranked_by": ranked_by,
        "featured": [name for name in featured if name in metrics],
        "metrics": metrics,
        "not_measured": found.not_measured,
        "plots": plots,
    }
    return fields, arrays


def _board_name(task: str, found: Findings, split: Split, noisy: bool) -> str:
    """Scores that cannot be compared, such as errors at two picture sizes, get different names."""
    name = f"{task} ({found.boards[task]})" if found.boards.get(task) else task
    if getattr(found.tasks[task], "by_size", False):
        return name + split.units
    return name + split.rescaled * noisy  # test noise is in prepared units too


def _with_noise(clean: Any, level: float, bounded: bool, seed: int) -> Any:
    """The same noise for every combination, so that their results can be paired."""
    if not level:
        return clean
    if isinstance(clean, Windows):  # a step has the same noise in every window
        values = _with_noise(clean.series.values, level, bounded, seed)
        return replace(clean, series=replace(clean.series, values=values))
    noisy = np.random.default_rng((seed, 1)).standard_normal(clean.shape, dtype=np.float32)
    noisy *= np.float32(level)
    noisy += np.asarray(clean)
    return np.clip(noisy, 0, 1, out=noisy) if bounded else noisy


def _predict_seconds(outputs: Outputs) -> float:
    """The time of the chain's final answer, which `outputs` then keeps."""
    chain = outputs.experiment.chain
    encoded = "sparse_codes" if chain.is_sparse else "codes"
    answer = "class_scores" if chain.classifier else "reconstructions" if chain.decoder else encoded
    answer = "anomaly_scores" if chain.head and chain.detects else answer
    fitting = max(1, _WARM_UP_VALUES // math.prod(outputs.held_clean.shape[1:]))
    getattr(outputs.take(slice(min(_WARM_UP_ROWS, fitting))), answer)
    with Stopwatch() as watch:
        for batch in outputs.batches():
            getattr(batch, answer)
        taken = watch.elapsed()
    return taken.seconds - taken.compile_seconds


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
