"""The Python face of ranking: plain paths and names in, DataFrames, figures and files out."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from aezoo.errors import AezooError
from aezoo.files import check_destination, replacing, writing
from aezoo.ranking.comparison import Comparison
from aezoo.ranking.standings import Leaderboard
from aezoo.ranking.tables import require_format
from aezoo.records import DEFAULT_STORE, Store

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from aezoo.ranking.drawing import Plate
    from aezoo.ranking.entries import Arena

Names = str | Iterable[str] | None
Stores = str | Path | Store | Sequence[str | Path | Store]

FIGURE_FORMATS = ("png", "svg")
_DOCTYPE = b"<!doctype html>"


def leaderboard(
    store: Stores = DEFAULT_STORE,
    *,
    metric: str | None = None,
    dataset: Names = None,
    combination: Names = None,
) -> "pd.DataFrame":
    """The stored runs, ranked: a row for each combination, dataset and condition.

    Each metric has a column of means, with its 95% interval in `<metric>_low` and `<metric>_high`.

    Args:
        store: The folder that holds the runs, or a list of such folders to rank as one.
        metric: The metric to rank by, in place of each task's usual one.
        dataset: Keep only the dataset, or datasets, of this name.
        combination: Keep only the combination, or combinations, of this name.
    """
    return ranked_runs(store, metric, dataset, combination).frame()


def compare(
    store: Stores = DEFAULT_STORE,
    a: str | None = None,
    b: str | None = None,
    *,
    metric: str | None = None,
    dataset: Names = None,
    test_noise: float | None = None,
) -> Comparison:
    """`a` against `b`, wherever both ran: `compare("mlp", "pca")`, or with a store first.

    A name is a combination, followed by enough of its variant to pick one. Print the result, or
    take its `objects()`.
    """
    if b is None and a is not None and isinstance(store, str):
        a, b = store, a
        store = DEFAULT_STORE
    if a is None or b is None:
        raise AezooError('compare needs two names, as in compare("mlp", "residual-svd").')
    return Comparison.of(
        _open(store), a, b, metric=metric, datasets=_listed(dataset), test_noise=test_noise
    )


def figures(
    store: Stores = DEFAULT_STORE,
    *,
    metric: str | None = None,
    dataset: Names = None,
    combination: Names = None,
    folder: str | Path | None = None,
    format: str = "png",
) -> dict[str, "Figure"]:
    """The report's figures by name, such as "mnist-confusion". `folder` also gets them as files."""
    from aezoo.ranking import drawing

    require_format(format, FIGURE_FORMATS)
    ranked = ranked_runs(store, metric, dataset, combination)
    plates = list(drawing.plates(ranked))
    _check_figure_files(plates, folder, format, _inputs(ranked))
    return {name: _figure(arena, name, plate, folder, format) for arena, name, plate in plates}


def write_report(
    store: Stores = DEFAULT_STORE,
    path: str | Path = "aezoo-report.html",
    *,
    metric: str | None = None,
    dataset: Names = None,
    combination: Names = None,
    figures: str | Path | None = None,
    figure_format: str = "png",
) -> Path:
    """Write one HTML page that works offline. The folder `figures` also gets each as a file."""
    require_format(figure_format, FIGURE_FORMATS)
    if (path := Path(path)).is_dir():
        raise AezooError(f"{path} is a folder. Name the page, as in {path / 'report.html'}.")
    ranked = ranked_runs(store, metric, dataset, combination)
    inputs = _inputs(ranked)
    check_destination(path, _page_suffixes(path), inputs)

    from aezoo.ranking import drawing, page

    plates = list(drawing.plates(ranked))
    _check_figure_files(plates, figures, figure_format, inputs)
    with replacing(path) as scratch:
        scratch.write_text(page.render(ranked, plates), encoding="utf-8")
    if figures is not None:
        for arena, name, plate in plates:
            _figure(arena, name, plate, figures, figure_format)
    return path


def _inputs(ranked: Leaderboard) -> set[Path]:
    """What the board was made from: the stores' runs, and the data files that those name."""
    runs = [run for entry in ranked.entries for run in entry.runs]
    sources = {Path(run.record.source) for run in runs}
    return {run.store.root / "runs" for run in runs} | set(filter(os.path.isfile, sources))


def _page_suffixes(path: Path) -> tuple[str, ...]:
    """A name that promises no format will do, unless a file that is no page already has it."""
    if path.is_file():
        with writing(path), path.open("rb") as file:
            if file.read(len(_DOCTYPE)) not in (b"", _DOCTYPE):
                return ".html", ".htm"
    return ".html", ".htm", ""


def _check_figure_files(
    plates: Sequence[tuple["Arena", str, "Plate"]],
    folder: str | Path | None,
    format: str,
    inputs: set[Path],
) -> None:
    if folder is not None:
        for _, name, _ in plates:
            check_destination(Path(folder) / f"{name}.{format}", [f".{format}"], inputs)


def _figure(
    arena: "Arena", name: str, plate: "Plate", folder: str | Path | None, format: str
) -> "Figure":
    from aezoo.ranking import drawing

    figure = plate.figure(f"{plate.title}: {arena.title}")
    if folder is not None:
        drawing.save(figure, Path(folder) / f"{name}.{format}")
    return figure


def ranked_runs(
    store: Stores, metric: str | None, dataset: Names, combination: Names
) -> Leaderboard:
    return Leaderboard.of(
        _open(store), metric=metric, datasets=_listed(dataset), combinations=_listed(combination)
    )


def _open(store: Stores) -> list[Store]:
    given = [store] if isinstance(store, str | os.PathLike | Store) else list(store)
    if not given:
        raise AezooError("the list of stores is empty. Name at least one.")
    return [each if isinstance(each, Store) else Store(Path(each)) for each in given]


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
