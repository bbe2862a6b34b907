"""The command that finds the odd samples of one dataset."""

from pathlib import Path
from typing import Annotated

import typer

from aezoo.cli.models import DataArgument, IdColumnOption, csv_output, registry_files
from aezoo.cli.options import (
    CategoryColumnOption,
    EncodingOption,
    GroupColumnOption,
    IgnoreColumnOption,
    KeepColumnOption,
    KindOption,
    LabelColumnOption,
    OrderOption,
    RegistryOption,
    SeedOption,
    SetOption,
)
from aezoo.files import check_destination
from aezoo.table_options import TableOptions


def outliers(
    data: DataArgument,
    output: Annotated[Path | None, csv_output] = None,
    false_reject_rate: Annotated[
        float, typer.Option(metavar="R", help="Reject this share of the samples: the strangest.")
    ] = 0.05,
    combination: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default, the detector for the data.")
    ] = None,
    id_column: IdColumnOption = None,
    label_column: LabelColumnOption = None,
    encoding: EncodingOption = None,
    ignore_column: IgnoreColumnOption = None,
    keep_column: KeepColumnOption = None,
    category_column: CategoryColumnOption = None,
    group_column: GroupColumnOption = None,
    order: OrderOption = None,
    kind: KindOption = None,
    seed: SeedOption = 0,
    assignments: SetOption = None,
    registry: RegistryOption = None,
) -> None:
    """Find the odd samples of data without labels, each by a model that has not seen it."""
    from itertools import chain

    from aezoo.datasets import locate
    from aezoo.model.inputs import data_files
    from aezoo.model.outliers import find_outliers
    from aezoo.model.writers import CSV_SUFFIXES, write_csv
    from aezoo.registry import Registry
    from aezoo.registry.overrides import parse_assignments

    names, settings = Registry.load(registry), parse_assignments(assignments or ())
    options = TableOptions.of(
        id_column=id_column,
        label_column=label_column,
        encoding=encoding,
        ignore_column=ignore_column,
        keep_column=keep_column,
        category_column=category_column,
        group_column=group_column,
        order=order,
        kind=kind,
    )
    located = locate(data, names, options)
    if output:
        inputs = chain(registry_files(registry, names), data_files(located, output))
        check_destination(output, CSV_SUFFIXES, inputs)
    found = find_outliers(located, combination, names, settings, false_reject_rate, seed)
    write_csv(output, [found.columns(id_column)])
