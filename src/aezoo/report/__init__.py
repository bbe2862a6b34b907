"""The report: figures of the stored runs, and one HTML page that holds them.

`gallery` chooses the figures, which `scores`, `sweeps`, `classes` and `examples` draw on a
`canvas`, and `page` lays out. This imports matplotlib, so the leaderboard never imports it.
"""

import os
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from aezoo.errors import AezooError
from aezoo.files import check_destination, replacing, writing
from aezoo.ranking import Names, Stores, ranked_runs
from aezoo.ranking.standings import Leaderboard
from aezoo.ranking.tables import require_format
from aezoo.records import DEFAULT_STORE
from aezoo.report.canvas import FigureSpec, save
from aezoo.report.gallery import Home, figure_specs
from aezoo.report.page import render

__all__ = ["figures", "write_report"]

FIGURE_FORMATS = ("png", "svg", "pdf")
_DOCTYPE = b"<!doctype html>"


def figures(
    store: Stores = DEFAULT_STORE,
    *,
    metric: Names = None,
    against: str | None = None,
    dataset: Names = None,
    combination: Names = None,
    folder: str | Path | None = None,
    format: str = "png",
) -> dict[str, Figure]:
    """The report's figures by name, such as "mnist-confusion".

    Args:
        store: The folder that holds the runs, or a list of such folders.
        metric: The metric, or metrics, to rank by, in place of each task's usual one.
        against: A second metric to draw each board's against, with the frontier.
        dataset: Keep only the dataset, or datasets, of this name.
        combination: Keep only the combination, or combinations, of this name.
        folder: Where to save each figure as a file too.
        format: Of those files: "png", "svg" or "pdf". Figures for a PDF have no title.
    """
    require_format(format, FIGURE_FORMATS)
    ranked = ranked_runs(store, metric, against, dataset, combination)
    specs = list(figure_specs(ranked))
    _check_figure_files(specs, folder, format, _inputs(ranked))
    return {name: _figure(home, name, spec, folder, format) for home, name, spec in specs}


def write_report(
    store: Stores = DEFAULT_STORE,
    path: str | Path = "aezoo-report.html",
    *,
    metric: Names = None,
    against: str | None = None,
    dataset: Names = None,
    combination: Names = None,
    figures: str | Path | None = None,
    figure_format: str = "png",
) -> Path:
    """Write one HTML page that works offline. Returns its path.

    Args:
        store: The folder that holds the runs, or a list of such folders.
        path: The page to write.
        metric: The metric, or metrics, to rank by, in place of each task's usual one.
        against: A second metric to draw each board's against, with the frontier.
        dataset: Keep only the dataset, or datasets, of this name.
        combination: Keep only the combination, or combinations, of this name.
        figures: A folder in which to save each figure as a file too.
        figure_format: Of those files: "png", "svg" or "pdf". A PDF has no title.
    """
    require_format(figure_format, FIGURE_FORMATS)
    if (path := Path(path)).is_dir():
        raise AezooError(f"{path} is a folder. Name the page, as in {path / 'report.html'}.")
    ranked = ranked_runs(store, metric, against, dataset, combination)
    inputs = _inputs(ranked)
    check_destination(path, _page_suffixes(path), inputs)

    specs = list(figure_specs(ranked))
    _check_figure_files(specs, figures, figure_format, inputs)
    with replacing(path) as scratch:
        scratch.write_text(render(ranked, specs), encoding="utf-8")
    if figures is not None:
        for home, name, spec in specs:
            _figure(home, name, spec, figures, figure_format)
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
    specs: Sequence[tuple[Home, str, FigureSpec]],
    folder: str | Path | None,
    format: str,
    inputs: set[Path],
) -> None:
    if folder is not None:
        for _, name, _ in specs:
            check_destination(Path(folder) / f"{name}.{format}", [f".{format}"], inputs)


def _figure(
    home: Home, name: str, spec: FigureSpec, folder: str | Path | None, format: str
) -> Figure:
    # A paper gives its figures captions of its own.
    figure = spec.figure("" if format == "pdf" else f"{spec.title}: {home.title}")
    if folder is not None:
        save(figure, Path(folder) / f"{name}.{format}")
    return figure
