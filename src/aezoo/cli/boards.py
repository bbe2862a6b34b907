"""The commands that read the run store: leaderboard, compare and report."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from aezoo.cli.options import STORE


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"
    markdown = "markdown"
    latex = "latex"


class ComparisonFormat(StrEnum):
    table = "table"
    json = "json"
    markdown = "markdown"


class FigureFormat(StrEnum):
    png = "png"
    svg = "svg"
    pdf = "pdf"


StoresOption = Annotated[
    list[Path] | None,
    typer.Option(metavar="DIR", help="The folder that holds the runs. Repeat it to join several."),
]
MetricOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Use this metric, not the task's usual one.")
]
DatasetsOption = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Only this dataset. Repeatable.")
]
CombinationsOption = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Only this combination. Repeatable.")
]


def leaderboard(
    store: StoresOption = None,
    format: Annotated[
        Format,
        typer.Option(
            case_sensitive=False,
            help="JSON and CSV hold every metric. LaTeX is the methods-by-datasets table.",
        ),
    ] = Format.table,
    metric: MetricOption = None,
    dataset: DatasetsOption = None,
    combination: CombinationsOption = None,
    summary: Annotated[
        bool, typer.Option("--summary", help="Print only the methods-by-datasets table.")
    ] = False,
) -> None:
    """Rank the stored runs, with 95% intervals. Rows too close to tell apart share a rank."""
    from aezoo.ranking.api import ranked_runs

    ranked_runs(store or STORE, metric, dataset, combination).show(format, summary)


def compare(
    a: Annotated[
        str, typer.Argument(help="A combination, then any variant as the board shows it.")
    ],
    b: Annotated[str, typer.Argument(help="The one to subtract from it.")],
    store: StoresOption = None,
    format: Annotated[
        ComparisonFormat, typer.Option(case_sensitive=False, help="JSON lists every disagreement.")
    ] = ComparisonFormat.table,
    metric: MetricOption = None,
    dataset: DatasetsOption = None,
    test_noise: Annotated[
        float | None, typer.Option(metavar="S", help="Only at this test noise.")
    ] = None,
) -> None:
    """Two combinations head to head: the paired difference, by class, and where they disagree."""
    from aezoo import ranking

    ranking.compare(
        store or STORE, a, b, metric=metric, dataset=dataset, test_noise=test_noise
    ).show(format)


def report(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The page to write.")
    ] = Path("aezoo-report.html"),
    store: StoresOption = None,
    metric: MetricOption = None,
    dataset: DatasetsOption = None,
    combination: CombinationsOption = None,
    figures: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also save each figure as a file here.")
    ] = None,
    figure_format: Annotated[
        FigureFormat, typer.Option(case_sensitive=False, help="The format of those files.")
    ] = FigureFormat.png,
) -> None:
    """Write one HTML page with the boards and figures. It works offline."""
    from aezoo.progress import printable
    from aezoo.report import write_report

    written = write_report(
        store or STORE,
        output,
        metric=metric,
        dataset=dataset,
        combination=combination,
        figures=figures,
        figure_format=figure_format,
    )
    typer.echo(printable(str(written)))
