"""The commands that change the run store: run and clean."""

import csv
from pathlib import Path
from typing import Annotated

import typer

from aezoo.cli.boards import Format
from aezoo.cli.options import (
    STORE,
    CategoryColumnOption,
    EncodingOption,
    GroupColumnOption,
    IgnoreColumnOption,
    KeepColumnOption,
    KindOption,
    LabelColumnOption,
    NormalOption,
    OrderOption,
    RegistryOption,
    SearchOption,
    SeedOption,
    SetOption,
    TaskOption,
    TuneOption,
    UnlabelledOption,
)
from aezoo.errors import AezooError
from aezoo.progress import log, printable
from aezoo.table_options import TableOptions

# A list, because an option of one value would silently take the last of several.
OneStoreOption = Annotated[
    list[Path] | None, typer.Option(metavar="DIR", help="The folder that holds the runs.")
]


def run(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help="Combinations or suites. The default is quick."),
    ] = None,
    data: Annotated[
        list[str] | None,
        typer.Option(
            "--data", metavar="DATA", help="A dataset's name, tfds:NAME, a file or a folder."
        ),
    ] = None,
    label_column: LabelColumnOption = None,
    encoding: EncodingOption = None,
    ignore_column: IgnoreColumnOption = None,
    keep_column: KeepColumnOption = None,
    category_column: CategoryColumnOption = None,
    group_column: GroupColumnOption = None,
    order: OrderOption = None,
    kind: KindOption = None,
    unlabelled: UnlabelledOption = None,
    seed: SeedOption = 0,
    repeats: Annotated[
        int | None, typer.Option(metavar="N", help="Fit this many times, with seeds from S up.")
    ] = None,
    folds: Annotated[
        int | None, typer.Option(metavar="K", help="Test every row once, in this many folds.")
    ] = None,
    tune: TuneOption = None,
    search: SearchOption = None,
    test_noise: Annotated[
        list[float] | None,
        typer.Option(metavar="S", help="Gaussian noise on the test samples. Repeatable."),
    ] = None,
    train_size: Annotated[
        list[int] | None, typer.Option(metavar="N", help="Use this many training rows. Repeatable.")
    ] = None,
    labels: Annotated[
        list[int] | None,
        typer.Option(metavar="N", help="Keep only this many training labels. Repeatable."),
    ] = None,
    unknown: Annotated[
        str,
        typer.Option(metavar="CLASS,...", help="Leave these out of the fit, to test rejection."),
    ] = "",
    normal: NormalOption = None,
    task: TaskOption = None,
    assignments: SetOption = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", help="Run the jobs in this many local processes.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run the jobs on this Dask cluster.")
    ] = None,
    observe: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[=PLACE]",
            help="tensorboard, mlflow or a plugin's observer. Repeatable.",
        ),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Refit what is already stored.")] = False,
    store: OneStoreOption = None,
    registry: RegistryOption = None,
    format: Annotated[
        Format, typer.Option(case_sensitive=False, help="How to print the leaderboard.")
    ] = Format.table,
) -> None:
    """Fit and measure combinations or suites, then print their leaderboard."""
    from aezoo.ranking import Leaderboard
    from aezoo.records import Store
    from aezoo.registry import Registry
    from aezoo.registry.overrides import parse_assignments
    from aezoo.runner import Request, execute

    root = _only_store(store)
    request = Request(
        names=names or (),
        data=data or (),
        options=TableOptions.of(
            label_column=label_column,
            encoding=encoding,
            ignore_column=ignore_column,
            keep_column=keep_column,
            category_column=category_column,
            group_column=group_column,
            order=order,
            kind=kind,
            unlabelled=unlabelled,
        ),
        seed=seed,
        repeats=repeats,
        folds=folds,
        tune=tune,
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
    outcome = execute(request, Registry.load(registry), Store(root), force=force)
    log.info("Fitted %d new stage(s). The runs are in %s.", outcome.stages_fitted, root)
    failed = outcome.with_status("failed")
    if outcome.with_status("finished"):
        Leaderboard.of(Store(root), outcome.records).show(format)
    elif not failed:
        raise AezooError(f"nothing could run: {outcome.records[0].reason}")
    if failed:
        typer.echo(f"error: {len(failed)} of {len(outcome.records)} runs failed.", err=True)
        raise typer.Exit(1)


def clean(
    store: OneStoreOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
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
