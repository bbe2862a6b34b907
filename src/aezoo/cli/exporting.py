"""The command that writes a saved model as an ONNX file."""

from pathlib import Path
from typing import Annotated

import typer

from aezoo.cli.models import ModelArgument
from aezoo.cli.options import BalancedOption, RegistryOption
from aezoo.progress import log


def export(
    model: ModelArgument,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The .onnx file to write.")
    ],
    false_reject_rate: Annotated[
        float | None,
        typer.Option(metavar="R", help='Add the output "rejected", as `predict` gives it.'),
    ] = None,
    balanced: BalancedOption = False,
    registry: RegistryOption = None,
) -> None:
    """Write a model as one ONNX file, which needs only onnxruntime to give the same answers."""
    from aezoo.model import load

    loaded = load(model, registry=registry)
    loaded.export(output, false_reject_rate=false_reject_rate, balanced=balanced)
    log.info("saved %s", output)
