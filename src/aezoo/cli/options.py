"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

STORE = Path("aezoo-runs")

RegistryOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Read this in place of ./registry.toml.")
]
LabelColumnOption = Annotated[
    str | None, typer.Option(metavar="NAME", help='A table\'s label column, if it is not "label".')
]
EncodingOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="A text table's encoding, if it is not UTF-8.")
]
IgnoreColumnOption = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Leave this column out. Repeatable.")
]
KeepColumnOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="Use this column, even if it looks like an id. Repeatable."),
]
CategoryColumnOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="Read this column as categories. Repeatable."),
]
GroupColumnOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Hold out rows that share a value in this column together."),
]
OrderOption = Annotated[
    str | None,
    typer.Option(metavar="time|none", help="Whether to hold out neighbouring rows in blocks."),
]
KindOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Read the data as this kind: table, pictures or a plugin's."),
]
UnlabelledOption = Annotated[
    str | None,
    typer.Option(metavar="VALUE", help='The label that means none, such as -1; or "none".'),
]
NormalOption = Annotated[
    str | None,
    typer.Option(metavar="CLASS", help="The class of normal samples. All others are anomalies."),
]
TuneOption = Annotated[
    int | None, typer.Option(metavar="N", help="Choose settings by N trials on validation rows.")
]
SearchOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="MODEL.KEY=VALUES",
        help="What --tune tries: a list in square brackets, or LOW..HIGH. Repeatable.",
    ),
]
TaskOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME", help="Also measure a costly task, such as likelihood. Repeatable."
    ),
]
BalancedOption = Annotated[
    bool, typer.Option("--balanced", help="Take all classes as equally common, to find rare ones.")
]
SeedOption = Annotated[int, typer.Option(metavar="S", help="The random seed.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="MODEL.KEY=VALUE", help="Change a setting. Repeatable."),
]
