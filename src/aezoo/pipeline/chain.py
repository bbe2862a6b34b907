"""Fitted models wired together: samples -> encoders -> (decoder) -> classifier or detector."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from aezoo.data.preparation import EMPTY_CELL, LATER_CATEGORY, NEW_CATEGORY
from aezoo.errors import AezooError
from aezoo.lazy_rows import SparseRows
from aezoo.pipeline.codes import CodeCache
from aezoo.pipeline.faults import Faults
from aezoo.pipeline.stage import Stage, TracedStage
from aezoo.protocols import (
    FaultDescriber,
    Localiser,
    NoveltyScorer,
)
from aezoo.recipes import RecipeOptions
from aezoo.registry import Combination
from aezoo.series import SeriesDetector, Windows
from aezoo.settings import is_outside, why_unsaved
from aezoo.training.dictionary import sparse_codes

Step = tuple[str, str]
"""A stage's name, and the method to call on its model."""


@dataclass(frozen=True)
class Chain:
    stages: dict[str, Stage]
    encoders: tuple[str, ...] = ()
    decoder: str | None = None
    classifier: str | None = None
    detector: str | None = None
    codes: CodeCache | None = None
    """Remembers pretrained stages' codes while they are fitted and measured, and never after.

    Its keys take no account of weights, so a chain in which those have moved must not have it.
    """
    faults: Faults | None = None
    """Those that have been confirmed to a detector, which is then a classifier of one class."""

    @classmethod
    def wired_as(cls, combination: Combination, stages: dict[str, Stage]) -> "Chain":
        slots = combination.decoder, combination.classifier, combination.detector
        return cls(stages, combination.encoders, *slots)

    @property
    def head(self) -> str | None:
        """The classifier or the detector."""
        return self.classifier or self.detector

    @property
    def series_detector(self) -> SeriesDetector | None:
        """The detector's model, if it reads whole series."""
        stage = self.stages.get(str(self.detector))
        return stage.model if stage and issubclass(stage.recipe.model, SeriesDetector) else None

    @property
    def is_sparse(self) -> bool:
        """Whether its last encoder is a `Dictionary`."""
        return bool(self.encoders and self.stages[self.encoders[-1]].dictionary)

    @property
    def to_code(self) -> list[Step]:
        return [(name, "encode") for name in self.encoders]

    @property
    def to_reconstruction(self) -> list[Step]:
        return [*self.to_code, (self.decoder, "decode")] if self.decoder else []

    @property
    def to_head(self) -> list[Step]:
        """The steps that come before the classifier or detector."""
        if self.decoder:
            return self.to_reconstruction
        return self.to_code[:-1] if self.head in self.encoders else self.to_code

    @property
    def marginalises(self) -> bool:
        """Whether the chain takes NaN for a table's gaps. Other chains need them filled in."""
        return not self.encoders and any(stage.marginalises for stage in self.stages.values())

    @property
    def detects(self) -> bool:
        """Whether it gives anomaly scores: by a detector, a one-class classifier or a decoder."""
        if self.classifier:
            return self.stages[self.classifier].spec.classes == 1
        return bool(self.detector or self.decoder)

    @property
    def localises(self) -> bool:
        """Whether it can say where in a picture the anomaly is."""
        if self.detects_by_error:
            return len(next(iter(self.stages.values())).spec.input_shape) == 3
        return bool(self.head) and isinstance(self.stages[str(self.head)].model, Localiser)

    @property
    def detects_by_error(self) -> bool:
        """A decoder's error stands in where the last stage has no score of strangeness."""
        knows = self.classifier and isinstance(self.stages[self.classifier].model, NoveltyScorer)
        return self.detects and bool(self.decoder) and not (self.detector or knows)

    @property
    def unsaved(self) -> str | None:
        """Why the chain cannot be written to a model file. None if it can."""
        return why_unsaved({name: stage.recipe for name, stage in self.stages.items()})

    def model_input(self, x: np.ndarray, gaps: np.ndarray | None) -> np.ndarray:
        """Prepared rows as this chain takes them. See `Preparation.gaps`."""
        if gaps is None or not self.marginalises:
            return x
        xp = x.__array_namespace__()
        x = xp.where(gaps == NEW_CATEGORY, np.float32(self.new_category), x)
        return xp.where((gaps == EMPTY_CELL) | (gaps == LATER_CATEGORY), np.float32(np.nan), x)

    @property
    def new_category(self) -> float:
        """What a chain that marginalises gets on each feature of a column with a new category."""
        recipes = (RecipeOptions.of(stage.recipe) for stage in self.stages.values())
        return 0.0 if any(recipe.reads_new_categories for recipe in recipes) else np.nan

    def with_classifier(self, stage: Stage) -> "Chain":
        return replace(self, stages=self.stages | {str(self.classifier): stage})

    def through(self, steps: list[Step], x: Any) -> Any:
        """An array; or `SparseRows`, where the last step is a dictionary's `encode`."""
        for name, method in steps:
            stage, codes = self.stages[name], self.codes if method == "encode" else None
            if stage.dictionary and method == "encode":
                width = len(stage.dictionary.atoms)
                x = SparseRows(sparse_codes(partial(stage.apply, method), x, width))
            elif stage.dictionary and method == "decode" and isinstance(x, SparseRows):
                x = x.matrix @ stage.dictionary.atoms + stage.dictionary.bias
                x = x.reshape(-1, *stage.spec.target_shape)
            elif codes and not is_outside(stage.recipe) and (key := stage.blueprint.encoder_key):
                x = codes.encoded(key, partial(stage.apply, method), x)
            else:
                x = stage.apply(method, x)
        return x

    def traceable(self, *, gaps: bool = False) -> "Chain":
        """This chain with methods that JAX can trace as one function, to differentiate or export.

        With `gaps`, a chain that marginalises takes rows with any number of them.

        Prediction goes stage by stage. There, outputs share their first steps, each stage sizes
        its own batches and gaps, and no score's rounding depends on how stages were fused.
        """
        if self.unsaved:
            raise AezooError(self.unsaved)
        stages: dict[str, Stage] = {}
        for name, stage in self.stages.items():
            model = stage.model
            if gaps and stage.marginalises:
                model = model.for_gaps(np.ones((1, stage.spec.features), bool))
            stages[name] = TracedStage(stage.recipe, stage.spec, stage.weights, model)
        return replace(self, stages=stages, codes=None)

    def encode(self, x: np.ndarray) -> np.ndarray:
        """Dense codes, even from a dictionary."""
        codes = self.held_codes(x)
        return np.asarray(codes) if isinstance(codes, SparseRows) else codes

    def held_codes(self, x: np.ndarray) -> Any:
        """The codes as an array, or as `SparseRows` if the chain `is_sparse`."""
        if not self.encoders:
            raise AezooError(
                "this model has no encoder. Fit one with --combination embed-neighbours."
            )
        return self.through(self.to_code, x)

    def decode(self, codes: Any) -> np.ndarray:
        return self.through([(str(self.decoder), "decode")], codes)

    def reconstruct(self, x: np.ndarray) -> np.ndarray:
        if not self.decoder:
            raise AezooError("this model has no decoder, so it gives no reconstructions.")
        return self.through(self.to_reconstruction, x)

    def class_scores(self, x: np.ndarray) -> np.ndarray:
        if not self.classifier:
            raise AezooError("this model has no classifier, so it predicts no classes.")
        return self.through([*self.to_head, (self.classifier, "class_scores")], x)

    def novelty(self, x: np.ndarray, reached: np.ndarray | None = None) -> np.ndarray:
        """(n,) how unlike its predicted class each row is; failing that, minus its best score."""
        stage = self.stages[str(self.classifier)]
        own = self.through(self.to_head, x) if reached is None else reached
        if not isinstance(stage.model, NoveltyScorer):
            return -stage.apply("class_scores", own).max(axis=1)
        best = stage.apply("class_scores", own).argmax(axis=1) if stage.spec.classes > 1 else 0
        return stage.apply("class_novelty", own)[np.arange(len(x)), best]

    def anomaly_scores(self, x: np.ndarray, reached: np.ndarray | None = None) -> np.ndarray:
        """(n,) higher for stranger rows. `reached` is `x` through `to_head`, if that is at hand."""
        if not self.detects:
            raise AezooError("this model gives no anomaly scores. Try --combination anomaly.")
        reached = self.through(self.to_head, x) if reached is None else reached
        if self.detects_by_error:
            return _squared_error(reached, x).reshape(len(x), -1).mean(axis=1)
        if detector := self.series_detector:
            return cast(Windows, x).scores(detector)
        if self.detector:
            return self.stages[self.detector].apply("anomaly_scores", reached)
        return self.judged(reached, self.novelty(x, reached))[0]

    def judged(self, reached: np.ndarray, novelty: np.ndarray) -> tuple[np.ndarray, Any]:
        """The anomaly scores for this novelty; and with `faults`, each row's kind of fault."""
        if not self.faults:
            return novelty, None
        novelty = novelty[:, None]
        if self.faults.likeness.hinges.shape[1] > 1:
            by_mode = self.stages[str(self.head)].apply("novelty_by_mode", reached)
            novelty = novelty + (by_mode - by_mode.min(axis=1, keepdims=True))
        return self.faults.judge(self.fault_features(reached), novelty)

    def fault_features(self, reached: np.ndarray) -> np.ndarray:
        """(n, features) in which the detector's input is compared with confirmed faults."""
        stage = self.stages[str(self.head)]
        if isinstance(stage.model, FaultDescriber):
            return stage.apply("fault_features", reached)
        return reached.reshape(len(reached), -1)

    def anomaly_maps(self, x: np.ndarray, reached: np.ndarray | None = None) -> np.ndarray:
        """(n, rows, columns) an even grid over each picture, for a chain that `localises`."""
        reached = self.through(self.to_head, x) if reached is None else reached
        if self.detects_by_error:
            return _squared_error(reached, x).mean(axis=3)
        return self.stages[str(self.head)].apply("anomaly_map", reached)

    def parameters(self) -> int | None:
        """How many stored numbers the answers depend on. None if an outside model does not say."""
        if self.series_detector:  # which is never traced
            return sum(map(np.size, self.stages[str(self.detector)].weights.values()))
        steps = set(self.to_code + self.to_reconstruction)
        steps |= {(self.classifier, "class_scores")} if self.classifier else set()
        steps |= {(self.detector, "anomaly_scores")} if self.detector else set()
        counts = [
            stage.parameters({method for name, method in steps if name == own})
            for own, stage in self.stages.items()
        ]
        return None if None in counts else sum(filter(None, counts))


def _squared_error(reached: np.ndarray, x: Any) -> np.ndarray:
    return (reached - reached.__array_namespace__().asarray(x)) ** 2
