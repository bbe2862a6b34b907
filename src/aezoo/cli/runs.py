"""The commands of the run store: run and clean change it; leaderboard, compare and report read."""

import csv
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from aezoo.cli import options
from aezoo.cli.options import Text, Texts, choice, flag, option, reads_data
from aezoo.errors import AezooError
from aezoo.progress import log, printable
from aezoo.table_options import TableOptions

STORE = Path("aezoo-runs")

Format = StrEnum("Format", "table json csv markdown latex")
ComparisonFormat = StrEnum("ComparisonFormat", "table json markdown")
FigureFormat = StrEnum("FigureFormat", "png svg pdf")
StoresOption = Annotated[
    list[Path] | None, option("DIR", "The folder that holds the runs. Repeat it to join several.")
]
MetricsOption = Annotated[
    Texts, option("NAME", "Use this metric, not the task's usual one. Repeat it for a table.")
]
AgainstOption = Annotated[
    Text, option("METRIC", "Trade the board's metric against this one, and mark the frontier.")
]
DatasetsOption = Annotated[Texts, option("NAME", "Only this dataset. Repeatable.")]
CombinationsOption = Annotated[Texts, option("NAME", "Only this combination. Repeatable.")]
# A list, because an option of one value would silently take the last of several.
OneStoreOption = Annotated[list[Path] | None, option("DIR", "The folder that holds the runs.")]


@reads_data()
def run(
    names: Annotated[
        Texts,
        typer.Argument(
            metavar="[NAME]...", help="Combinations, suites or model files. The default is quick."
        ),
    ] = None,
    *,
    data: Annotated[
        Texts, option("DATA", "A dataset's name, tfds:NAME, a file or a folder.", "--data")
    ] = None,
    reading: TableOptions,
    scaling: options.Scaling = None,
    seed: options.Seed = 0,
    repeats: Annotated[
        int | None, option("N", "Fit this many times, with seeds from S up.")
    ] = None,
    folds: Annotated[int | None, option("K", "Test every row once, in this many folds.")] = None,
    tune: options.Tune = None,
    tune_metric: options.TuneMetric = None,
    search: options.Search = None,
    test_noise: Annotated[
        list[float] | None, option("S", "Gaussian noise on the test samples. Repeatable.")
    ] = None,
    train_size: Annotated[
        list[int] | None, option("N", "Use this many training rows. Repeatable.")
    ] = None,
    labels: Annotated[
        list[int] | None, option("N", "Keep only this many training labels. Repeatable.")
    ] = None,
    unknown: Annotated[
        str, option("CLASS,...", "Leave these out of the fit, to test rejection.")
    ] = "",
    normal: Annotated[
        Text, option("CLASS", "The class of normal samples. All others are anomalies.")
    ] = None,
    task: options.Tasks = None,
    assignments: options.Settings = None,
    workers: Annotated[
        int | None, option("N", "Run the jobs in this many local processes.")
    ] = None,
    scheduler: Annotated[Text, option("ADDRESS", "Run the jobs on this Dask cluster.")] = None,
    observe: Annotated[
        Texts, option("NAME[=PLACE]", "tensorboard, mlflow or a plugin's observer. Repeatable.")
    ] = None,
    force: Annotated[bool, flag("--force", "Refit what is already stored.")] = False,
    store: OneStoreOption = None,
    registry: options.Registry = None,
    format: Annotated[Format, choice("How to print the leaderboard.")] = Format.table,
) -> None:
    """Fit and measure combinations or suites, then print their leaderboard."""
    from aezoo.records import Store
    from aezoo.registry import Registry
    from aezoo.registry.entries import parse_assignments
    from aezoo.runner import Request, execute
    from aezoo.runner.api import leaderboard_of

    root = _only_store(store)
    request = Request(
        names=names or (),
        data=data or (),
        options=reading,
        seed=seed,
        repeats=repeats,
        folds=folds,
        scaling=scaling,
        tune=tune,
        tune_metric=tune_metric,
        search=parse_assignments(search or ()),
        labels=labels or (),
        test_noise=test_noise or (),
        train_size=train_size or (),
        unknown=[label.strip() for label in next(csv.reader([unknown]), [])],
        normal=normal,
        settings=parse_assignments(assignments or ()),
        workers=workers,
        scheduler=scheduler,
        observe=observe or (),
        tasks=task or (),
    )
    outcome = execute(request, loaded := Registry.load(registry), Store(root), force=force)
    log.info("Fitted %d new stage(s). The runs are in %s.", outcome.stages_fitted, root)
    failed = outcome.with_status("failed")
    if outcome.with_status("finished"):
        leaderboard_of(outcome.records, Store(root), request.names, loaded).show(format)
    elif not failed:
        raise AezooError(f"nothing could run: {outcome.records[0].reason}")
    if failed:
        typer.echo(f"error: {len(failed)} of {len(outcome.records)} runs failed.", err=True)
        raise typer.Exit(1)


def clean(
    store: OneStoreOption = None,
    dry_run: Annotated[bool, flag("--dry-run", "Only say what would go.")] = False,
) -> None:
    """Remove superseded runs, and the fitted stages and checkpoints that no run needs."""
    from aezoo import records

    cleaned = records.clean(_only_store(store), dry_run=dry_run)
    for record in cleaned.runs:
        condition = f"noise {record.test_noise:g}, seed {record.seed}"
        typer.echo(printable(f"superseded: {record.name} on {record.dataset}, {condition}"))
    codes = f", {cleaned.codes:,} remembered code(s)" if cleaned.codes else ""
    typer.echo(
        f"{'Would remove' if dry_run else 'Removed'} {len(cleaned.runs)} run(s), "
        f"{cleaned.stages} stage(s){codes} and {cleaned.leftovers} unfinished piece(s), "
        f"freeing {cleaned.freed_bytes / 1e6:,.1f} MB."
    )


def _only_store(given: list[Path] | None) -> Path:
    first, *others = dict.fromkeys(given or [STORE])
    if others:
        raise AezooError(
            f"--store is given as both {first} and {others[0]}, and this command changes one "
            "store. Give one; leaderboard, compare and report read several."
        )
    return first


def leaderboard(
    store: StoresOption = None,
    format: Annotated[
        Format, choice("JSON and CSV hold every metric. LaTeX is a table for a paper.")
    ] = Format.table,
    metric: MetricsOption = None,
    against: AgainstOption = None,
    dataset: DatasetsOption = None,
    combination: CombinationsOption = None,
    summary: Annotated[
        bool, flag("--summary", "Print only the methods-by-datasets table.")
    ] = False,
) -> None:
    """Rank the stored runs, with 95% intervals. Rows too close to tell apart share a rank."""
    from aezoo.ranking import ranked_runs

    ranked_runs(store or STORE, metric, against, dataset, combination).show(format, summary)


def compare(
    a: Annotated[
        str, typer.Argument(help="A combination, then any variant as the board shows it.")
    ],
    b: Annotated[str, typer.Argument(help="The one to subtract from it.")],
    store: StoresOption = None,
    format: Annotated[
        ComparisonFormat, choice("JSON lists every disagreement.")
    ] = ComparisonFormat.table,
    metric: Annotated[Texts, option("NAME", "The metric that decides the verdict.")] = None,
    dataset: DatasetsOption = None,
    test_noise: Annotated[float | None, option("S", "Only at this test noise.")] = None,
) -> None:
    """Two combinations head to head: the paired difference, by class, and where they disagree."""
    from aezoo import ranking

    if metric and metric[1:]:
        raise AezooError("one metric decides the verdict, and all are shown. Give --metric once.")
    decisive = metric[0] if metric else None
    ranking.compare(
        store or STORE, a, b, metric=decisive, dataset=dataset, test_noise=test_noise
    ).show(format)


def report(
    output: Annotated[Path, options.output("The page to write.")] = Path("aezoo-report.html"),
    store: StoresOption = None,
    metric: MetricsOption = None,
    against: AgainstOption = None,
    dataset: DatasetsOption = None,
    combination: CombinationsOption = None,
    figures: Annotated[Path | None, option("DIR", "Also save each figure as a file here.")] = None,
    figure_format: Annotated[FigureFormat, choice("The format of those files.")] = FigureFormat.png,
) -> None:
    """Write one HTML page with the boards and figures. It works offline."""
    from aezoo.report import write_report

    written = write_report(
        store or STORE,
        output,
        metric=metric,
        against=against,
        dataset=dataset,
        combination=combination,
        figures=figures,
        figure_format=figure_format,
    )
    typer.echo(printable(str(written)))


COMMANDS: tuple[options.Command, ...] = (run, leaderboard, compare, report, clean)
