"""The commands that make and use model files."""

from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from aezoo.cli.options import (
    BalancedOption,
    CategoryColumnOption,
    EncodingOption,
    GroupColumnOption,
    IgnoreColumnOption,
    KeepColumnOption,
    KindOption,
    LabelColumnOption,
    OrderOption,
    RegistryOption,
    SearchOption,
    SeedOption,
    SetOption,
    TuneOption,
    UnlabelledOption,
)
from aezoo.files import MODEL_SUFFIXES, check_destination
from aezoo.progress import log
from aezoo.table_options import TableOptions

if TYPE_CHECKING:
    from aezoo.datasets import Located
    from aezoo.model import Model
    from aezoo.registry import Registry

ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")]
DataArgument = Annotated[
    str,
    typer.Argument(metavar="DATA", help="A table, an array file, pictures, or a dataset's name."),
]
ModelOutput = Annotated[
    Path, typer.Option("--output", "-o", metavar="MODEL", help="The model file to write.")
]
IdColumnOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Carry this column into the output.")
]


class ExplanationFormat(StrEnum):
    text = "text"
    json = "json"


def _output(help: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option("--output", "-o", metavar="FILE", help=help)
    return option


csv_output = _output("A CSV file. By default, standard output.")


def _open(model: Path, registry: Path | None) -> "Model":
    from aezoo.model import load

    return load(model, registry=registry)


def _inputs(
    model: Path, registry: Path | None, loaded: "Model", output: Path, data: "Located | None" = None
) -> Iterator[Path]:
    """Every file that a command reads."""
    from aezoo.model.inputs import data_files

    yield from (model, *registry_files(registry, loaded.registry))
    yield from data_files(data, output) if data else ()


def registry_files(path: Path | None, names: "Registry") -> Iterator[Path]:
    """The registry's own file, and those of its plugins."""
    yield path or Path("registry.toml")
    yield from (Path(plugin.origin) for plugin in names.plugins.loaded.values())
    yield from map(Path, names.plugins.broken_origins.values())


def _save(model: "Model", output: Path) -> None:
    model.save(output)
    log.info("saved %s", output)


def fit(
    data: DataArgument,
    output: ModelOutput,
    combination: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="By default, the one that suits the data."),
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
    normal: Annotated[
        str | None,
        typer.Option(metavar="CLASS", help="Fit a detector on this class, or on unlabelled rows."),
    ] = None,
    tune: TuneOption = None,
    search: SearchOption = None,
    balanced: BalancedOption = False,
    seed: SeedOption = 0,
    assignments: SetOption = None,
    registry: RegistryOption = None,
) -> None:
    """Fit one model and save it, with all that is needed to use it, as one file."""
    check_destination(output, MODEL_SUFFIXES, [registry] if registry else [])
    import aezoo
    from aezoo.model.defaults import resolve
    from aezoo.registry import Registry
    from aezoo.registry.overrides import parse_assignments
    from aezoo.settings import why_unsaved

    settings = parse_assignments(assignments or ())
    if combination:
        chosen = resolve(combination, Registry.load(registry), settings)
        if reason := why_unsaved(chosen.recipes):
            raise aezoo.AezooError(reason)
    model = aezoo.fit(
        data,
        combination,
        label_column=label_column,
        encoding=encoding,
        ignore_column=ignore_column,
        keep_column=keep_column,
        category_column=category_column,
        group_column=group_column,
        order=order,
        kind=kind,
        unlabelled=unlabelled,
        normal=normal,
        tune=tune,
        search=parse_assignments(search or ()),
        seed=seed,
        settings=settings,
        registry=registry,
        balanced=balanced,
        score=True,
    )
    _save(model, output)


def predict(
    model: ModelArgument,
    data: DataArgument,
    output: Annotated[Path | None, csv_output] = None,
    false_reject_rate: Annotated[
        float | None,
        typer.Option(metavar="R", help="Reject what fits no class, and this share of good rows."),
    ] = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add a probability for each class.")
    ] = False,
    balanced: BalancedOption = False,
    mark_imputed: Annotated[
        bool,
        typer.Option("--mark-imputed", help="Add a column: was a cell empty, or a category new?"),
    ] = False,
    id_column: IdColumnOption = None,
    label_column: LabelColumnOption = None,
    encoding: EncodingOption = None,
    registry: RegistryOption = None,
) -> None:
    """Classify each sample or score its strangeness, as CSV in the order of the input."""
    from aezoo.datasets import locate
    from aezoo.model.tally import Tally
    from aezoo.model.writers import CSV_SUFFIXES, write_csv
    from aezoo.pipeline.answers import Predictor, with_equal_priors

    loaded = _open(model, registry)
    located = locate(
        data, loaded.registry, TableOptions(label_column, encoding, id_column=id_column)
    )
    if output:
        check_destination(output, CSV_SUFFIXES, _inputs(model, registry, loaded, output, located))
    fitted = with_equal_priors(loaded.fitted) if balanced else loaded.fitted
    predictor = Predictor(fitted, false_reject_rate, probabilities, mark_imputed)
    tally, chunks = Tally(fitted, false_reject_rate), loaded.chunks(located.source, located.options)
    write_csv(output, (tally.count(predictor(chunk)).columns(id_column) for chunk in chunks))
    tally.report()


def explain(
    model: ModelArgument,
    data: DataArgument,
    output: Annotated[
        Path | None,
        _output("A .png, .svg, .pdf or .html file; for tables, also .csv, .json or none."),
    ] = None,
    sample: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A row number from 1, or a file's path. Repeatable."),
    ] = None,
    format: Annotated[
        ExplanationFormat,
        typer.Option(case_sensitive=False, help="For a table. JSON lists every contribution."),
    ] = ExplanationFormat.text,
    balanced: BalancedOption = False,
    encoding: EncodingOption = None,
    registry: RegistryOption = None,
) -> None:
    """Show why samples got their classes: which columns decided, or where pictures differ."""
    from aezoo.datasets import locate
    from aezoo.explain.explanation import SUFFIXES
    from aezoo.model.writers import text_output

    loaded, as_json = _open(model, registry), format is ExplanationFormat.json
    if output:
        located = locate(data, loaded.registry, TableOptions(encoding=encoding))
        inputs = _inputs(model, registry, loaded, output, located)
        check_destination(output, (".json", ".txt", "") if as_json else SUFFIXES, inputs)
    explained = loaded.explain(data, sample or (), balanced=balanced, encoding=encoding)
    if output and not as_json:
        explained.save(output)
        return
    text = explained.json() if as_json else explained.text()
    with text_output(output) as stream:
        stream.write(text)


def embed(
    model: ModelArgument,
    data: DataArgument,
    output: Annotated[Path | None, _output("A CSV file; or a .png, .svg or .pdf picture.")] = None,
    label_column: LabelColumnOption = None,
    encoding: EncodingOption = None,
    registry: RegistryOption = None,
) -> None:
    """Give each sample its position, or its code."""
    from aezoo.datasets import locate
    from aezoo.model.embedding import write_embedding
    from aezoo.model.writers import CSV_SUFFIXES, FIGURES

    loaded = _open(model, registry)
    located = locate(data, loaded.registry, TableOptions(label_column, encoding))
    if output:
        inputs = _inputs(model, registry, loaded, output, located)
        check_destination(output, CSV_SUFFIXES + FIGURES, inputs)
    write_embedding(output, loaded.fitted.chain, loaded.chunks(located.source, located.options))


def reconstruct(
    model: ModelArgument,
    data: DataArgument,
    output: Annotated[Path, _output("A table for a table; a folder, .png or .npz for pictures.")],
    encoding: EncodingOption = None,
    registry: RegistryOption = None,
) -> None:
    """Redraw each sample, without its noise, in its original units and form."""
    from aezoo.data import write_samples
    from aezoo.datasets import locate
    from aezoo.pipeline.reconstruction import reconstructor

    loaded = _open(model, registry)
    located = locate(data, loaded.registry, TableOptions(encoding=encoding))
    draw, chunks = (
        reconstructor(loaded.fitted),
        loaded.chunks(located.source, located.options),
    )
    drawn = ((chunk.samples.names, chunk.finite(draw(chunk.x))) for chunk in chunks)
    inputs = _inputs(model, registry, loaded, output, located)
    write_samples(output, loaded.fitted.preparation, drawn, inputs)


def impute(
    model: ModelArgument,
    data: DataArgument,
    output: Annotated[Path, _output("A table. In DATA's own format, its layout stays too.")],
    encoding: EncodingOption = None,
    registry: RegistryOption = None,
) -> None:
    """Write the same table with only its empty cells filled."""
    from aezoo.datasets import locate
    from aezoo.kinds.tables.filled_files import write_filled
    from aezoo.kinds.tables.imputation import Imputer

    loaded = _open(model, registry)
    imputer = Imputer(loaded.fitted)
    located = locate(data, loaded.registry, TableOptions(encoding=encoding))
    write_filled(
        output,
        located.source,
        imputer.preparation,
        imputer(loaded.read(located.source, located.options)),
        encoding=located.options.encoding,
        inputs=_inputs(model, registry, loaded, output, located),
    )


def sample(
    model: ModelArgument,
    output: Annotated[Path, _output("A table for a table; a folder, .png or .npz for pictures.")],
    count: Annotated[int, typer.Option("--count", "-n", metavar="N", help="How many.")] = 64,
    class_: Annotated[
        str | None,
        typer.Option("--class", metavar="CLASS", help="Draw from this class of a bank alone."),
    ] = None,
    seed: SeedOption = 0,
    registry: RegistryOption = None,
) -> None:
    """Generate new samples from an autoencoder, or from a bank of them."""
    from aezoo.data import write_samples
    from aezoo.model.generation import drawn

    loaded = _open(model, registry)
    numbers, batches = iter(range(1, count + 1)), drawn(loaded.fitted, count, seed, class_)
    named = (([str(next(numbers)) for _ in x], x) for x in batches)
    write_samples(
        output, loaded.fitted.preparation, named, _inputs(model, registry, loaded, output)
    )


def info(model: ModelArgument, registry: RegistryOption = None) -> None:
    """Say what a model is, what data it expects, and what it can do."""
    typer.echo(_open(model, registry).info())


def add_class(
    model: ModelArgument,
    data: DataArgument,
    output: ModelOutput,
    name: Annotated[
        str | None, typer.Option(metavar="CLASS", help="Take all of DATA as this one class.")
    ] = None,
    label_column: LabelColumnOption = None,
    encoding: EncodingOption = None,
    registry: RegistryOption = None,
) -> None:
    """Teach a model the classes in DATA. It needs no old data, and no other class's score moves."""
    check_destination(output, MODEL_SUFFIXES, [registry] if registry else [])
    loaded = _open(model, registry)
    grown = loaded.add_class(data, name=name, label_column=label_column, encoding=encoding)
    log.info("added %s", ", ".join(grown.classes[len(loaded.classes) :]))
    _save(grown, output)


def drop_class(
    model: ModelArgument,
    name: Annotated[str, typer.Argument(metavar="CLASS", help="The label, as written.")],
    output: ModelOutput,
    registry: RegistryOption = None,
) -> None:
    """Remove a class from a model. No other class's score moves."""
    check_destination(output, MODEL_SUFFIXES, [registry] if registry else [])
    _save(_open(model, registry).drop_class(name), output)


COMMANDS = (fit, predict, explain, embed, reconstruct, impute, sample, info, add_class, drop_class)
