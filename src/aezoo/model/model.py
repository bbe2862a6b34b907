"""The model that `aezoo.fit` and `aezoo.load` return."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from aezoo import modelfile
from aezoo.data import Samples, check_classes, read_dataset, stream
from aezoo.datasets import locate
from aezoo.errors import AezooError
from aezoo.model import growth
from aezoo.model.description import describe
from aezoo.model.explanation import Explanation, explain
from aezoo.model.predictions import Predictor
from aezoo.model.reconstruction import reconstructor
from aezoo.model.rows import Chunk, prepared
from aezoo.pipeline import Fitted
from aezoo.pipeline.fitting import check_seed
from aezoo.progress import log
from aezoo.protocols import Sampler
from aezoo.registry import Registry
from aezoo.table_options import NO_OPTIONS, TableOptions

if TYPE_CHECKING:
    import pandas as pd

MOST_SAMPLES = 100_000


class Model:
    """A fitted combination, with what was learned about the form of its data.

    Wherever a method takes `data`, that is a path, a dataset's name, an array or a DataFrame.
    """

    def __init__(self, fitted: Fitted, registry: Registry | None = None) -> None:
        self.fitted, self._registry = fitted, registry

    def __repr__(self) -> str:
        return f"<aezoo.Model {self.fitted.combination}, {len(self.classes)} classes>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.fitted,)

    @property
    def classes(self) -> tuple[str, ...]:
        """The labels as they were written, in the order of the score columns."""
        return self.fitted.classes

    @property
    def registry(self) -> Registry:
        self._registry = self._registry or Registry.load(validate=False)
        return self._registry

    def save(self, path: str | Path) -> None:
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
        mark_imputed: bool = False,
    ) -> "pd.DataFrame":
        """One row a sample, with the columns that `aezoo predict` writes."""
        import pandas as pd

        predictor = Predictor(self.fitted, false_reject_rate, probabilities, mark_imputed)
        parts = (pd.DataFrame(predictor(chunk).columns()) for chunk in self.chunks(data))
        return pd.concat(parts, ignore_index=True)

    def class_scores(self, data: Any) -> np.ndarray:
        """(samples, classes) scores, of which the highest wins. The quickest way to ask."""
        chain = self.fitted.chain
        return np.concatenate(
            [each.finite(chain.class_scores(each.x)) for each in self.chunks(data)]
        )

    def predict_proba(self, data: Any) -> np.ndarray:
        """(samples, classes) probabilities."""
        predictor = Predictor(self.fitted, probabilities=True)
        chances: list[Any] = [predictor(chunk).probabilities for chunk in self.chunks(data)]
        return np.concatenate(chances)

    def embed(self, data: Any) -> np.ndarray:
        """(samples, width) codes: positions, where the last encoder is two wide."""
        return np.concatenate([self.codes(chunk) for chunk in self.chunks(data)])

    def codes(self, chunk: Chunk) -> np.ndarray:
        return chunk.finite(self.fitted.chain.encode(chunk.x)).reshape(len(chunk.x), -1)

    def reconstruct(self, data: Any) -> "pd.DataFrame | np.ndarray":
        """The samples as the decoder, or else the winning class, draws them, in their own units."""
        draw = reconstructor(self.fitted.chain)
        drawn = [chunk.finite(draw(chunk.x)) for chunk in self.chunks(data)]
        return self.fitted.preparation.restore(np.concatenate(drawn))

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
        key = jax.random.key(check_seed(seed))
        return (
            np.asarray(first.sample(min(256, count - start), key=jax.random.fold_in(key, start)))
            for start in range(0, count, 256)
        )

    def explain(self, data: Any, samples: Sequence[object] = ()) -> Explanation:
        """Why these samples, or else the first few, got their classes.

        A sample is named as in the output of `predict`: by row number from 1, or by path.
        """
        return explain(self.fitted, self.read(data), [str(name) for name in samples])

    def add_class(
        self, data: Any, *, name: str | None = None, label_column: str | None = None
    ) -> "Model":
        """A model that also knows the classes in `data`, or all of `data` as the class `name`."""
        preparation = self.fitted.preparation
        remembered = None if name else getattr(preparation, "label_column", None)
        unusual = remembered if remembered and remembered.casefold() != "label" else None
        located = locate(data, self.registry, TableOptions(label_column or unusual))
        dataset = read_dataset(located.source, located.options, classes=self.classes)
        for note in dataset.notes:
            log.info("%s", note)
        if name is None and dataset.train.labels is not None:
            check_classes(dataset.train.labels.tolist(), by_folder=preparation.bounded)
        chunks = prepared(preparation, [dataset.train])
        return Model(growth.add_classes(self.fitted, chunks, name), self._registry)

    def drop_class(self, name: object) -> "Model":
        return Model(growth.drop_class(self.fitted, str(name)), self._registry)

    def read(self, data: Any, options: TableOptions = NO_OPTIONS) -> Iterator[Samples]:
        if isinstance(data, str):
            located = locate(data, self.registry, options)
            data, options = located.source, located.options
        return stream(data, self.fitted.preparation, options, classes=self.classes)

    def chunks(self, data: Any, options: TableOptions = NO_OPTIONS) -> Iterator[Chunk]:
        """`data` in prepared units, a bounded number of rows at a time."""
        return prepared(self.fitted.preparation, self.read(data, options))


def load(path: str | Path, *, registry: str | Path | None = None) -> Model:
    """Open a model file. `registry` matters only where it names a plugin that the model needs."""
    names = Registry.load(registry, validate=False)
    return Model(modelfile.load(Path(path), names.plugins), names)
