"""The Python face of ranking: plain paths and names in, DataFrames, figures and files out."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from aezoo.errors import AezooError
from aezoo.files import replacing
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

FIGURE_FORMATS = ("png", "svg")


def leaderboard(
    store: str | Path | Store = DEFAULT_STORE,
    *,
    metric: str | None = None,
    dataset: Names = None,
    combination: Names = None,
) -> "pd.DataFrame":
    """The stored runs, ranked: a row for each combination, dataset and condition.

    Each metric has a column of means, with its 95% interval in `<metric>_low` and `<metric>_high`.
    """
    return _ranked(store, metric, dataset, combination).frame()


def compare(
    store: str | Path | Store = DEFAULT_STORE,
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
    store: str | Path | Store = DEFAULT_STORE,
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
    plates = drawing.plates(_open(store), _ranked(store, metric, dataset, combination))
    return {name: _figure(arena, name, plate, folder, format) for arena, name, plate in plates}


def write_report(
    store: str | Path | Store = DEFAULT_STORE,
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
    ranked = _ranked(store, metric, dataset, combination)

    from aezoo.ranking import drawing, page

    plates = list(drawing.plates(_open(store), ranked))
    with replacing(path) as scratch:
        scratch.write_text(page.render(ranked, plates), encoding="utf-8")
    if figures is not None:
        for arena, name, plate in plates:
            _figure(arena, name, plate, figures, figure_format)
    return path


def _figure(
    arena: "Arena", name: str, plate: "Plate", folder: str | Path | None, format: str
) -> "Figure":
    from aezoo.ranking import drawing

    figure = plate.figure(f"{plate.title}: {arena.title}")
    if folder is not None:
        drawing.save(figure, Path(folder) / f"{name}.{format}")
    return figure


def _ranked(
    store: str | Path | Store, metric: str | None, dataset: Names, combination: Names
) -> Leaderboard:
    return Leaderboard.of(
        _open(store), metric=metric, datasets=_listed(dataset), combinations=_listed(combination)
    )


def _open(store: str | Path | Store) -> Store:
    return store if isinstance(store, Store) else Store(Path(store))


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
