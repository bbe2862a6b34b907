"""The commands that make and use model files."""

import os
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from aezoo.cli.options import (
    CategoryColumnOption,
    EncodingOption,
    GroupColumnOption,
    IgnoreColumnOption,
    KeepColumnOption,
    LabelColumnOption,
    RegistryOption,
    SeedOption,
    SetOption,
)
from aezoo.files import MODEL_SUFFIXES, cache_folder, check_destination
from aezoo.progress import log
from aezoo.table_options import TableOptions

if TYPE_CHECKING:
    from aezoo.model import Model

ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")]
DataArgument = Annotated[
    str,
    typer.Argument(metavar="DATA", help="A table, an array file, pictures, or a dataset's name."),
]
ModelOutput = Annotated[
    Path, typer.Option("--output", "-o", metavar="MODEL", help="The model file to write.")
]


def _output(help: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option("--output", "-o", metavar="FILE", help=help)
    return option


def _keep_compiled_code() -> None:
    """Turn on JAX's cache, before JAX is imported. `run` does without, to time fits fairly."""
    if "jax" not in sys.modules and "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(cache_folder() / "compiled")
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = str(2**26)
        # A cache that cannot be used costs only time.
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def _open(model: Path, registry: Path | None, output: Path | None, data: str = "") -> "Model":
    if output and not output.is_dir():
        check_destination(
            output, [output.suffix.lower(), ""], filter(os.path.isfile, [model, data])
        )
    _keep_compiled_code()
    from aezoo.model import load

    return load(model, registry=registry)


def _save(model: "Model", output: Path) -> None:
    model.save(output)
    log.info("saved %s", output)


def fit(
    data: DataArgument,
    output: ModelOutput,
    combination: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="By default, the residual classifier for the data."),
    ] = None,
    label_column: LabelColumnOption = None,
    encoding: EncodingOption = None,
    ignore_column: IgnoreColumnOption = None,
    keep_column: KeepColumnOption = None,
    category_column: CategoryColumnOption = None,
    group_column: GroupColumnOption = None,
    seed: SeedOption = 0,
    assignments: SetOption = None,
    registry: RegistryOption = None,
) -> None:
    """Fit one model and save it, with all that is needed to use it, as one file."""
    check_destination(output, MODEL_SUFFIXES, [data])
    _keep_compiled_code()
    import aezoo
    from aezoo.registry.overrides import parse_assignments

    model = aezoo.fit(
        data,
        combination,
        label_column=label_column,
        encoding=encoding,
        ignore_column=ignore_column,
        keep_column=keep_column,
        category_column=category_column,
        group_column=group_column,
        seed=seed,
        settings=parse_assignments(assignments or ()),
        registry=registry,
        score=True,
    )
    _save(model, output)


def predict(
    model: ModelArgument,
    data: DataArgument,
    output: Annotated[Path | None, _output("A CSV file. By default, standard output.")] = None,
    false_reject_rate: Annotated[
        float | None,
        typer.Option(metavar="R", help="Reject what fits no class, and this share of good rows."),
    ] = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add a probability for each class.")
    ] = False,
    mark_imputed: Annotated[
        bool, typer.Option("--mark-imputed", help="Add a column: was anything filled in?")
    ] = False,
    label_column: LabelColumnOption = None,
    registry: RegistryOption = None,
) -> None:
    """Classify each sample, as CSV in the order of the input."""
    loaded = _open(model, registry, output, data)
    from aezoo.model.predictions import Predictor, Tally
    from aezoo.model.writers import write_csv

    predictor = Predictor(loaded.fitted, false_reject_rate, probabilities, mark_imputed)
    tally, chunks = Tally(), loaded.chunks(data, TableOptions(label_column))
    write_csv(output, (tally.count(predictor(chunk)).columns() for chunk in chunks))
    tally.report(rejecting=false_reject_rate is not None)


def explain(
    model: ModelArgument,
    data: DataArgument,
    output: Annotated[
        Path | None, _output("A .png, .svg, .pdf or .html file; for tables, also .csv or none.")
    ] = None,
    sample: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A row number from 1, or a file's path. Repeatable."),
    ] = None,
    registry: RegistryOption = None,
) -> None:
    """Show samples beside each class's reconstruction, and where they differ."""
    explained = _open(model, registry, output, data).explain(data, sample or ())
    from aezoo.model.writers import explanation_text

    if output:
        explained.save(output)
    else:
        typer.echo(explanation_text(explained), nl=False)


def embed(
    model: ModelArgument,
    data: DataArgument,
    output: Annotated[Path | None, _output("A CSV file; or a .png, .svg or .pdf picture.")] = None,
    label_column: LabelColumnOption = None,
    registry: RegistryOption = None,
) -> None:
    """Give each sample its position, or its code."""
    loaded = _open(model, registry, output, data)
    from aezoo.model.writers import write_embedding

    write_embedding(output, loaded, loaded.chunks(data, TableOptions(label_column)))


def reconstruct(
    model: ModelArgument,
    data: DataArgument,
    output: Annotated[Path, _output("A table for a table; a folder, .png or .npz for pictures.")],
    registry: RegistryOption = None,
) -> None:
    """Redraw each sample, without its noise, in its original units and form."""
    loaded = _open(model, registry, output, data)
    from aezoo.data import write_samples
    from aezoo.model.reconstruction import reconstructor

    draw = reconstructor(loaded.fitted.chain)
    drawn = ((chunk.samples.names, chunk.finite(draw(chunk.x))) for chunk in loaded.chunks(data))
    write_samples(output, loaded.fitted.preparation, drawn)


def sample(
    model: ModelArgument,
    output: Annotated[Path, _output("A table for a table; a folder, .png or .npz for pictures.")],
    count: Annotated[int, typer.Option("--count", "-n", metavar="N", help="How many.")] = 64,
    seed: SeedOption = 0,
    registry: RegistryOption = None,
) -> None:
    """Generate new samples from a model that can."""
    loaded = _open(model, registry, output)
    from aezoo.data import write_samples

    numbers = iter(range(1, count + 1))
    named = (([str(next(numbers)) for _ in x], x) for x in loaded.generate(count, seed))
    write_samples(output, loaded.fitted.preparation, named)


def info(model: ModelArgument, registry: RegistryOption = None) -> None:
    """Say what a model is, what data it expects, and what it can do."""
    typer.echo(_open(model, registry, None).info())


def add_class(
    model: ModelArgument,
    data: DataArgument,
    output: ModelOutput,
    name: Annotated[
        str | None, typer.Option(metavar="CLASS", help="Take all of DATA as this one class.")
    ] = None,
    label_column: LabelColumnOption = None,
    registry: RegistryOption = None,
) -> None:
    """Teach a model the classes in DATA. It needs no old data, and no other class's score moves."""
    check_destination(output, MODEL_SUFFIXES, [data])
    loaded = _open(model, registry, None)
    grown = loaded.add_class(data, name=name, label_column=label_column)
    log.info("added %s", ", ".join(grown.classes[len(loaded.classes) :]))
    _save(grown, output)


def drop_class(
    model: ModelArgument,
    name: Annotated[str, typer.Argument(metavar="CLASS", help="The label, as written.")],
    output: ModelOutput,
    registry: RegistryOption = None,
) -> None:
    """Remove a class from a model. No other class's score moves."""
    check_destination(output, MODEL_SUFFIXES)
    _save(_open(model, registry, None).drop_class(name), output)


COMMANDS = (fit, predict, explain, embed, reconstruct, sample, info, add_class, drop_class)
