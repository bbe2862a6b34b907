"""The commands for plugin authors: new-plugin and check."""

import shlex
from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer

from aezoo.cli.catalogue import wrapped
from aezoo.cli.options import RegistryOption
from aezoo.progress import printable


def new_plugin(
    folder: Annotated[
        Path, typer.Argument(metavar="NAME", help="The recipe's name, and the folder to make.")
    ],
    registry: RegistryOption = None,
) -> None:
    """Write a small installable package with a working model, to make your own."""
    from aezoo.registry import Registry
    from aezoo.scaffold import write_plugin

    model_file = write_plugin(folder, Registry.load(registry, validate=False))
    for line in (
        f"The model is in {model_file}. To try it:",
        f"  pip install -e {shlex.quote(str(folder))}",
        f"  aezoo check {folder.name}",
        f"  aezoo run {folder.name}",
    ):
        typer.echo(printable(line))


def check(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[RECIPE]...", help="Recipes or models. The default is all recipes."
        ),
    ] = None,
    registry: RegistryOption = None,
) -> None:
    """Check that recipes keep the promises that the rest of aezoo relies on."""
    from aezoo.testing import checks_of

    counts = {"passed": 0, "failed": 0, "skipped": 0}
    checks = checks_of(*names or (), registry=registry)
    for recipe, own in groupby(checks, key=lambda each: each.recipe):
        typer.echo(printable(recipe))
        for each in own:
            status, message = each.result()
            counts[status] += 1
            typer.echo(f"  {status.upper() if status == 'failed' else status:<8} {each.name}")
            if message:
                typer.echo(wrapped(message, indent=11))
    typer.echo(", ".join(f"{count} {status}" for status, count in counts.items() if count))
    if counts["failed"]:
        raise typer.Exit(1)
