"""Any estimator with scikit-learn's interface, as an outside model."""

import inspect
import pkgutil
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

import aezoo
from aezoo import AezooError, Batch, Context
from aezoo.threads import one_thread

_KERNEL_OVERHEAD = 50
"""About how many features' products take as long as the rest of one kernel value."""
_SMALL = 100_000
_OUTLIER_METHODS = ("score_samples", "decision_function", "predict")
_COUNTED_BY = {"coef_", "coefs_", "support_vectors_", "components_"}
_COUNTED_WITH = {"intercept_", "intercepts_", "dual_coef_", "mean_"}


def _called(method: Callable[..., Any], x: np.ndarray, *arguments: Any) -> Any:
    """The estimator's `method` on the flattened rows.

    Small data gets one OpenMP thread. More gain nothing there, and they spin while they wait for
    each other, which makes boosting fifty times slower beside one other busy process.
    """
    with one_thread("openmp") if x.size < _SMALL else nullcontext():
        # A copy, since an estimator may work in place on rows that other models share.
        return method(np.array(x).reshape(len(x), -1), *arguments)


@dataclass
class _Fitted:
    estimator: Any
    spec: aezoo.Spec
    seen: np.ndarray
    """The classes that had rows, which are the columns of the estimator's answers."""

    def parameter_count(self) -> int | None:
        """Known for linear models, kernel machines, networks and projections."""
        learned = vars(self.estimator)
        if not _COUNTED_BY & learned.keys():
            return None
        values = (learned[name] for name in (_COUNTED_BY | _COUNTED_WITH) & learned.keys())
        return sum(np.size(a) for each in values for a in (each if type(each) is list else [each]))


class Scores(_Fitted):
    def class_scores(self, x: np.ndarray) -> np.ndarray:
        estimator = self.estimator
        by_pairs = getattr(estimator, "decision_function_shape", None) == "ovo"
        if hasattr(estimator, "decision_function") and not by_pairs:
            scores = _called(estimator.decision_function, x).reshape(len(x), -1)
            if scores.shape[1] == 1:  # the second class's margin over the first
                scores = np.hstack([-scores, scores]) / 2
        elif hasattr(estimator, "predict_proba"):
            scores = _called(estimator.predict_proba, x)
        else:
            predictions = _called(estimator.predict, x)
            scores = 1.0 * (np.reshape(predictions, (-1, 1)) == np.arange(len(self.seen)))
        return self._with_every_class(scores, scores.min(axis=1, keepdims=True) - 1)

    def _with_every_class(self, columns: np.ndarray, absent: Any) -> np.ndarray:
        whole = np.zeros((len(columns), self.spec.classes)) + absent
        whole[:, self.seen] = columns
        return whole


class Probabilities(Scores):
    def class_probabilities(self, x: np.ndarray) -> np.ndarray:
        return self._with_every_class(_called(self.estimator.predict_proba, x), 0)


class Codes(_Fitted):
    def encode(self, x: np.ndarray) -> Any:
        codes = _called(self.estimator.transform, x)
        return codes.toarray() if hasattr(codes, "toarray") else codes


class InvertibleCodes(Codes):
    def decode(self, z: np.ndarray) -> np.ndarray:
        x = np.reshape(_called(self.estimator.inverse_transform, z), (-1, *self.spec.target_shape))
        return x.clip(0, 1) if self.spec.bounded else x


class ScoresAndCodes(Probabilities, Codes):
    """Such as linear discriminant analysis."""


class AnomalyScores(_Fitted):
    def anomaly_scores(self, x: np.ndarray) -> np.ndarray:
        estimator = self.estimator
        # PyOD has scikit-learn's tags and method names, and scores the other way up.
        if hasattr(estimator, "decision_scores_"):
            return _called(estimator.decision_function, x)
        for normality in ("score_samples", "decision_function"):
            if hasattr(estimator, normality):
                return -_called(getattr(estimator, normality), x)
        if hasattr(estimator, "predict"):
            return -_called(estimator.predict, x)
        distances, _ = _called(estimator.kneighbors, x)
        return distances.mean(axis=1)


@dataclass(frozen=True)
class Estimator:
    """Any estimator with scikit-learn's interface. It is ranked, and cannot be saved.

    A classifier scores by `decision_function`, else `predict_proba`, else `predict`. One with
    `transform` is an encoder, and with `inverse_transform` also a decoder. Rows are flattened.

    An outlier detector of scikit-learn or PyOD is a detector, with its scores turned so that higher
    is stranger. So is a density model, by `score_samples`, and a neighbour search, by the mean
    distance that `kneighbors` gives.

    Attributes:
        estimator: The class, by its full name, such as "sklearn.svm.SVC".
        parameters: Its arguments. Unless they are among them, `random_state` is the run's seed, and
            `novelty` is true, so that new rows can be scored.
        give_labels: Give a transformer the labels even if its tags do not ask for them.
        most_kernel_work: Decline data where rows^2 * (features + 50) is more than this. The time
            of a kernel method grows about so.
    """

    estimator: str
    parameters: dict[str, Any] = field(default_factory=dict)
    give_labels: bool = False
    most_kernel_work: aezoo.Positive | None = None

    @property
    def wrapped_classes(self) -> list[type]:
        try:
            kind = pkgutil.resolve_name(self.estimator)
        except (ImportError, AttributeError, ValueError) as error:
            raise AezooError(
                f'cannot import the estimator "{self.estimator}": {error}. Install its library, '
                'and give its full name, such as "sklearn.svm.SVC".'
            ) from None
        if not (isinstance(kind, type) and hasattr(kind, "fit")):
            raise AezooError(f'"{self.estimator}" is not a class with a `fit` method.')
        return [kind]

    def _unfitted(self, seed: int = 0) -> Any:
        [kind] = self.wrapped_classes
        declared = inspect.signature(kind).parameters
        usual = {"random_state": seed, "novelty": True}
        given: dict[str, Any] = {name: usual[name] for name in usual.keys() & declared.keys()}
        for name, value in self.parameters.items():
            # TOML has no tuples, and some estimators insist on them.
            wants_tuple = name in declared and isinstance(declared[name].default, tuple)
            given[name] = tuple(value) if wants_tuple and isinstance(value, list) else value
        try:
            estimator = kind(**given)
            if hasattr(estimator, "_parameter_constraints"):
                estimator._validate_params()  # which scikit-learn leaves until `fit`
        except TypeError as error:
            raise AezooError(f"{error}. {kind.__name__} takes: {', '.join(declared)}.") from None
        return estimator

    @cached_property
    def model(self) -> type:
        estimator, tags = self._unfitted(), self._tags()
        encodes = hasattr(estimator, "transform")
        declared = tags and tags.estimator_type
        if declared in ("outlier_detector", "density_estimator"):
            if not any(hasattr(estimator, method) for method in _OUTLIER_METHODS):
                raise AezooError(
                    f'"{self.estimator}" cannot score new rows with these parameters. '
                    "If it has one named novelty, leave that true."
                )
            return AnomalyScores
        if declared == "classifier" or (not declared and hasattr(estimator, "predict")):
            if not hasattr(estimator, "predict_proba"):
                return Scores
            return ScoresAndCodes if encodes else Probabilities
        if encodes:
            return InvertibleCodes if hasattr(estimator, "inverse_transform") else Codes
        if not declared and any(hasattr(estimator, m) for m in ("score_samples", "kneighbors")):
            return AnomalyScores
        raise AezooError(
            f'"{self.estimator}" is no classifier or outlier detector, and has no `transform`.'
        )

    @cached_property
    def uses_labels(self) -> bool:
        tags = self._tags()
        asks = bool(tags and tags.target_tags.required)
        return self.give_labels or asks or issubclass(self.model, Scores)

    def _tags(self) -> Any:
        """None for an estimator that inherits nothing from scikit-learn."""
        estimator = self._unfitted()
        return estimator.__sklearn_tags__() if hasattr(estimator, "__sklearn_tags__") else None

    def fit(self, data: Batch, ctx: Context) -> Any:
        rows, width, limit = len(data.x), ctx.spec.features, self.most_kernel_work
        if limit and rows > (most := int((limit / (width + _KERNEL_OVERHEAD)) ** 0.5)):
            raise aezoo.Unsuitable(
                f"{self.estimator} would take many minutes on {rows:,} rows of {width:,} features. "
                f"Use --train-size {most} or less, or raise its setting most_kernel_work."
            )
        seen, y = (np.zeros(0), None) if data.y is None else np.unique(data.y, return_inverse=True)
        if len(seen) == 1:
            raise aezoo.Unsuitable(f"{self.estimator} needs rows of two classes or more.")
        estimator = self._unfitted(ctx.seed)
        searches = self.model is AnomalyScores and not hasattr(estimator, "predict")
        if searches and rows < (wanted := getattr(estimator, "n_neighbors", 0)):
            raise aezoo.Unsuitable(
                f"{self.estimator} needs {wanted} rows or more, and is given {rows}. "
                "Lower its parameters.n_neighbors."
            )
        _called(estimator.fit, data.x, y)
        return self.model(estimator, ctx.spec, seen)
