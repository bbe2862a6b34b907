"""Asking a model why samples got their answers."""

from collections.abc import Iterator, Sequence

import numpy as np

from aezoo.data import Samples
from aezoo.data.tables.preparation import TablePreparation
from aezoo.datasets import Located
from aezoo.model.explanation import MOST_DRAWN, Explanation
from aezoo.model.picking import (
    first_samples,
    named_samples,
    ranked_classes,
    sample_names,
)
from aezoo.model.reconstruction import by_class
from aezoo.model.rows import prepared
from aezoo.model.table_explaining import explain_rows
from aezoo.pipeline import Fitted


def explain(
    fitted: Fitted, data: Located, parts: Iterator[Samples], wanted: Sequence[str]
) -> Explanation:
    """Explain the `wanted` samples among `parts`, which are read from `data`, or the first few."""
    preparation = fitted.preparation
    if isinstance(preparation, TablePreparation):
        return explain_rows(fitted, preparation, data, parts, wanted)
    draw = by_class(fitted.chain)
    picked = named_samples(parts, wanted, MOST_DRAWN) if wanted else first_samples(parts)[0]
    chunks = list(prepared(fitted, picked))
    x, (ranking, scores) = (
        np.concatenate([chunk.x for chunk in chunks]),
        ranked_classes(fitted, chunks),
    )
    labels = np.array(fitted.classes, object)[ranking]
    return Explanation(preparation, sample_names(chunks), x, labels, scores, draw(x, ranking), data)
