"""The options that several commands take, and short ways to declare one."""

import inspect
from collections.abc import Callable
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from aezoo.table_options import TableOptions

Command = Callable[..., None]


def option(metavar: str, help: str, *names: str) -> Any:
    """An option that takes a value. Without `names`, it is called after its parameter."""
    return typer.Option(*names, metavar=metavar, help=help)


def flag(name: str, help: str) -> Any:
    """Naming it keeps Typer from adding a --no- twin."""
    return typer.Option(name, help=help)


def choice(help: str) -> Any:
    return typer.Option(case_sensitive=False, help=help)


def output(help: str, metavar: str = "FILE") -> Any:
    return option(metavar, help, "--output", "-o")


Text = str | None
Texts = list[str] | None
TableOrJson = StrEnum("TableOrJson", "table json")

Registry = Annotated[Path | None, option("FILE", "Read this in place of ./registry.toml.")]
LabelColumn = Annotated[Text, option("NAME", 'A table\'s label column, if it is not "label".')]
Encoding = Annotated[Text, option("NAME", "A text table's encoding, if it is not UTF-8.")]
Tune = Annotated[int | None, option("N", "Choose settings by N trials on validation rows.")]
Search = Annotated[
    Texts,
    option(
        "MODEL.KEY=VALUES",
        "What --tune tries: a list in square brackets, or LOW..HIGH. Repeatable.",
    ),
]
TuneMetric = Annotated[Text, option("NAME", "The metric that --tune optimises, of any task.")]
Scaling = Annotated[
    Text,
    option("columns|shared|none", "Scale numbers by column, all by one number, or not at all."),
]
Tasks = Annotated[
    Texts, option("NAME", "Also measure a costly task, such as likelihood. Repeatable.")
]
Balanced = Annotated[
    bool, flag("--balanced", "Take all classes as equally common, to find rare ones.")
]
Seed = Annotated[int, option("S", "The random seed.")]
Settings = Annotated[Texts, option("MODEL.KEY=VALUE", "Change a setting. Repeatable.", "--set")]

_READING = {
    "label_column": LabelColumn,
    "encoding": Encoding,
    "ignore_column": Annotated[Texts, option("NAME", "Leave this column out. Repeatable.")],
    "keep_column": Annotated[
        Texts, option("NAME", "Use this column, even if it looks like an id. Repeatable.")
    ],
    "category_column": Annotated[
        Texts, option("NAME", "Read this column as categories. Repeatable.")
    ],
    "group_column": Annotated[
        Text, option("NAME", "Hold out rows that share a value in this column together.")
    ],
    "time_column": Annotated[
        Text, option("NAME", "The rows are a series in this column's order: one for each group.")
    ],
    "window": Annotated[
        int | None, option("N", "The steps in a series' windows, unless the model sets its own.")
    ],
    "order": Annotated[
        Text, option("time|none", "Whether to hold out neighbouring rows in blocks.")
    ],
    "kind": Annotated[
        Text, option("NAME", "Its kind: table, pictures, series, activations or a plugin's.")
    ],
    "unlabelled": Annotated[
        Text, option("VALUE", 'The label that means none, such as -1; or "none".')
    ],
}
"""How data is read for a fit. Each is the field of that name in `TableOptions`."""


def reads_data(*, without: str = "") -> Callable[[Command], Command]:
    """Give a command the reading options, in the place of its parameter `reading`.

    Typer has no groups of options, and goes by a function's signature alone.
    """
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=declared)
        for name, declared in _READING.items()
        if name != without
    ]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def gathering(**given: Any) -> None:
            reading = {each.name: given.pop(each.name) for each in added}
            command(reading=TableOptions.of(**reading), **given)

        own = inspect.signature(command).parameters.values()
        parameters = [new for each in own for new in (added if each.name == "reading" else [each])]
        gathering.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        gathering.__annotations__ = {each.name: each.annotation for each in parameters}
        return gathering

    return decorate
