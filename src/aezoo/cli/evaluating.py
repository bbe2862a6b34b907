"""The command that measures a saved model."""

from enum import StrEnum
from typing import Annotated

import typer

from aezoo.cli.models import DataArgument, ModelArgument
from aezoo.cli.options import EncodingOption, LabelColumnOption, RegistryOption
from aezoo.table_options import TableOptions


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
    registry: RegistryOption = None,
) -> None:
    """Measure a saved model: each metric with its 95% interval, recalls, the confusion matrix."""
    from aezoo.model import evaluation, load
    from aezoo.ranking.tables import terminal_width

    loaded = load(model, registry=registry)
    chunks = loaded.chunks(data, TableOptions(label_column, encoding))
    plugins = loaded.registry.plugins
    found = evaluation.evaluate(loaded.fitted, chunks, balanced=balanced, plugins=plugins)
    typer.echo(found.render(format, terminal_width()), nl=False)
