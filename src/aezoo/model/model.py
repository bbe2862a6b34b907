"""The model that `aezoo.fit` and `aezoo.load` return."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from aezoo import modelfile
from aezoo.data import Samples, stream
from aezoo.data.rows import Rows
from aezoo.datasets import locate
from aezoo.errors import AezooError, require_extra
from aezoo.explain import Explanation
from aezoo.export import saelens
from aezoo.files import MODEL_SUFFIXES, check_destination
from aezoo.model.abilities import Explainer, Exporter, Imputer, Watcher, kind_with
from aezoo.model.description import describe
from aezoo.model.drift import noting_drift
from aezoo.model.episodes import episodes_of, refuse_by_row
from aezoo.model.growth import drop_class, update
from aezoo.model.label_values import class_named, label_array
from aezoo.model.latents import explain_latents
from aezoo.model.modules import module_of, warn_of_edits_in_place, with_module
from aezoo.model.results import answers_for, drawn, indexed_as, sparse_codes_of
from aezoo.pipeline import Fitted
from aezoo.pipeline.answers import (
    Predictor,
    class_scores,
    predicted_classes,
    prepared,
    with_equal_priors,
)
from aezoo.pipeline.reconstruction import decoded, reconstructor
from aezoo.registry import Registry
from aezoo.table_options import NO_OPTIONS, TableOptions

if TYPE_CHECKING:
    import pandas as pd

    from aezoo.model.evaluation import Evaluation

ONNX_SUFFIXES = (".onnx",)


class Model:
    """A fitted combination, with what was learned about the form of its data.

    These arguments mean the same in every method that takes them:

    Args:
        data: A path, a dataset's name, an array, a DataFrame, a list of records or `(x, y)`. Of
            data in two parts, the test part is read, except by `update` and `add_class`.
        balanced: Take all classes as equally common, whatever their share of the training rows.
        encoding: That of a text table which is not UTF-8.

    >>> import aezoo
    >>> from sklearn.datasets import load_iris
    >>> x, y = load_iris(return_X_y=True)
    >>> model = aezoo.fit((x, y), "logistic")
    >>> model.predict(x[[0, -1]])["prediction"].tolist()
    [0, 2]
    >>> model.evaluate((x, y)).metrics["accuracy"].mean > 0.9
    True
    """

    def __init__(self, fitted: Fitted, registry: Registry | None = None) -> None:
        self.fitted, self._registry = fitted, registry

    def __repr__(self) -> str:
        return f"<aezoo.Model {self.fitted.combination}, {len(self.classes)} classes>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.fitted,)

    @property
    def classes(self) -> tuple[str, ...]:
        """The labels as text, as they were written, in the order of the score columns."""
        return self.fitted.classes

    @property
    def registry(self) -> Registry:
        """The plugins and the datasets' names that it knows."""
        self._registry = self._registry or Registry.load(validate=False)
        return self._registry

    def save(self, path: str | Path) -> None:
        """Write the model file at `path`. It may replace another model, and no other file."""
        check_destination(Path(path), MODEL_SUFFIXES)
        warn_of_edits_in_place(self.fitted)
        modelfile.save(self.fitted, Path(path), self.registry.plugins)

    def export(
        self,
        path: str | Path,
        *,
        format: Literal["onnx", "saelens"] = "onnx",
        false_reject_rate: float | None = None,
        balanced: bool = False,
    ) -> None:
        """Write an ONNX file, which gives this model's answers with onnxruntime alone.

        The file is first run and compared with the model. It needs the extra "onnx".

        Args:
            path: A file whose name ends in .onnx; or for SAELens, a new folder.
            format: With "saelens", write a sparse dictionary as SAELens's `SAE.load_from_disk`
                opens it, in the samples' own units. That needs no extra.
            false_reject_rate: Add the output `rejected`, which is that of `predict` at this rate.
            balanced: See `Model`.
        """
        if format == "saelens":
            if false_reject_rate is not None or balanced:
                raise AezooError("a false reject rate and balanced classes are only for ONNX.")
            saelens.export(self.fitted, Path(path))
            return
        if format != "onnx":
            raise AezooError(f'the format must be onnx or saelens, not "{format}".')
        check_destination(Path(path), ONNX_SUFFIXES)
        kind = self._kind_with(Exporter)
        require_extra("onnx", "jax2onnx", "onnxscript", needed_by="exporting")
        from aezoo.export.writing import export

        interface = kind.onnx_interface(self.fitted.preparation)
        export(self._with_priors(balanced), interface, self.read, Path(path), false_reject_rate)

    def info(self) -> str:
        """What the model is, what data it expects, and what it can do."""
        return "\n".join(describe(self.fitted, self.registry.plugins))

    def predict(
        self,
        data: Any,
        *,
        false_reject_rate: float | None = None,
        probabilities: bool = False,
        balanced: bool = False,
        mark_imputed: bool = False,
        id_column: str | None = None,
        live: bool = False,
        episodes: bool = False,
        encoding: str | None = None,
    ) -> "pd.DataFrame":
        """One row a sample, with the columns that `aezoo predict` writes.

        A detector, a decoder and a model of one class add `anomaly_score`.
        `prediction` holds labels in the type that they were given in. With confirmed faults, that
        of a rejected sample is its kind, or "unknown". A DataFrame's index is kept.

        Args:
            data, balanced, encoding: See `Model`.
            false_reject_rate: Reject what fits no class or has no values, and this share of good
                samples.
            probabilities: Add a column `probability:<class>` for each class.
            mark_imputed: Add the column `imputed`: whether a cell was empty or a category new.
            id_column: A column of `data` to carry into the answer, after `sample`.
            live: For a series, score each row without looking at any later one.
            episodes: For a series, give a row for each alarm, by default at a rate of 0.01.
        """
        fitted = self.answering(balanced=balanced, live=live)
        options = TableOptions(encoding=encoding, id_column=id_column)
        chunks = prepared(fitted, self.read(data, options))
        if episodes:
            refuse_by_row(
                probabilities=probabilities, mark_imputed=mark_imputed, id_column=id_column
            )
            alarms = episodes_of(self._kind_with(Watcher), fitted, chunks, false_reject_rate)
            return answers_for(None, [alarms], None)
        found = map(Predictor(fitted, false_reject_rate, probabilities, mark_imputed), chunks)
        noted = noting_drift(found, fitted, false_reject_rate, self.registry.plugins)
        labels = label_array([fitted.labels.get(name, name) for name in predicted_classes(fitted)])
        return answers_for(data, (each.columns(id_column, labels) for each in noted), id_column)

    def stream(self, *, false_reject_rate: float | None = None) -> Any:
        """For a series: an object whose `predict(rows)` takes the rows a piece at a time.

        It remembers the rows before, and gives the answers of `predict` with `live=True`.

        Args:
            false_reject_rate: See `predict`.
        """
        return self._kind_with(Watcher).stream(self, false_reject_rate)

    def answering(self, *, balanced: bool, live: bool) -> Fitted:
        """The fitted combination under `predict`'s arguments `balanced` and `live`."""
        fitted = self._with_priors(balanced)
        return self._kind_with(Watcher).live(fitted) if live else fitted

    def anomaly_scores(self, data: Any, *, encoding: str | None = None) -> np.ndarray:
        """(samples,) higher for stranger `data`: from a detector, a decoder or a lone class."""
        return self._applied(self.fitted.chain.anomaly_scores, data, encoding)

    def class_scores(
        self, data: Any, *, balanced: bool = False, encoding: str | None = None
    ) -> np.ndarray:
        """(samples, classes) scores of `data`, of which the highest wins. The quickest way."""
        return self._applied(partial(class_scores, self._with_priors(balanced)), data, encoding)

    def predict_proba(
        self, data: Any, *, balanced: bool = False, encoding: str | None = None
    ) -> np.ndarray:
        """(samples, classes) probabilities for `data`, in the order of `classes`."""
        predictor = Predictor(self._with_priors(balanced), probabilities=True)
        chunks = self.chunks(data, TableOptions(encoding=encoding))
        chances: list[Any] = [predictor(chunk).probabilities for chunk in chunks]
        return np.concatenate(chances)

    def evaluate(
        self,
        data: Any,
        *,
        balanced: bool = False,
        false_reject_rate: float | None = None,
        normal: object = None,
        tasks: str | Sequence[str] = (),
        label_column: str | None = None,
        encoding: str | None = None,
    ) -> "Evaluation":
        """Every metric that applies, with its interval; also recalls, or what a detector caught.

        Args:
            data, balanced, encoding: See `Model`.
            false_reject_rate: At which a detector's rejections are counted. By default, 0.05.
            normal: For a detector, the label that normal samples have in `data`, if it is not the
                name of the model's class.
            tasks: Costly tasks to measure as well, such as "likelihood".
            label_column: A table's column of labels, if it is not the one that was fitted on.
        """
        from aezoo.model.evaluation import evaluate, with_normal

        fitted = self._with_priors(balanced)
        model = Model(fitted if normal is None else with_normal(fitted, normal), self.registry)
        chunks = model.chunks(data, TableOptions(label_column, encoding))
        return evaluate(model.fitted, chunks, self.registry.plugins, false_reject_rate, tasks)

    def explain(
        self,
        data: Any,
        samples: Sequence[object] = (),
        *,
        latents: Sequence[int] = (),
        balanced: bool = False,
        encoding: str | None = None,
    ) -> Explanation:
        """Why samples got their classes; or how often a dictionary's latents fire, and on what.

        Args:
            data, balanced, encoding: See `Model`.
            samples: Named as in the output of `predict`: by row number from 1, or by path. By
                default the first six, and for a table also the columns' overall importance. Of a
                dictionary, the latents that are strongest in these samples are explained.
            latents: Explain these coordinates of the code, counted from 0, whatever the model.
        """
        located = locate(data, self.registry, TableOptions(encoding=encoding))
        names = list(map(str, samples))
        if len(latents) or self.fitted.is_dictionary:
            chunks = partial(self.chunks, located.source, located.options)
            return explain_latents(self.fitted, located, chunks, names, latents)
        kind = self._kind_with(Explainer)
        parts = self.read(located.source, located.options)
        return kind.explain(self._with_priors(balanced), located, parts, names)

    def impute(self, data: Any, *, encoding: str | None = None) -> "pd.DataFrame | np.ndarray":
        """The table `data`, with only its empty cells filled.

        A DataFrame keeps its index and types, and an array stays an array. A text file gives a
        DataFrame of text, but for the model's columns of bare numbers.
        """
        kind = self._kind_with(Imputer)
        located = locate(data, self.registry, TableOptions(encoding=encoding))
        return kind.imputed(self.fitted, located, self.read(located.source, located.options))

    def encode(self, data: Any, *, encoding: str | None = None) -> Any:
        """(samples, *code) the last encoder's codes of `data`, in the shape that it gives them.

        They are a NumPy array, or a SciPy CSR array from a sparse dictionary such as `topk-ae`.

        >>> import aezoo
        >>> line = np.arange(8.0)[:, None] * [1, 10, 100]
        >>> model = aezoo.fit(line, "pca", settings={"pca.components": 1})
        >>> model.encode(line).shape
        (8, 1)
        >>> model.decode(model.encode(line[3:4])).round().tolist()
        [[3.0, 30.0, 300.0]]
        """
        if not (chain := self.fitted.chain).is_sparse:
            return self._applied(chain.encode, data, encoding)
        from scipy import sparse

        chunks = self.chunks(data, TableOptions(encoding=encoding))
        return sparse.vstack([sparse_codes_of(chain, chunk) for chunk in chunks], format="csr")

    def decode(self, codes: ArrayLike) -> "pd.DataFrame | np.ndarray":
        """Samples in their own units, from `codes` such as `encode` or `embed` gives."""
        return self.fitted.preparation.restore(decoded(self.fitted, codes))

    def embed(self, data: Any, *, encoding: str | None = None) -> Any:
        """(samples, width) flat codes of `data`: positions, where the last encoder is two wide."""
        codes = self.encode(data, encoding=encoding)
        return codes if codes.ndim == 2 else codes.reshape(len(codes), -1)

    def reconstruct(self, data: Any, *, encoding: str | None = None) -> "pd.DataFrame | np.ndarray":
        """`data` as the decoder, or else the winning class, draws it, in its own units."""
        rebuilt = self._applied(reconstructor(self.fitted), data, encoding)
        restored = self.fitted.preparation.restore(rebuilt)
        return restored if isinstance(restored, np.ndarray) else indexed_as(data, restored)

    def sample(
        self, count: int, *, seed: int = 0, class_: object = None
    ) -> "pd.DataFrame | np.ndarray":
        """New samples in their own units, from an autoencoder or from a bank of them.

        Args:
            count: How many.
            seed: The random seed.
            class_: The label of a bank's class to draw from. By default, the classes are drawn in
                their training proportions.

        >>> import aezoo
        >>> from sklearn.datasets import load_iris
        >>> model = aezoo.fit(load_iris(return_X_y=True), "residual-svd")
        >>> model.sample(500, class_=0).mean(axis=0).round().tolist()
        [5.0, 3.0, 1.0, 0.0]
        """
        batches = drawn(self.fitted, count, seed, class_)
        return self.fitted.preparation.restore(np.concatenate(list(batches)))

    def update(
        self,
        data: Any,
        *,
        name: object = None,
        normal: object = None,
        label_column: str | None = None,
        encoding: str | None = None,
    ) -> "Model":
        """A model that has also learned the labelled `data`. It needs none of the earlier rows.

        Rows of a known class improve that class, and a new label adds one. No other class's score
        moves. For a detector, rows of the normal class teach false alarms away, and any other label
        is a confirmed fault. What was gained is logged. This model stays as it is.

        Args:
            data, encoding: See `Model`.
            name: Take all of `data` as this one class.
            normal: For a detector, the label that normal samples have in `data`, if it is not the
                name of the model's class.
            label_column: A table's column of labels, if it is not the one that was fitted on.

        >>> import aezoo
        >>> from sklearn.datasets import load_iris
        >>> x, y = load_iris(return_X_y=True)
        >>> aezoo.fit((x[:80], y[:80])).update((x[80:], y[80:])).classes
        ('0', '1', '2')
        """
        options = TableOptions(label_column, encoding)
        return Model(update(self.fitted, data, self.registry, options, name, normal), self.registry)

    def add_class(
        self,
        data: Any,
        *,
        name: object = None,
        label_column: str | None = None,
        encoding: str | None = None,
    ) -> "Model":
        """As `update`, but a classifier refuses rows of a class that it has already.

        Args:
            data, encoding: See `Model`.
            name, label_column: See `update`.
        """
        options = TableOptions(label_column, encoding)
        grown = update(self.fitted, data, self.registry, options, name, only_new=True)
        return Model(grown, self.registry)

    def drop_class(self, name: object) -> "Model":
        """A model without the class or confirmed fault `name`. No other class's score moves."""
        text = class_named(name, [*self.fitted.labels], [*self.fitted.labels.values()])
        return Model(drop_class(self.fitted, text), self._registry)

    def module(self, stage: str | None = None) -> Any:
        """A copy of a stage's Flax NNX module, in evaluation mode. Changing it changes no model.

        Args:
            stage: Its name, as `info` lists it. It may be left out where there is only one.

        >>> import aezoo
        >>> line = np.arange(8.0)[:, None] * [1, 10, 100]
        >>> model = aezoo.fit(line, "pca", settings={"pca.components": 1})
        >>> codes = model.module().encode(model.prepare(line))
        >>> np.allclose(codes, model.encode(line), atol=1e-5)
        True
        """
        return module_of(self.fitted, stage)

    def with_module(self, module: Any, stage: str | None = None) -> "Model":
        """A model that holds a copy of `module`'s arrays. This model stays as it is.

        What was derived from the old weights, such as thresholds, is dropped with a warning.

        Args:
            module: One from `Model.module`, of which only the arrays have changed.
            stage: See `Model.module`.
        """
        return Model(with_module(self.fitted, module, stage), self._registry)

    def prepare(self, data: Any, *, part: str = "test", encoding: str | None = None) -> np.ndarray:
        """(samples, *shape) float32: `data` as the first stage's module reads it.

        An empty cell is filled in, or is NaN for a model that does without it.

        Args:
            data, encoding: See `Model`.
            part: Which to read of data in two parts: "test", as other methods do, or "train".
        """
        if part not in ("train", "test"):
            raise AezooError(f'part must be "train" or "test", not {part!r:.60}.')
        samples = self.read(data, TableOptions(encoding=encoding), training=part == "train")
        return np.concatenate([chunk.x for chunk in prepared(self.fitted, samples)])

    def read(
        self, data: Any, options: TableOptions = NO_OPTIONS, *, training: bool = False
    ) -> Iterator[Samples]:
        """`data` as it is written, read with `options`, a bounded number of rows at a time."""
        if isinstance(data, str):
            located = locate(data, self.registry, options)
            data, options = located.source, located.options
        kinds = self.registry.plugins.kinds()
        preparation, classes = self.fitted.preparation, self.classes
        return stream(data, preparation, options, kinds=kinds, classes=classes, training=training)

    def chunks(self, data: Any, options: TableOptions = NO_OPTIONS) -> Iterator[Rows]:
        """What `read` gives, in prepared units."""
        return prepared(self.fitted, self.read(data, options))

    def _applied(
        self, function: Callable[[Any], Any], data: Any, encoding: str | None
    ) -> np.ndarray:
        """`function` of all the prepared samples, a chunk at a time."""
        chunks = self.chunks(data, TableOptions(encoding=encoding))
        return np.concatenate([chunk.finite(function(chunk.x)) for chunk in chunks])

    def _kind_with(self, ability: Any) -> Any:
        return kind_with(ability, self.fitted.preparation, self.registry.plugins)

    def _with_priors(self, balanced: bool) -> Fitted:
        return with_equal_priors(self.fitted) if balanced else self.fitted


def load(path: str | Path, *, registry: str | Path | None = None) -> Model:
    """Open a model file.

    Args:
        path: A file from `Model.save` or `aezoo fit`.
        registry: A file to read in place of ./registry.toml. It matters only where it names a
            plugin that the model needs.
    """
    names = Registry.load(registry, validate=False)
    return Model(modelfile.load(Path(path), names.plugins), names)
