"""The commands that make and use model files."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from aezoo.cli import options
from aezoo.cli.options import TableOrJson, Text, Texts, choice, flag, option, reads_data
from aezoo.files import MODEL_SUFFIXES, check_destination
from aezoo.progress import log
from aezoo.table_options import TableOptions

if TYPE_CHECKING:
    from aezoo.data.rows import Rows
    from aezoo.model import Model
    from aezoo.output import NamedRuns
    from aezoo.registry import Registry

TextOrJson = StrEnum("TextOrJson", "text json")
ExportFormat = StrEnum("ExportFormat", "onnx saelens")
ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")]
DataArgument = Annotated[
    str,
    typer.Argument(metavar="DATA", help="A table, an array file, pictures, or a dataset's name."),
]
ModelOutput = Annotated[Path, options.output("The model file to write.", "MODEL")]
CsvOutput = Annotated[Path | None, options.output("A CSV file. By default, standard output.")]
SamplesOutput = Annotated[
    Path, options.output("A table for a table; a folder, .png or .npz for pictures.")
]
Episodes = Annotated[bool, flag("--episodes", "For a series: write a line for each alarm.")]
IdColumn = Annotated[Text, option("NAME", "Carry this column into the output.")]
OneClass = Annotated[Text, option("CLASS", "Take all of DATA as this one class.")]
NormalLabel = Annotated[
    Text, option("CLASS", "For a detector: the label of normal samples in DATA.")
]


class _Inputs:
    """What a command reads: a model file, and any data. No output may replace one of its files."""

    def __init__(
        self, path: Path, registry: Path | None, data: Text = None, **reading: Any
    ) -> None:
        from aezoo.datasets import locate

        self.model = _open(path, registry)
        self._own = [path, *_registry_files(registry, self.model.registry)]
        self.data: Any = None
        if data is not None:
            self.data = locate(data, self.model.registry, TableOptions(**reading))

    def chunks(self) -> Iterator["Rows"]:
        return self.model.chunks(self.data.source, self.data.options)

    def files(self, output: Path) -> Iterator[Path]:
        from aezoo.datasets import data_files

        yield from self._own
        yield from data_files(self.data, output) if self.data else ()

    def check(self, output: Path | None, suffixes: Collection[str]) -> None:
        if output:
            check_destination(output, suffixes, self.files(output))

    def kind_with(self, ability: Any) -> Any:
        from aezoo.model.abilities import kind_with

        return kind_with(ability, self.model.fitted.preparation, self.model.registry.plugins)

    def writer(self, output: Path) -> Callable[["NamedRuns"], None]:
        """A kind that cannot be written declines here, before the model is asked for anything."""
        from aezoo.model.abilities import Writer

        kind, preparation = self.kind_with(Writer), self.model.fitted.preparation
        return lambda runs: kind.write(output, preparation, runs, self.files(output))


def _open(model: Path, registry: Path | None) -> "Model":
    from aezoo.model import load

    return load(model, registry=registry)


def _registry_files(path: Path | None, names: "Registry") -> Iterator[Path]:
    """The registry's own file, and those of its plugins."""
    yield path or Path("registry.toml")
    yield from (Path(plugin.origin) for plugin in names.plugins.loaded.values())
    yield from map(Path, names.plugins.broken_origins.values())


def _save(model: "Model", output: Path) -> None:
    model.save(output)
    log.info("saved %s", output)


@reads_data()
def fit(
    data: DataArgument,
    *,
    output: ModelOutput,
    combination: Annotated[Text, option("NAME", "By default, the one that suits the data.")] = None,
    reading: TableOptions,
    scaling: options.Scaling = None,
    normal: Annotated[
        Text, option("CLASS", "Fit a detector on this class, or on unlabelled rows.")
    ] = None,
    tune: options.Tune = None,
    tune_metric: options.TuneMetric = None,
    search: options.Search = None,
    balanced: options.Balanced = False,
    seed: options.Seed = 0,
    assignments: options.Settings = None,
    registry: options.Registry = None,
) -> None:
    """Fit one model and save it, with all that is needed to use it, as one file."""
    check_destination(output, MODEL_SUFFIXES, [registry] if registry else [])
    import aezoo
    from aezoo.model.defaults import resolve
    from aezoo.registry import Registry
    from aezoo.registry.entries import parse_assignments
    from aezoo.settings import why_unsaved

    settings = parse_assignments(assignments or ())
    if combination:
        chosen = resolve(combination, Registry.load(registry), settings)
        if reason := why_unsaved(chosen.recipes):
            raise aezoo.AezooError(reason)
    model = aezoo.fit(
        data,
        combination,
        **{name: value for name, value in vars(reading).items() if value not in (None, ())},
        normal=normal,
        scaling=scaling,
        tune=tune,
        tune_metric=tune_metric,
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
    output: CsvOutput = None,
    false_reject_rate: Annotated[
        float | None, option("R", "Reject what fits no class, and this share of good rows.")
    ] = None,
    probabilities: Annotated[
        bool, flag("--probabilities", "Add a probability for each class.")
    ] = False,
    balanced: options.Balanced = False,
    mark_imputed: Annotated[
        bool, flag("--mark-imputed", "Add a column: was a cell empty, or a category new?")
    ] = False,
    id_column: IdColumn = None,
    live: Annotated[bool, flag("--live", "For a series: look at no later row.")] = False,
    episodes: Episodes = False,
    label_column: options.LabelColumn = None,
    encoding: options.Encoding = None,
    registry: options.Registry = None,
) -> None:
    """Classify each sample or score its strangeness, as CSV in the order of the input."""
    from aezoo.model.abilities import Watcher
    from aezoo.model.drift import noting_drift
    from aezoo.model.episodes import episodes_of, refuse_by_row
    from aezoo.model.tally import Tally
    from aezoo.output import CSV_SUFFIXES, write_csv
    from aezoo.pipeline.answers import Predictor, prepared

    inputs = _Inputs(
        model, registry, data, label_column=label_column, encoding=encoding, id_column=id_column
    )
    inputs.check(output, CSV_SUFFIXES)
    fitted = inputs.model.answering(balanced=balanced, live=live)
    chunks = prepared(fitted, inputs.model.read(inputs.data.source, inputs.data.options))
    if episodes:
        refuse_by_row(probabilities=probabilities, mark_imputed=mark_imputed, id_column=id_column)
        alarms = episodes_of(inputs.kind_with(Watcher), fitted, chunks, false_reject_rate)
        write_csv(output, [alarms])
        return
    found = map(Predictor(fitted, false_reject_rate, probabilities, mark_imputed), chunks)
    noted = noting_drift(found, fitted, false_reject_rate, inputs.model.registry.plugins)
    tally = Tally(fitted, false_reject_rate)
    write_csv(output, (tally.count(each).columns(id_column) for each in noted))
    tally.report()


def explain(
    model: ModelArgument,
    data: DataArgument,
    output: Annotated[
        Path | None,
        options.output("A .png, .svg, .pdf or .html file; for tables, also .csv, .json or none."),
    ] = None,
    sample: Annotated[
        Texts, option("NAME", "A row number from 1, or a file's path. Repeatable.")
    ] = None,
    latent: Annotated[
        list[int] | None, option("J", "Show what fires this latent, from 0. Repeatable.")
    ] = None,
    format: Annotated[
        TextOrJson, choice("For a table. JSON lists every contribution.")
    ] = TextOrJson.text,
    balanced: options.Balanced = False,
    encoding: options.Encoding = None,
    registry: options.Registry = None,
) -> None:
    """Show why samples got their classes, by column or by pixel; or what fires each latent."""
    from aezoo.explain import SUFFIXES
    from aezoo.output import text_output

    inputs, as_json = _Inputs(model, registry, data, encoding=encoding), format == "json"
    inputs.check(output, (".json", ".txt", "") if as_json else SUFFIXES)
    explained = inputs.model.explain(
        data, sample or (), latents=latent or (), balanced=balanced, encoding=encoding
    )
    if output and not as_json:
        explained.save(output)
        return
    text = explained.json() if as_json else explained.text()
    with text_output(output) as stream:
        stream.write(text)


def embed(
    model: ModelArgument,
    data: DataArgument,
    output: Annotated[
        Path | None,
        options.output("A CSV file, SciPy's sparse .npz, or a .png, .svg or .pdf picture."),
    ] = None,
    label_column: options.LabelColumn = None,
    encoding: options.Encoding = None,
    registry: options.Registry = None,
) -> None:
    """Give each sample its position, or its code."""
    from aezoo.model.results import write_embedding
    from aezoo.output import CSV_SUFFIXES, FIGURES

    inputs = _Inputs(model, registry, data, label_column=label_column, encoding=encoding)
    inputs.check(output, (*CSV_SUFFIXES, ".npz", *FIGURES))
    write_embedding(output, inputs.model.fitted.chain, inputs.chunks())


def reconstruct(
    model: ModelArgument,
    data: DataArgument,
    output: SamplesOutput,
    encoding: options.Encoding = None,
    registry: options.Registry = None,
) -> None:
    """Redraw each sample, without its noise, in its original units and form."""
    from aezoo.pipeline.reconstruction import reconstructor

    inputs = _Inputs(model, registry, data, encoding=encoding)
    write, draw = inputs.writer(output), reconstructor(inputs.model.fitted)
    write((chunk.samples.names, chunk.finite(draw(chunk.x))) for chunk in inputs.chunks())


def impute(
    model: ModelArgument,
    data: DataArgument,
    output: Annotated[Path, options.output("A table. In DATA's own format, its layout stays too.")],
    encoding: options.Encoding = None,
    registry: options.Registry = None,
) -> None:
    """Write the same table with only its empty cells filled."""
    from aezoo.model.abilities import Imputer

    inputs = _Inputs(model, registry, data, encoding=encoding)
    kind, fitted = inputs.kind_with(Imputer), inputs.model.fitted
    parts = inputs.model.read(inputs.data.source, inputs.data.options)
    kind.write_imputed(output, fitted, inputs.data, parts, inputs.files(output))


def sample(
    model: ModelArgument,
    output: SamplesOutput,
    count: Annotated[int, option("N", "How many.", "--count", "-n")] = 64,
    class_: Annotated[
        Text, option("CLASS", "Draw from this class of a bank alone.", "--class")
    ] = None,
    seed: options.Seed = 0,
    registry: options.Registry = None,
) -> None:
    """Generate new samples from an autoencoder, or from a bank of them."""
    from aezoo.model.results import drawn

    inputs = _Inputs(model, registry)
    write, batches = inputs.writer(output), drawn(inputs.model.fitted, count, seed, class_)
    numbers = iter(range(1, count + 1))
    write(([str(next(numbers)) for _ in x], x) for x in batches)


def info(model: ModelArgument, registry: options.Registry = None) -> None:
    """Say what a model is, what data it expects, and what it can do."""
    typer.echo(_open(model, registry).info())


def update(
    model: ModelArgument,
    data: DataArgument,
    output: ModelOutput,
    name: OneClass = None,
    normal: NormalLabel = None,
    label_column: options.LabelColumn = None,
    encoding: options.Encoding = None,
    registry: options.Registry = None,
) -> None:
    """Teach a model the labelled rows in DATA, of known classes or new. It needs no old data."""
    check_destination(output, MODEL_SUFFIXES, [registry] if registry else [])
    reading = {"label_column": label_column, "encoding": encoding}
    _save(_open(model, registry).update(data, name=name, normal=normal, **reading), output)


def add_class(
    model: ModelArgument,
    data: DataArgument,
    output: ModelOutput,
    name: OneClass = None,
    label_column: options.LabelColumn = None,
    encoding: options.Encoding = None,
    registry: options.Registry = None,
) -> None:
    """Teach a model the classes in DATA. It needs no old data, and no other class's score moves."""
    check_destination(output, MODEL_SUFFIXES, [registry] if registry else [])
    loaded = _open(model, registry)
    grown = loaded.add_class(data, name=name, label_column=label_column, encoding=encoding)
    _save(grown, output)


def drop_class(
    model: ModelArgument,
    name: Annotated[str, typer.Argument(metavar="CLASS", help="The label, as written.")],
    output: ModelOutput,
    registry: options.Registry = None,
) -> None:
    """Remove a class from a model. No other class's score moves."""
    check_destination(output, MODEL_SUFFIXES, [registry] if registry else [])
    _save(_open(model, registry).drop_class(name), output)


def evaluate(
    model: ModelArgument,
    data: DataArgument,
    format: Annotated[TableOrJson, choice("JSON holds every class.")] = TableOrJson.table,
    label_column: options.LabelColumn = None,
    encoding: options.Encoding = None,
    balanced: Annotated[bool, flag("--balanced", "Give every class the same prior.")] = False,
    false_reject_rate: Annotated[
        float | None, option("R", "Count a detector's rejections at this rate, not at 0.05.")
    ] = None,
    normal: NormalLabel = None,
    task: options.Tasks = None,
    registry: options.Registry = None,
) -> None:
    """Measure a saved model: each metric with its 95% interval; recalls, or what was caught."""
    from aezoo.ranking.tables import terminal_width

    found = _open(model, registry).evaluate(
        data,
        balanced=balanced,
        false_reject_rate=false_reject_rate,
        normal=normal,
        tasks=task or (),
        label_column=label_column,
        encoding=encoding,
    )
    typer.echo(found.render(format, terminal_width()), nl=False)


@reads_data(without="unlabelled")
def outliers(
    data: DataArgument,
    *,
    output: CsvOutput = None,
    false_reject_rate: Annotated[
        float, option("R", "Reject this share of the samples: the strangest.")
    ] = 0.05,
    combination: Annotated[Text, option("NAME", "By default, the detector for the data.")] = None,
    id_column: IdColumn = None,
    episodes: Episodes = False,
    reading: TableOptions,
    seed: options.Seed = 0,
    assignments: options.Settings = None,
    registry: options.Registry = None,
) -> None:
    """Find the odd samples of data without labels, each by a model that has not seen it."""
    from itertools import chain

    from aezoo.datasets import data_files, locate
    from aezoo.model.outliers import find_outliers
    from aezoo.output import CSV_SUFFIXES, write_csv
    from aezoo.registry import Registry
    from aezoo.registry.entries import parse_assignments

    names, settings = Registry.load(registry), parse_assignments(assignments or ())
    located = locate(data, names, replace(reading, id_column=id_column))
    if output:
        inputs = chain(_registry_files(registry, names), data_files(located, output))
        check_destination(output, CSV_SUFFIXES, inputs)
    found = find_outliers(located, combination, names, settings, false_reject_rate, seed, episodes)
    write_csv(output, [found])


def export(
    model: ModelArgument,
    output: Annotated[
        Path, options.output("The .onnx file to write, or a new folder for SAELens.")
    ],
    format: Annotated[
        ExportFormat, options.choice("saelens is for a sparse dictionary.")
    ] = ExportFormat.onnx,
    false_reject_rate: Annotated[
        float | None, option("R", 'Add the output "rejected", as `predict` gives it.')
    ] = None,
    balanced: options.Balanced = False,
    registry: options.Registry = None,
) -> None:
    """Write a model as an ONNX file or for SAELens, which give the same answers without aezoo."""
    name: Any = format.value
    _open(model, registry).export(
        output, format=name, false_reject_rate=false_reject_rate, balanced=balanced
    )
    log.info("saved %s", output)


COMMANDS: tuple[options.Command, ...] = (
    *(fit, predict, explain, embed, reconstruct, impute, sample, info),
    *(update, add_class, drop_class),
    *(evaluate, outliers, export),
)
