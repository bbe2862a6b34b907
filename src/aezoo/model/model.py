"""The model that `aezoo.fit` and `aezoo.load` return."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from aezoo import modelfile
from aezoo.data import Samples, check_classes, read_dataset, stream
from aezoo.data.labels import label_texts, spelling_among
from aezoo.datasets import locate
from aezoo.errors import AezooError
from aezoo.files import MODEL_SUFFIXES, check_destination
from aezoo.model.description import describe
from aezoo.model.embedding import codes
from aezoo.model.explaining import explain
from aezoo.model.explanation import Explanation
from aezoo.model.growth import add_classes, drop_class
from aezoo.model.label_values import Label, label_array, label_values, parsed, value_of
from aezoo.model.predictions import Predictor
from aezoo.model.priors import class_scores, with_equal_priors
from aezoo.model.reconstruction import reconstructor
from aezoo.model.rows import Chunk, prepared
from aezoo.pipeline import Fitted
from aezoo.pipeline.fitting import check_seed
from aezoo.progress import log
from aezoo.protocols import Sampler
from aezoo.registry import Registry
from aezoo.table_options import NO_OPTIONS, TableOptions
from aezoo.training.inference import standard_settings

if TYPE_CHECKING:
    import pandas as pd

MOST_SAMPLES = 100_000


class Model:
    """A fitted combination, with what was learned about the form of its data.

    Wherever a method takes `data`, that is a path, a dataset's name, an array or a DataFrame.
    `encoding` names the encoding of a text table that is not UTF-8.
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
        self._registry = self._registry or Registry.load(validate=False)
        return self._registry

    def save(self, path: str | Path) -> None:
        """Write the model file. It may replace another model, and no other file."""
        check_destination(Path(path), MODEL_SUFFIXES)
        modelfile.save(self.fitted, Path(path), self.registry.plugins)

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
        encoding: str | None = None,
    ) -> "pd.DataFrame":
        """One row a sample, with the columns that `aezoo predict` writes.

        `prediction` holds labels in the type that they were given in. A DataFrame's index is kept.

        Args:
            data: The samples.
            false_reject_rate: Reject what fits no class, and this share of good samples.
            probabilities: Add a column `probability:<class>` for each class.
            balanced: Take all classes as equally common, whatever their share of the training rows.
            mark_imputed: Add the column `imputed`: whether a cell was empty or a category new.
            id_column: A column of `data` to carry into the answer, after `sample`.
            encoding: Of a text table that is not UTF-8.
        """
        import pandas as pd

        fitted = self._with_priors(balanced)
        predictor = Predictor(fitted, false_reject_rate, probabilities, mark_imputed)
        labels = label_array(self._label_values)
        chunks = self.chunks(data, TableOptions(encoding=encoding, id_column=id_column))
        parts = [
            pd.DataFrame(each.columns(id_column) | {"prediction": labels[each.best]})
            for each in map(predictor, chunks)
        ]
        answers = pd.concat(parts, ignore_index=True)
        if id_column and id_column in getattr(frame := _frame(data), "columns", ()):
            answers[answers.columns[1]] = frame[id_column].array  # in the caller's own type
        return _indexed_as(data, answers)

    def class_scores(
        self, data: Any, *, balanced: bool = False, encoding: str | None = None
    ) -> np.ndarray:
        """(samples, classes) scores, of which the highest wins. The quickest way to ask."""
        fitted = self._with_priors(balanced)
        chunks = self.chunks(data, TableOptions(encoding=encoding))
        return np.concatenate([each.finite(class_scores(fitted, each.x)) for each in chunks])

    def predict_proba(
        self, data: Any, *, balanced: bool = False, encoding: str | None = None
    ) -> np.ndarray:
        """(samples, classes) probabilities."""
        predictor = Predictor(self._with_priors(balanced), probabilities=True)
        chunks = self.chunks(data, TableOptions(encoding=encoding))
        chances: list[Any] = [predictor(chunk).probabilities for chunk in chunks]
        return np.concatenate(chances)

    def embed(self, data: Any, *, encoding: str | None = None) -> np.ndarray:
        """(samples, width) codes: positions, where the last encoder is two wide."""
        chunks = self.chunks(data, TableOptions(encoding=encoding))
        return np.concatenate([codes(self.fitted.chain, chunk) for chunk in chunks])

    def reconstruct(self, data: Any, *, encoding: str | None = None) -> "pd.DataFrame | np.ndarray":
        """The samples as the decoder, or else the winning class, draws them, in their own units."""
        draw = reconstructor(self.fitted)
        chunks = self.chunks(data, TableOptions(encoding=encoding))
        drawn = np.concatenate([chunk.finite(draw(chunk.x)) for chunk in chunks])
        restored = self.fitted.preparation.restore(drawn)
        return restored if isinstance(restored, np.ndarray) else _indexed_as(data, restored)

    def impute(self, data: Any, *, encoding: str | None = None) -> "pd.DataFrame | np.ndarray":
        """The same table, with only its empty cells filled.

        Args:
            data: A table. A DataFrame keeps its index and types, and an array stays an array. A
                text file gives a DataFrame in which only the model's bare numbers are not text.
            encoding: Of a text table that is not UTF-8.
        """
        from aezoo.data.filling import filled_in_memory
        from aezoo.model.imputation import Imputer

        imputer = Imputer(self.fitted)
        located = locate(data, self.registry, TableOptions(encoding=encoding))
        runs = imputer(self.read(located.source, located.options))
        return filled_in_memory(located.source, imputer.preparation, runs)

    def sample(self, count: int, *, seed: int = 0) -> "pd.DataFrame | np.ndarray":
        """New samples, from a model that can generate them."""
        return self.fitted.preparation.restore(np.concatenate(list(self.generate(count, seed))))

    def generate(self, count: int, seed: int) -> Iterator[np.ndarray]:
        chain = self.fitted.chain
        first = next(iter(chain.stages.values())).model
        if not isinstance(first, Sampler):
            raise AezooError(
                f'{self.fitted.combination} cannot generate samples. The combination "vae" can.'
            )
        if not 1 <= count <= MOST_SAMPLES:
            raise AezooError(f"the number of samples must be from 1 to {MOST_SAMPLES:,}.")
        check_seed(seed)

        @standard_settings()
        def batch(start: int) -> np.ndarray:
            key = jax.random.fold_in(jax.random.key(seed), start)
            return np.asarray(first.sample(min(256, count - start), key=key))

        return map(batch, range(0, count, 256))

    def explain(
        self,
        data: Any,
        samples: Sequence[object] = (),
        *,
        balanced: bool = False,
        encoding: str | None = None,
    ) -> Explanation:
        """Why these samples, or else the first few, got their classes.

        A sample is named as in the output of `predict`: by row number from 1, or by path.
        """
        located = locate(data, self.registry, TableOptions(encoding=encoding))
        parts = self.read(located.source, located.options)
        return explain(self._with_priors(balanced), located, parts, [str(name) for name in samples])

    def add_class(
        self,
        data: Any,
        *,
        name: object = None,
        label_column: str | None = None,
        encoding: str | None = None,
    ) -> "Model":
        """A model that also knows the classes in `data`, or all of `data` as the class `name`."""
        preparation, earlier = self.fitted.preparation, self._label_values
        text = None if name is None else self._class_named(name)
        remembered = None if text else getattr(preparation, "label_column", None)
        unusual = remembered if remembered and remembered.casefold() != "label" else None
        located = locate(data, self.registry, TableOptions(label_column or unusual, encoding))
        dataset = read_dataset(located.source, located.options, classes=self.classes)
        for note in dataset.notes:
            log.info("%s", note)
        if text is None and dataset.train.labels is not None:
            check_classes(dataset.train.labels.tolist(), by_folder=dataset.train.labelled_by_folder)
        grown = add_classes(self.fitted, prepared(self.fitted, [dataset.train]), text)
        new = grown.classes[len(earlier) :]
        if text is None:
            values = label_values(located.source, dataset.train, new, earlier)
        else:
            values = parsed(new, earlier) if isinstance(name, str) else (value_of(name, text),)
        return Model(replace(grown, label_values=earlier + values), self._registry)

    def drop_class(self, name: object) -> "Model":
        """A model without the class `name`."""
        return Model(drop_class(self.fitted, self._class_named(name)), self._registry)

    def _with_priors(self, balanced: bool) -> Fitted:
        return with_equal_priors(self.fitted) if balanced else self.fitted

    @property
    def _label_values(self) -> tuple[Label, ...]:
        return self.fitted.label_values or self.classes

    def _class_named(self, name: object) -> str:
        """`name` as the text of a label, and in the model's own spelling if it has that class."""
        if name in self._label_values:
            return self.classes[self._label_values.index(name)]
        text = str(label_texts([name], "the class's name")[0])
        spelled = spelling_among(self.classes)(text)
        # 1.0 names the class 1, and TRUE the class True, but Oak and oak may be two classes.
        only_case = spelled.casefold() == text.casefold()
        return text if only_case and text.casefold() not in ("true", "false") else spelled

    def read(self, data: Any, options: TableOptions = NO_OPTIONS) -> Iterator[Samples]:
        if isinstance(data, str):
            located = locate(data, self.registry, options)
            data, options = located.source, located.options
        return stream(data, self.fitted.preparation, options, classes=self.classes)

    def chunks(self, data: Any, options: TableOptions = NO_OPTIONS) -> Iterator[Chunk]:
        """`data` in prepared units, a bounded number of rows at a time."""
        return prepared(self.fitted, self.read(data, options))


def _frame(data: Any) -> Any:
    """The DataFrame that holds `data`'s samples, or None."""
    x = data[0] if isinstance(data, tuple) else data
    return x if hasattr(x, "iloc") else None


def _indexed_as(data: Any, answers: "pd.DataFrame") -> "pd.DataFrame":
    frame = _frame(data)
    return answers if frame is None else answers.set_axis(frame.index)


def load(path: str | Path, *, registry: str | Path | None = None) -> Model:
    """Open a model file. `registry` matters only where it names a plugin that the model needs."""
    names = Registry.load(registry, validate=False)
    return Model(modelfile.load(Path(path), names.plugins), names)
