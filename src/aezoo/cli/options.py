"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

STORE = Path("aezoo-runs")

StoreOption = Annotated[Path, typer.Option(metavar="DIR", help="The folder that holds the runs.")]
RegistryOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Read this in place of ./registry.toml.")
]
LabelColumnOption = Annotated[
    str | None, typer.Option(metavar="NAME", help='A table\'s label column, if it is not "label".')
]
SeedOption = Annotated[int, typer.Option(metavar="S", help="The random seed.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="MODEL.KEY=VALUE", help="Change a setting. Repeatable."),
]
