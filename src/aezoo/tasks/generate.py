"""The task "generate": drawing new samples that are like the test rows."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from aezoo.data.preparation import spec_of
from aezoo.errors import Unsuitable
from aezoo.metrics import RATE, Score, generation
from aezoo.metrics.generation import picture_features, picture_outline, sketch, table_features
from aezoo.pipeline import Fitted
from aezoo.pipeline.sampling import SAMPLER_BATCH, generated
from aezoo.tasks.experiment import EXAMPLES, Arrays, Experiment, Outputs
from aezoo.tasks.thumbnails import Drawable, thumbnails
from aezoo.training.linear import row_blocks

_LEAST_TEST_ROWS, _MOST_TEST_ROWS, _LEAST_SAMPLES = 10, 5000, 1000
_MOST_VALUES, _LEAST_AFFORDED = 2**25, 200
"""Large samples are compared in smaller numbers."""
_BLOCK_VALUES = 2**17
_NEIGHBOUR_ROWS, _MOST_PAIRS = 2000, 2**27
"""Of each side in a search for neighbours; fewer where there are very many training rows."""
_COPIER_SHARE, _COPIER_Z = 0.1, 3.0
"""A model is flagged if it copies more than this share, and is this many standard errors out."""
_PATHS, _STEPS = 4, 8
_PERCENTILES = (5, 25, 50, 75, 95)


class Generate:
    """Draw samples that are like the test rows, and that are no copies of training rows.

    Anomalies do not count, since a model of the normal rows is not meant to draw them.
    """

    ranked_by = ("frechet_distance",)
    featured = ("copied_share",)
    by_size = on_request = draws_samples = True

    def per_row(self, outputs: Outputs) -> Arrays:
        """A random choice of the rows, the same for every model, which thins as more arrive.

        Each row draws a lot, and `scores` takes the rows with the lowest.
        """
        fitted = outputs.experiment.fitted
        if outputs.held_noisy is not outputs.held_clean:
            raise Unsuitable("test noise does not affect samples, so it is measured without any")
        lots = np.random.default_rng(outputs.start).random(outputs.count)
        if outputs.anomalous is not None:
            lots[outputs.anomalous] = np.inf
        most = _afforded(fitted, _MOST_TEST_ROWS)
        kept = lots < most / max(outputs.start, most)
        kept[np.argsort(lots)[most:]] = False
        return {"lots": lots, "kept": kept, "rows": np.asarray(outputs.held_clean[kept])}

    def scores(self, experiment: Experiment, rows: Arrays) -> dict[str, Score | str]:
        fitted, lots = experiment.fitted, rows["lots"]
        order = np.argsort(lots[rows["kept"]])[: _afforded(fitted, _MOST_TEST_ROWS)]
        if len(order) < _LEAST_TEST_ROWS:
            raise Unsuitable(f"it needs {_LEAST_TEST_ROWS} test rows")
        count = len(order) * math.ceil(_afforded(fitted, _LEAST_SAMPLES) / len(order))
        drawn, drawn_outlines = _summaries(fitted, _samples(fitted, count))
        real, real_outlines = (each[order] for each in _summaries(fitted, [rows["rows"]]))

        distance = generation.frechet_distance(real, drawn)
        used = np.flatnonzero(rows["kept"])[order]
        distance = replace(distance, influence=np.asarray(distance.influence)[np.argsort(used)])
        # A ball's size depends on how many rows there are, so both sides get the same number.
        some = slice(min(len(real), _NEIGHBOUR_ROWS))
        precision = generation.share_within(real[some], drawn[some])
        recall = generation.share_within(drawn[some], real[some])
        return {
            "frechet_distance": distance.among(np.isin(np.arange(len(lots)), used)),
            "sample_precision": Score(precision, limits=RATE),
            "sample_recall": Score(recall, limits=RATE),
            "copied_share": _copied_share(experiment, real_outlines, drawn_outlines),
        }

    def figures(self, outputs: Outputs, rows: Arrays) -> Arrays:
        fitted, found = outputs.experiment.fitted, {}
        if isinstance(fitted.preparation, Drawable):
            drawn = np.concatenate(list(_samples(fitted, EXAMPLES)))
            found = thumbnails(fitted.preparation, generated=drawn)
        elif fitted.preparation.feature_names:
            sides = [rows["rows"]], _samples(fitted, _afforded(fitted, _LEAST_SAMPLES))
            found["generated_columns"] = np.stack([_columns(fitted, side) for side in sides])
        if found and fitted.chain.decoder:
            found |= thumbnails(fitted.preparation, interpolations=_interpolations(outputs))
        return found


def _afforded(fitted: Fitted, rows: int) -> int:
    return min(rows, max(_MOST_VALUES // math.prod(fitted.preparation.shape), _LEAST_AFFORDED))


def _samples(fitted: Fitted, count: int) -> Iterator[np.ndarray]:
    """Cut from whole batches, so that a sampler is compiled once."""
    for batch in generated(fitted, SAMPLER_BATCH * math.ceil(count / SAMPLER_BATCH), fitted.seed):
        yield batch[:count]
        if (count := count - len(batch)) <= 0:
            return


def _as_written(fitted: Fitted, parts: Iterable[Any]) -> Iterator[np.ndarray]:
    """Blocks of rows as `aezoo sample` writes them: pictures clipped, and one category a cell."""
    spec = spec_of(fitted.preparation, 0)
    categories = spec.category_columns
    for part in parts:
        for block in row_blocks(part, max(1, _BLOCK_VALUES // spec.features)):
            if block.shape[1:] != spec.input_shape or not np.isfinite(block).all():
                raise ValueError(f"samples must be finite, and of shape {spec.input_shape}")
            block = (np.clip(block, 0, 1) if spec.bounded else block).astype(np.float32)
            for column in categories:
                best = block[:, column].argmax(axis=1)
                block[:, column] = best[:, None] == np.arange(column.stop - column.start)
            yield block


def _features(fitted: Fitted, x: np.ndarray) -> np.ndarray:
    """Where samples are compared with real rows: in images' features, if they can be drawn."""
    if isinstance(fitted.preparation, Drawable):
        return picture_features(fitted.preparation.images(x))
    return table_features(x.reshape(len(x), -1))


def _outline(fitted: Fitted, x: np.ndarray) -> np.ndarray:
    """Where copies are looked for."""
    if isinstance(fitted.preparation, Drawable):
        return picture_outline(fitted.preparation.images(x))
    return sketch(x)


def _summaries(fitted: Fitted, parts: Iterable[Any]) -> tuple[np.ndarray, np.ndarray]:
    """The rows' features, and their outlines."""
    pairs = [
        (_features(fitted, block), _outline(fitted, block)) for block in _as_written(fitted, parts)
    ]
    return np.concatenate([one for one, _ in pairs]), np.concatenate([one for _, one in pairs])


def _copied_share(experiment: Experiment, real: np.ndarray, drawn: np.ndarray) -> Score | str:
    parts = [each.x for each in (experiment.train, experiment.unlabelled) if each]
    if (rows := sum(map(len, parts))) < generation.SCALE_NEIGHBOUR:
        return f"it needs the training rows, and at least {generation.SCALE_NEIGHBOUR} of them"
    fitted = experiment.fitted
    train = np.concatenate([_outline(fitted, block) for block in _as_written(fitted, parts)])
    asked = min(_NEIGHBOUR_ROWS, max(_MOST_PAIRS // rows, _LEAST_AFFORDED))
    if not (found := generation.copying(train, real[:asked], drawn[:asked])):
        return "most test rows are training rows too, so a copy cannot be told from a new row"
    copies = found.share > _COPIER_SHARE and found.z > _COPIER_Z
    warning = "it copies its training rows" if copies else ""
    return Score(found.share, False, limits=RATE, warning=warning)


def _columns(fitted: Fitted, parts: Iterable[Any]) -> np.ndarray:
    """(percentiles, features) of a table. For a category's feature, they are all its share."""
    rows = np.concatenate(list(_as_written(fitted, parts)))
    is_category = np.array([unit is None for unit in fitted.preparation.feature_units])
    percentiles = np.percentile(rows, _PERCENTILES, axis=0)
    return np.where(is_category, rows.mean(axis=0), percentiles).astype(np.float32)


def _interpolations(outputs: Outputs) -> np.ndarray:
    """(paths, steps, *sample) decoded along straight lines between test rows' codes."""
    fitted, chain = outputs.experiment.fitted, outputs.experiment.chain
    count = _PATHS if isinstance(fitted.preparation, Drawable) else 1
    codes = chain.encode(outputs.take(outputs.example_rows[: 2 * count]).clean)
    paths = np.linspace(codes[::2], codes[1::2], _STEPS, axis=1, dtype=np.float32)
    decoded = chain.decode(paths.reshape(-1, *codes.shape[1:]))
    return decoded.reshape(count, _STEPS, *decoded.shape[1:])
