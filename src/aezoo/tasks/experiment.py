"""What a task is, and what it is given."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from aezoo.data import limits
from aezoo.data.rows import Rows
from aezoo.errors import Diverged
from aezoo.lazy_rows import StreamedRows, finite_rows
from aezoo.metrics import Score
from aezoo.pipeline import Chain, Fitted
from aezoo.pipeline.answers import class_probabilities
from aezoo.protocols import Batch, Probabilistic

Arrays = dict[str, Any]
"""NumPy arrays by name."""

EXAMPLES = 24


class NotFinite(Diverged):
    row = 0
    """The first such row of the batch."""


def _finite(values: Any) -> Any:
    if not (finite := finite_rows(values)).all():
        error = NotFinite("its output on the test rows is not finite.")
        error.row = int(finite.argmin())
        raise error
    return values


@dataclass(frozen=True)
class Experiment:
    """A fitted combination, and what a task may use of the split besides its test rows.

    Attributes:
        fitted: The combination, with its `classes`, `preparation` and `seed`.
        train: The training rows in prepared units. None for a saved model, which has none.
        novel: The test rows of the classes that `--unknown` left out, and their gaps.
        score_classes: From the classifier's input to its scores, where other priors are asked for.
        unlabelled: The training rows that have no label, where `train` holds those that have.
        atoms: (count, features) the true directions that the rows are sums of, or None.
    """

    fitted: Fitted
    train: Batch | None = None
    novel: tuple[np.ndarray, np.ndarray | None] | None = None
    score_classes: Callable[[np.ndarray], np.ndarray] | None = None
    unlabelled: Batch | None = None
    atoms: np.ndarray | None = None

    @property
    def chain(self) -> Chain:
        """The fitted models, with the methods `encode`, `reconstruct` and `class_scores`."""
        return self.fitted.chain

    @cached_property
    def units(self) -> np.ndarray:
        """(features,) the data's own units in a prepared one, up to a factor. A category's is 1."""
        preparation = self.fitted.preparation
        units = np.array([unit or 1.0 for unit in preparation.feature_units] or [1.0])
        return np.resize(units / units.max(), math.prod(preparation.shape)).astype(np.float32)


@dataclass(frozen=True)
class Outputs:
    """n test rows, and what a combination makes of them. Each output is computed when first read.

    An output is None where the combination lacks its role.

    Attributes:
        experiment: The combination and its training rows.
        held_clean: What holds `clean`. Pictures may stay as bytes until a task reads them.
        held_noisy: The same for `noisy`.
        labels: (n,) class indices, or None. A class that the model lacks comes after its own.
        gaps: For a table, where its cells are empty or hold a new category.
        start: How many test rows came before these.
        masks: (n, height, width) for pictures: 1 in a defect, 0 outside, -1 where unknown; or None.
        source: aezoo's own record of rows that came from a user's file, to name and group them by.
        factors: (n, count) the true factors that each row was made from, or None.
    """

    experiment: Experiment
    held_clean: Any
    held_noisy: Any
    labels: np.ndarray | None = None
    gaps: np.ndarray | None = None
    start: int = 0
    masks: np.ndarray | None = None
    source: Rows | None = None
    factors: np.ndarray | None = None
    _reached: dict[tuple, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    @property
    def count(self) -> int:
        """The number of rows, n."""
        return len(self.held_clean)

    @cached_property
    def clean(self) -> np.ndarray:
        """(n, *sample) the rows in prepared units, before any test noise, with gaps filled in."""
        return np.asarray(self.held_clean)

    @cached_property
    def noisy(self) -> np.ndarray:
        """The same with any test noise."""
        return self.clean if self.held_noisy is self.held_clean else np.asarray(self.held_noisy)

    @cached_property
    def x(self) -> np.ndarray:
        """`noisy` as the chain takes it: with NaN in the gaps, if it marginalises them."""
        return self.experiment.chain.model_input(self.noisy, self.gaps)

    @cached_property
    def codes(self) -> Any:
        """(n, width) the last encoder's codes. It raises `Unsuitable` for too many sparse ones."""
        return None if self._codes is None else np.asarray(self._codes).reshape(self.count, -1)

    @property
    def sparse_codes(self) -> Any:
        """The same as a SciPy CSR array, if that encoder is a `Dictionary`."""
        return self._codes.matrix if self.experiment.chain.is_sparse else None

    @property
    def code_width(self) -> int | None:
        """The number of values in one code."""
        return None if self._codes is None else math.prod(self._codes.shape[1:])

    @cached_property
    def _codes(self) -> Any:
        steps = self.experiment.chain.to_code
        return _finite(self._through(steps)) if steps else None

    @property
    def encoder_input(self) -> np.ndarray:
        """(n, ...) the samples, or the earlier codes, that the last encoder reads."""
        return self._through(self.experiment.chain.to_code[:-1])

    @cached_property
    def reconstructions(self) -> Any:
        """(n, *sample)"""
        steps = self.experiment.chain.to_reconstruction
        return _finite(self._through(steps)) if steps else None

    @property
    def classifier_input(self) -> np.ndarray:
        """(n, ...) the samples, codes or reconstructions that the classifier or detector reads."""
        steps = self.experiment.chain.to_head
        return self._through(steps) if steps else self.x

    @cached_property
    def class_scores(self) -> Any:
        """(n, classes), of which the highest wins."""
        chain, own = self.experiment.chain, self.experiment.score_classes
        if not chain.classifier:
            return None
        steps = [*chain.to_head, (chain.classifier, "class_scores")]
        return _finite(own(self.classifier_input) if own else self._through(steps))

    @cached_property
    def predictions(self) -> Any:
        """(n,) class indices."""
        return None if self.class_scores is None else self.class_scores.argmax(axis=1)

    @cached_property
    def own_probabilities(self) -> Any:
        """(n, classes) from a `Probabilistic` model. They need not sum to 1."""
        chain = self.experiment.chain
        if chain.classifier and isinstance(chain.stages[chain.classifier].model, Probabilistic):
            steps = [*chain.to_head, (chain.classifier, "class_probabilities")]
            return _finite(self._through(steps))
        return None

    @cached_property
    def probabilities(self) -> np.ndarray | None:
        """(n, classes) as `predict` gives them, for a calibrated or `Probabilistic` model."""
        fitted = self.experiment.fitted
        if not fitted.calibration and self.own_probabilities is None:
            return None
        return class_probabilities(fitted, self.class_scores, lambda: self.own_probabilities)

    @cached_property
    def anomalous(self) -> np.ndarray | None:
        """(n,) whether each row is an anomaly. It needs labels, and a model of one class."""
        if self.labels is None or len(self.experiment.fitted.classes) != 1:
            return None
        return self.labels != 0

    @cached_property
    def anomaly_scores(self) -> Any:
        """(n,) higher for stranger rows: from a detector, a model of one class or a decoder."""
        chain = self.experiment.chain
        if not chain.detects:
            return None
        return _finite(chain.anomaly_scores(self._through([]), self._through(chain.to_head)))

    @cached_property
    def anomaly_maps(self) -> Any:
        """(n, rows, columns) how strange each part of a picture is, on an even grid."""
        chain = self.experiment.chain
        if not (chain.detects and chain.localises):
            return None
        return _finite(chain.anomaly_maps(self._through([]), self._through(chain.to_head)))

    @cached_property
    def example_rows(self) -> np.ndarray:
        """A few rows to draw: each class's first, then each class's second, and so on."""
        labels = np.zeros(self.count, int) if self.labels is None else self.labels
        order = np.argsort(labels, kind="stable")
        turn = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
        return order[np.argsort(turn, kind="stable")][:EXAMPLES]

    def take(self, rows: np.ndarray | slice) -> "Outputs":
        """The outputs for some of the rows, with the steps that have been taken so far."""
        marks = self.labels, self.gaps, self.masks, self.factors
        labels, gaps, masks, factors = (None if each is None else each[rows] for each in marks)
        clean = self.held_clean[rows]
        noisy = clean if self.held_noisy is self.held_clean else self.held_noisy[rows]
        taken = Outputs(self.experiment, clean, noisy, labels, gaps, masks=masks, factors=factors)
        taken._reached.update({steps: output[rows] for steps, output in self._reached.items()})
        return taken

    def batches(self) -> Iterator["Outputs"]:
        """These outputs; or, where many rows are streamed from disk, those of each part of them."""
        step = max(1, limits.STREAMED_VALUES // math.prod(self.held_clean.shape[1:]))
        # The rows that are held out by default may overshoot by a group, and are still one batch.
        if not isinstance(self.held_clean, StreamedRows) or self.count < 1.25 * step:
            yield self
            return
        for start in range(0, self.count, step):
            yield replace(self.take(slice(start, start + step)), start=self.start + start)

    def _through(self, steps: Sequence[tuple[str, str]]) -> np.ndarray:
        """Outputs share their first steps, and each step is taken once."""
        if not steps:
            has_gaps = self.gaps is not None and self.experiment.chain.marginalises
            return self.x if has_gaps else self.held_noisy
        if tuple(steps) not in self._reached:
            earlier = self._through(steps[:-1])
            self._reached[tuple(steps)] = self.experiment.chain.through([steps[-1]], earlier)
        return self._reached[tuple(steps)]


class Task(Protocol):
    """A kind of experiment, with its own metrics and board. A task inherits nothing.

    Either method may raise `aezoo.Unsuitable`, with the reason that the task does not apply.

    A task may also have `figures(outputs, rows)`, which `run` calls with all the test rows and
    with `per_row`'s arrays. It returns an `aezoo.Plot` by name for each of its figures, and any
    arrays to store with the run. Any metrics that it lists in `featured` are shown even on the
    terminal's short board, wherever they were measured. A costly task sets `on_request`, and is
    then measured only where it is asked for. If it also sets `draws_samples`, the run's model is
    made ready to draw them. A task with only some costly metrics may have `in_full`: the task that
    is measured as well, on the same board, where it is asked for by name.

    Scores that cannot be compared go on separate boards: one for each picture size and each scaling
    if the task sets `by_size`, and one for each text that its `board(experiment)` returns. Metrics
    that it lists in `unit_free` are still compared across scalings.
    """

    @property
    def ranked_by(self) -> str | Sequence[str]:
        """The metric that ranks the board. Of several, the first that the most rows have.

        With none, the task only describes a model. It has no board unless one of its metrics is
        asked for, and a score's `warning` flags the model on every board.
        """

    def per_row(self, outputs: Outputs) -> Arrays:
        """All that `scores` needs of a batch of test rows, with a row each on the first axis."""

    def scores(self, experiment: Experiment, rows: Arrays) -> Mapping[str, Score | str]:
        """Each metric by name, or the reason that it has no value.

        `rows` has `per_row`'s arrays, joined over the batches.
        """
