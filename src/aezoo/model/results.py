"""A model's results in the form that was asked for: DataFrames like the caller's, or files."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from aezoo.data.locating import given_parts
from aezoo.data.rows import Rows
from aezoo.data.samples import as_frame
from aezoo.errors import AezooError
from aezoo.model.label_values import class_named
from aezoo.output import FIGURES, write_csv, write_figure, write_joined
from aezoo.pipeline import Chain, Fitted
from aezoo.pipeline.fitting import check_seed
from aezoo.pipeline.sampling import generated
from aezoo.progress import log

if TYPE_CHECKING:
    import pandas as pd
    from scipy.sparse import csr_array

MOST_SAMPLES = 100_000
_MOST_POINTS = 200_000


def answers_for(
    data: Any, parts: Iterable[Mapping[str, Any]], id_column: str | None
) -> "pd.DataFrame":
    """Runs of rows, each given as columns by name, with the index and ids that `data` has."""
    import pandas as pd

    answers, frame = pd.concat(map(pd.DataFrame, parts), ignore_index=True), _frame(data)
    if frame is None or len(frame) != len(answers):
        return answers
    if id_column and id_column in frame.columns:
        answers[answers.columns[1]] = frame[id_column].array  # in the caller's own type
    return answers.set_axis(frame.index)


def indexed_as(data: Any, answers: "pd.DataFrame") -> "pd.DataFrame":
    frame = _frame(data)
    return answers if frame is None else answers.set_axis(frame.index)


def _frame(data: Any) -> Any:
    """The DataFrame that holds `data`'s samples, or None."""
    if parts := given_parts(data):
        return _frame(parts[0] if parts[1] is None else parts[1])
    x = as_frame(data[0] if isinstance(data, tuple) else data)
    return x if hasattr(x, "iloc") else None


def _codes(chain: Chain, chunk: Rows) -> np.ndarray:
    """(samples, width) the last encoder's codes."""
    return chunk.finite(chain.encode(chunk.x)).reshape(len(chunk.x), -1)


def sparse_codes_of(chain: Chain, chunk: Rows) -> "csr_array":
    """The same as a CSR array. A dictionary's are never dense on the way."""
    from scipy.sparse import csr_array

    if chain.is_sparse:
        return chunk.finite(chain.held_codes(chunk.x)).matrix
    return csr_array(_codes(chain, chunk))


def _scipy_pieces(chain: Chain, chunks: Iterable[Rows]) -> Iterator[dict[str, np.ndarray]]:
    """Of the file that `scipy.sparse.save_npz` would write of all the codes."""
    yield {"format": np.array(b"csr"), "_is_array": np.array(True), "indptr": np.zeros(1, np.int64)}
    rows = entries = 0
    for chunk in chunks:
        codes = sparse_codes_of(chain, chunk)
        ends = codes.indptr[1:].astype(np.int64) + entries
        yield {"data": codes.data, "indices": codes.indices, "indptr": ends}
        rows, entries = rows + len(chunk), entries + codes.nnz
    yield {"shape": np.array([rows, codes.shape[1]])}


def write_embedding(path: Path | None, chain: Chain, chunks: Iterable[Rows]) -> None:
    """The samples' codes as CSV, as SciPy's npz, or as a scatter plot if `path` names a figure."""
    suffix = path.suffix.lower() if path else ""

    def columns(chunk: Rows) -> dict[str, Any]:
        if chain.is_sparse:
            fired = sparse_codes_of(chain, chunk).tocoo()
            samples = np.array(chunk.samples.names, object)[fired.row]
            return {"sample": samples, "latent": fired.col.tolist(), "value": fired.data}
        axes = _codes(chain, chunk).T
        names = ["x", "y"] if len(axes) == 2 else [f"code:{i + 1}" for i in range(len(axes))]
        return {"sample": chunk.samples.names} | dict(zip(names, axes, strict=True))

    if path and suffix == ".npz":
        write_joined(path, _scipy_pieces(chain, chunks))
        return
    if path is None or suffix not in FIGURES:
        write_csv(path, map(columns, chunks))
        return
    from aezoo.report.classes import embedding_figure

    positions, labels, count = [], [], 0
    for chunk in chunks:
        if count >= _MOST_POINTS:
            log.warning("The picture shows the first %s samples. A .csv holds all.", f"{count:,}")
            break
        positions.append(_codes(chain, chunk))
        labels.append(chunk.samples.labels)
        count += len(chunk.x)
        if (width := positions[0].shape[1]) != 2:
            raise AezooError(
                f"a picture needs codes two wide, and these are {width} wide. Write a .csv file, "
                "or fit with --combination embed-neighbours."
            )
    known = [each for each in labels if each is not None]
    classes = np.concatenate(known) if known else None
    write_figure(path, embedding_figure(np.concatenate(positions), classes))


def drawn(fitted: Fitted, count: int, seed: int, class_: object = None) -> Iterator[np.ndarray]:
    """`count` new samples, a batch at a time. The request is checked at once."""
    if not 1 <= count <= MOST_SAMPLES:
        raise AezooError(f"the number of samples must be from 1 to {MOST_SAMPLES:,}.")
    values = fitted.label_values or fitted.classes
    name = None if class_ is None else class_named(class_, fitted.classes, values)
    return generated(fitted, count, check_seed(seed), name)
