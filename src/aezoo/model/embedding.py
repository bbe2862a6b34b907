"""Samples' codes as a table or as a picture."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from aezoo.data.rows import Rows
from aezoo.errors import AezooError
from aezoo.model.writers import FIGURES, write_csv, write_figure
from aezoo.pipeline import Chain
from aezoo.progress import log

_MOST_POINTS = 200_000


def codes(chain: Chain, chunk: Rows) -> np.ndarray:
    """(samples, width) the last encoder's codes."""
    return chunk.finite(chain.encode(chunk.x)).reshape(len(chunk.x), -1)


def write_embedding(path: Path | None, chain: Chain, chunks: Iterable[Rows]) -> None:
    def columns(chunk: Rows) -> dict[str, Any]:
        axes = codes(chain, chunk).T
        names = ["x", "y"] if len(axes) == 2 else [f"code:{i + 1}" for i in range(len(axes))]
        return {"sample": chunk.samples.names} | dict(zip(names, axes, strict=True))

    if path is None or path.suffix.lower() not in FIGURES:
        write_csv(path, map(columns, chunks))
        return
    from aezoo.explain.drawing import scatter

    positions, labels, count = [], [], 0
    for chunk in chunks:
        if count >= _MOST_POINTS:
            log.warning("The picture shows the first %s samples. A .csv holds all.", f"{count:,}")
            break
        positions.append(codes(chain, chunk))
        labels.append(chunk.samples.labels)
        count += len(chunk.x)
        if (width := positions[0].shape[1]) != 2:
            raise AezooError(
                f"a picture needs codes two wide, and these are {width} wide. Write a .csv file, "
                "or fit with --combination embed-neighbours."
            )
    known = [each for each in labels if each is not None]
    write_figure(path, scatter(np.concatenate(positions), np.concatenate(known) if known else None))
