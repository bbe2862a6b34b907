"""Asking a model why samples got their answers."""

from collections.abc import Iterator, Sequence

import numpy as np

from aezoo.data import Samples
from aezoo.data.rows import Rows
from aezoo.datasets import Located
from aezoo.errors import AezooError
from aezoo.explain.explanation import (
    MOST_DRAWN,
    Explanation,
    best_first,
    class_names,
    first_samples,
    named_samples,
    ranked_classes,
    sample_names,
)
from aezoo.kinds.pictures.heat_maps import (
    HeatMapExplanation,
    anomaly_maps,
    anomaly_scale,
    maps_relevance,
    relevance_maps,
)
from aezoo.kinds.pictures.preparation import PicturePreparation
from aezoo.kinds.tables.explaining import explain_rows
from aezoo.kinds.tables.preparation import TablePreparation
from aezoo.pipeline import Chain, Fitted
from aezoo.pipeline.answers import own_scores
from aezoo.pipeline.reconstruction import by_class, draws_classes
from aezoo.pipeline.streaming import prepared


def explains_pictures(chain: Chain) -> bool:
    return chain.localises or maps_relevance(chain) or draws_classes(chain)


def explain(
    fitted: Fitted, data: Located, parts: Iterator[Samples], wanted: Sequence[str]
) -> Explanation:
    """Explain the `wanted` samples among `parts`, which are read from `data`, or the first few."""
    preparation, chain = fitted.preparation, fitted.chain
    if isinstance(preparation, TablePreparation):
        return explain_rows(fitted, preparation, data, parts, wanted)
    assert isinstance(preparation, PicturePreparation)
    if chain.detector and not explains_pictures(chain):
        raise AezooError(
            f"{fitted.combination} scores whole pictures, and cannot say where one is strange. "
            "--combination defects can."
        )
    draw = None if chain.localises or maps_relevance(chain) else by_class(chain)
    picked = named_samples(parts, wanted, MOST_DRAWN) if wanted else first_samples(parts)[0]
    chunks = list(prepared(fitted, picked))
    if not draw:
        return _by_heat_maps(fitted, preparation, chunks, data)
    x, (ranking, scores) = _joined(chunks), ranked_classes(fitted, chunks)
    labels = class_names(fitted, ranking)
    return Explanation(preparation, sample_names(chunks), x, labels, scores, draw(x, ranking), data)


def _by_heat_maps(
    fitted: Fitted, preparation: PicturePreparation, chunks: list[Rows], data: Located
) -> HeatMapExplanation:
    chain, x = fitted.chain, _joined(chunks)
    scale = anomaly_scale(fitted) if chain.localises else None
    reached = np.concatenate([each.finite(chain.through(chain.to_head, each.x)) for each in chunks])
    scores = (
        -chain.anomaly_scores(x, reached)[:, None] if chain.detects else own_scores(fitted, reached)
    )
    ranking = best_first(scores)
    pictures = [picture for chunk in chunks for picture in preparation.originals(chunk.samples)]
    return HeatMapExplanation(
        preparation,
        sample_names(chunks),
        x,
        class_names(fitted, ranking),
        np.take_along_axis(scores, ranking, axis=1),
        np.broadcast_to(np.float32(np.nan), (*ranking.shape, *x.shape[1:])),
        data,
        pictures,
        anomaly_maps(chain, x, reached) if scale else relevance_maps(chain, x, reached, ranking),
        [preparation.placement(*picture.shape[:2]) for picture in pictures],
        scale,
    )


def _joined(chunks: list[Rows]) -> np.ndarray:
    return np.concatenate([chunk.x for chunk in chunks])
