"""The command that measures a saved model."""

from enum import StrEnum
from typing import Annotated

import typer

from aezoo.cli.models import DataArgument, ModelArgument
from aezoo.cli.options import EncodingOption, LabelColumnOption, RegistryOption, TaskOption


class EvaluationFormat(StrEnum):
    table = "table"
    json = "json"


def evaluate(
    model: ModelArgument,
    data: DataArgument,
    format: Annotated[
        EvaluationFormat, typer.Option(case_sensitive=False, help="JSON holds every class.")
    ] = EvaluationFormat.table,
    label_column: LabelColumnOption = None,
    encoding: EncodingOption = None,
    balanced: Annotated[
        bool, typer.Option("--balanced", help="Give every class the same prior.")
    ] = False,
    false_reject_rate: Annotated[
        float | None,
        typer.Option(metavar="R", help="Count a detector's rejections at this rate, not at 0.05."),
    ] = None,
    normal: Annotated[
        str | None,
        typer.Option(metavar="CLASS", help="For a detector: the label of normal samples in DATA."),
    ] = None,
    task: TaskOption = None,
    registry: RegistryOption = None,
) -> None:
    """Measure a saved model: each metric with its 95% interval; recalls, or what was caught."""
    from aezoo.model import load
    from aezoo.ranking.tables import terminal_width

    found = load(model, registry=registry).evaluate(
        data,
        balanced=balanced,
        false_reject_rate=false_reject_rate,
        normal=normal,
        tasks=task or (),
        label_column=label_column,
        encoding=encoding,
    )
    typer.echo(found.render(format, terminal_width()), nl=False)
