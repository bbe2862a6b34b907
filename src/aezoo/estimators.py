"""Any combination as a scikit-learn estimator."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    OutlierMixin,
    TransformerMixin,
)
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    check_random_state,
    column_or_1d,
    validate_data,
)

from aezoo.data import limits, read_dataset
from aezoo.data.labels import check_minus_one, label_texts, marked, spelling_among
from aezoo.data.rows import NORMAL
from aezoo.data.samples import as_frame
from aezoo.errors import AezooError
from aezoo.model import Model
from aezoo.model.creation import fit_dataset
from aezoo.model.defaults import resolve
from aezoo.model.label_values import value_of
from aezoo.pipeline.answers import Predictor, without_values
from aezoo.pipeline.calibration import USUAL_RATE, check_rate, rows_needed
from aezoo.pipeline.classwise import can_reject, is_detector, merges
from aezoo.pipeline.fitting import MOST_SEED, check_seed
from aezoo.progress import log
from aezoo.protocols import Probabilistic
from aezoo.recipes import Needs
from aezoo.registry import Combination, Registry

_FAULT = "fault"


def _class_names(classes: np.ndarray, earlier: dict[Any, str]) -> dict[Any, str]:
    """Each label's name in the model, beside those of the `earlier` labels.

    That is its text; or a number, if reading would change or drop any, or take it for an earlier.
    """
    new = [label for label in classes.tolist() if label not in earlier]
    texts, taken = list(map(str, new)), set(earlier.values())
    with suppress(AezooError):  # raised for a label that is too long
        kept = "" not in texts and np.array_equal(label_texts(texts, "y"), texts)
        if kept and taken.isdisjoint(map(spelling_among(taken), texts)):
            return earlier | dict(zip(new, texts, strict=True))
    free = (name for name in map(str, count()) if spelling_among(taken)(name) not in taken)
    return earlier | dict(zip(new, free, strict=False))


class _ZooEstimator(BaseEstimator):
    combination: Any
    settings: dict[str, Any] | None
    random_state: Any
    registry: str | Path | None
    unlabelled: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _resolved(self) -> Combination:
        return resolve(self.combination, Registry.load(self.registry), self.settings)

    def _samples(self, X: Any, *, reset: bool) -> Any:
        """A table that is fitted on stays one, so that text works and names are matched."""
        is_table = isinstance(X := as_frame(X), pd.DataFrame)
        if reset:
            self._columns = list(X.columns) if is_table else None
        if is_table and self._columns is not None:
            if reset:
                # scikit-learn refuses names of which only some are text.
                named = any(isinstance(name, str) for name in X.columns)
                validate_data(self, X.rename(columns=str) if named else X, skip_check_array=True)
            return X
        numbers = "numeric" if self._columns is None else None
        X = validate_data(
            self, X, reset=reset, dtype=numbers, allow_nd=True, ensure_all_finite="allow-nan"
        )
        return X if self._columns is None else pd.DataFrame(X, columns=self._columns)

    def _labels(self, y: Any, earlier: dict[Any, str]) -> tuple[np.ndarray, dict[Any, str]]:
        """`y` as text, with "" for no label; and each label's text, with the `earlier` ones."""
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
        if self.unlabelled is None:
            way_out = 'pass unlabelled=-1. If it is a class, pass unlabelled="none"'
            check_minus_one(y.astype(str), way_out)
            known = np.ones(len(y), bool)
        elif not (known := ~marked(y.astype(str), str(self.unlabelled))).any():
            raise AezooError(f"every label in y is {self.unlabelled}, which means none.")
        check_classification_targets(y[known])
        classes, positions = np.unique(y[known], return_inverse=True)
        if len(classes) > limits.CLASSES:
            raise AezooError(f"y has {len(classes):,} classes; the limit is {limits.CLASSES:,}.")
        names = _class_names(classes, earlier)
        texts = np.array([names[label] for label in classes.tolist()])
        labels = np.zeros(len(y), texts.dtype)
        labels[known] = texts[positions]
        return labels, names

    def _seed(self) -> int:
        seed = self.random_state
        if isinstance(seed, int | np.integer) and seed <= MOST_SEED:
            return check_seed(int(seed))
        return int(check_random_state(seed).randint(MOST_SEED))

    def _fit(self, samples: Any, y: Any, **options: Any) -> None:
        labels, classes = (None, {}) if y is None else self._labels(y, {})
        check_consistent_length(samples, labels)
        names, seed = Registry.load(self.registry), self._seed()
        chosen = resolve(self.combination, names, self.settings) if self.combination else None
        # Read without asking whether the labels look like classes: those of an estimator are.
        dataset = read_dataset((samples, labels), kinds=names.plugins.kinds(), keep_unlabelled=True)
        fitted = fit_dataset(dataset, chosen, names, self.settings, seed=seed, **options)
        self._keep(Model(fitted, names), classes)

    def _keep(self, model: Model, classes: dict[Any, str]) -> None:
        """Sets `model_`, which then predicts the labels as they were given."""
        given = {name: value_of(label, str(label)) for label, name in classes.items()}
        values = tuple(given[name] for name in model.classes)
        self.model_ = Model(replace(model.fitted, label_values=values), model.registry)
        self._names = classes

    def _can_update(self) -> bool:
        if self.combination is None:
            return True
        combination = self._resolved()
        name = combination.classifier
        return name is not None and merges(combination.recipes[name])

    def _chunks(self, X: Any) -> Iterator[Any]:
        """New samples, prepared for the fitted model."""
        check_is_fitted(self)
        return self.model_.chunks(self._samples(X, reset=False))


class ZooClassifier(ClassifierMixin, _ZooEstimator):
    """A combination that classifies. By default, the residual classifier that suits the data.

    After fitting, `model_` is the `aezoo.Model`, which can also reject, explain and be saved.

    Args:
        combination: A name from `aezoo list`.
        settings: Changes like those of `--set`, as in `{"mlp.epochs": 5}`.
        random_state: A seed, a `RandomState` or None.
        registry: A file to read in place of ./registry.toml.
        balanced: Take all classes as equally common, whatever their share of the training rows.
        unlabelled: The label that means none, such as -1. "none" says that every label is a class.

    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> ZooClassifier("logistic").fit(X, y).predict(X[[0, -1]]).tolist()
    [0, 2]
    """

    def __init__(
        self,
        combination: str | None = None,
        *,
        settings: dict[str, Any] | None = None,
        random_state: Any = 0,
        registry: str | Path | None = None,
        balanced: bool = False,
        unlabelled: Any = None,
    ) -> None:
        self.combination, self.settings, self.balanced = combination, settings, balanced
        self.random_state, self.registry, self.unlabelled = random_state, registry, unlabelled

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to the samples `X`, an array or a DataFrame, and their labels `y`."""
        if y is None:
            raise AezooError("ZooClassifier requires y to be passed, but the target y is None.")
        combination = self._resolved() if self.combination else None
        if combination and combination.one_class:
            raise AezooError(f'"{self.combination}" is a detector. Use ZooDetector.')
        if combination and not combination.classifier:
            raise AezooError(f'"{self.combination}" has no classifier. Use ZooTransformer.')
        self._fit(self._samples(X, reset=True), y, balanced=self.balanced)
        self.classes_ = np.array(list(self._names), np.asarray(y).dtype)
        return self

    @available_if(_ZooEstimator._can_update)
    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn further samples `X` and labels `y`, as `Model.update` does. The first call fits.

        A label may come at any time. Any of `classes` that has not yet come gets a probability of
        0. The first samples set the scalings for good, so begin with as many as you can.
        """
        if not hasattr(self, "model_"):
            self.fit(X, y)
        elif is_detector(self.model_.fitted.chain):
            raise AezooError("the first samples were all of one class. Begin with two or more.")
        else:
            samples, (labels, names) = self._samples(X, reset=False), self._labels(y, self._names)
            check_consistent_length(samples, labels)
            self._keep(self.model_.update((samples, labels)), names)
        wanted = list(self._names) if classes is None else [*self._names, *classes]
        self.classes_ = np.union1d(self.classes_, wanted)
        return self

    def _answer(self, X: Any, field: str) -> np.ndarray:
        """One of the predictions' arrays, with its columns in the order of `classes_`."""
        chunks = self._chunks(X)
        predictor = Predictor(self.model_.fitted, probabilities=field == "probabilities")
        values = np.concatenate([getattr(predictor(chunk), field) for chunk in chunks])
        places = {label: self.model_.classes.index(name) for label, name in self._names.items()}
        unseen = np.full((len(values), 1), -np.inf if field == "scores" else 0, values.dtype)
        columns = [places.get(label, -1) for label in self.classes_.tolist()]
        return np.hstack([values, unseen])[:, columns]

    def predict(self, X: Any) -> np.ndarray:
        """(samples,) the class of each row of `X`."""
        best = self._answer(X, "scores").argmax(axis=1)
        return self.classes_[best]

    def decision_function(self, X: Any) -> np.ndarray:
        """(samples, classes) scores of `X`; for two classes, the second's less the first's."""
        scores = self._answer(X, "scores")
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def _gives_probabilities(self) -> bool:
        if self.combination is None:
            return True
        combination = self._resolved()
        model = combination.recipes[str(combination.classifier)].model
        return can_reject(combination, classes=2) or issubclass(model, Probabilistic)

    @available_if(_gives_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """(samples, classes) probabilities for `X`, in the order of `classes_`."""
        return self._answer(X, "probabilities").astype(np.float32)  # the scores' own precision


def _verdicts(y: np.ndarray) -> np.ndarray:
    """A detector's labels. scikit-learn asks that it take any numbers, so others only warn."""
    if all(isinstance(label, str) for label in y):
        return y
    if not np.isin(y, (-1, 1)).all():
        log.warning("Only -1 in y marks a fault. The samples with any other number are normal.")
    return np.where(y == -1, _FAULT, NORMAL)


class ZooDetector(OutlierMixin, _ZooEstimator):
    """An outlier detector, fitted on samples that are normal, or nearly all so.

    As in scikit-learn, `predict` gives 1 for a normal sample and -1 for an outlier, and scores are
    higher for more normal samples. After fitting, `model_` is the `aezoo.Model`, which can also
    explain and be saved, and `offset_` is the score below which a sample is an outlier. To find the
    outliers among the training samples themselves, `aezoo.outliers` is better than `fit_predict`.

    Args:
        combination: A detector or an autoencoder from `aezoo list`. By default, the detector that
            suits the data.
        false_reject_rate: The share of new normal samples that are called outliers. Where there
            are too few training samples to show that, it is the least share that they can show.
        settings: Changes like those of `--set`, as in `{"autoencoder.epochs": 5}`.
        random_state: A seed, a `RandomState` or None.
        registry: A file to read in place of ./registry.toml.

    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> ZooDetector().fit(X).predict([[0, 0], [8, -8]]).tolist()
    [1, -1]
    """

    unlabelled = "none"

    def __init__(
        self,
        combination: str | None = None,
        *,
        false_reject_rate: float = USUAL_RATE,
        settings: dict[str, Any] | None = None,
        random_state: Any = 0,
        registry: str | Path | None = None,
    ) -> None:
        self.combination, self.false_reject_rate = combination, false_reject_rate
        self.settings, self.random_state, self.registry = settings, random_state, registry

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to the samples `X`, an array or a DataFrame. `y` is ignored."""
        check_rate(self.false_reject_rate)
        if self.combination and not can_reject(self._resolved(), classes=1):
            raise AezooError(f'"{self.combination}" is no detector. Try "anomaly".')
        samples = self._samples(X, reset=True)
        self._fit(samples, np.full(len(samples), NORMAL))
        return self._with_offset()

    @available_if(_ZooEstimator._can_update)
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Learn further samples `X`, as `Model.update` does. The first call fits.

        They are normal, unless `y` says otherwise. As in `predict`, 1 is normal and -1 a confirmed
        fault. Or `y` is text, in which anything but "normal" is a kind of fault.
        """
        samples = self._samples(X, reset=(is_first := not hasattr(self, "model_")))
        labels = np.full(len(samples), NORMAL) if y is None else _verdicts(column_or_1d(y))
        check_consistent_length(samples, labels)
        if is_first:
            self.fit(samples[normal := labels == NORMAL])
            samples, labels = samples[~normal], labels[~normal]
        if len(samples):
            self.model_ = self.model_.update((samples, labels))
        return self._with_offset()

    def _with_offset(self) -> Self:
        calibration = self.model_.fitted.calibration
        if not (calibration and (rows := len(calibration.labels))):
            raise AezooError("one sample, or its copies, cannot show what is normal. Give more.")
        rate = self.false_reject_rate
        rate = rate if rows >= rows_needed(rate) else 1 / (rows + 1)
        self.offset_ = -float(calibration.thresholds(rate, 1)[0])
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """(samples,) minus each row's anomaly score. One without values is put below `offset_`."""
        scores = []
        for chunk in self._chunks(X):
            anomaly = chunk.finite(self.model_.fitted.chain.anomaly_scores(chunk.x))
            scores.append(-anomaly.astype(float))
            if chunk.gaps is not None:
                scores[-1][without_values(chunk.gaps)] = self.offset_ - max(abs(self.offset_), 1)
        return np.concatenate(scores)

    def decision_function(self, X: Any) -> np.ndarray:
        """(samples,) the scores of `X` less `offset_`: negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """(samples,) 1 for each normal row of `X`, and -1 for each outlier."""
        return np.where(self.decision_function(X) < 0, -1, 1)


class ZooTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _ZooEstimator):
    """A combination's encoders: `transform` gives the last code.

    Args:
        combination: A name from `aezoo list`, of one that has an encoder.
        settings: Changes like those of `--set`, as in `{"pca.components": 5}`.
        random_state: A seed, a `RandomState` or None.
        registry: A file to read in place of ./registry.toml.
        unlabelled: The label that means none, such as -1. "none" says that every label is a class.
        scaling: "columns", "shared" or "none": see `aezoo.fit`.

    >>> from sklearn.datasets import load_iris
    >>> ZooTransformer("pca-2d").fit_transform(load_iris().data).shape
    (150, 2)
    """

    def __init__(
        self,
        combination: str = "autoencoder",
        *,
        settings: dict[str, Any] | None = None,
        random_state: Any = 0,
        registry: str | Path | None = None,
        unlabelled: Any = None,
        scaling: str | None = None,
    ) -> None:
        self.combination, self.settings, self.scaling = combination, settings, scaling
        self.random_state, self.registry, self.unlabelled = random_state, registry, unlabelled

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        tags.target_tags.required = self._resolved().uses_labels
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to the samples `X`. The labels `y` are used only if the combination needs them."""
        combination = self._resolved()
        if not combination.encoders:
            raise AezooError(f'"{self.combination}" has no encoder. Use ZooClassifier.')
        if combination.uses_labels and y is None:
            raise AezooError(
                f'"{self.combination}" requires y to be passed, but the target y is None.'
            )
        labels = y if combination.uses_labels else None
        self._fit(self._samples(X, reset=True), labels, needs=Needs(scaling=self.scaling))
        fitted = self.model_.fitted
        blank = np.zeros((1, *fitted.preparation.shape), np.float32)
        self._n_features_out = fitted.chain.encode(blank).size
        return self

    def transform(self, X: Any) -> np.ndarray:
        """(samples, width) the codes of `X`."""
        check_is_fitted(self)
        return self.model_.embed(self._samples(X, reset=False))
