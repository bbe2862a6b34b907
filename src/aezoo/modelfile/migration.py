"""Bringing what older model files hold up to date."""

from dataclasses import replace
from typing import Any

import numpy as np

from aezoo.data import Preparation
from aezoo.pipeline import Stage
from aezoo.pipeline.calibration import Calibration, fit_temperature
from aezoo.recipes import CODES, RecipeOptions
from aezoo.training.weights import Weights


def name_input_kinds(manifest: dict[str, Any]) -> None:
    """Give each stage's spec its `kind`, which files up to the first of format 3 leave out."""
    encoders, decoder = list(manifest["encoders"]), manifest["decoder"]
    for stage in manifest["stages"]:
        if (name := stage["name"]) in encoders:
            reads_codes = name != encoders[0]
        else:  # A head that comes after a decoder reads rebuilt samples.
            reads_codes = name == decoder or (encoders and not decoder)
        kind = CODES if reads_codes else manifest["preparation"]["kind"]
        stage["spec"] = {"kind": kind, **stage["spec"]}


def with_later_arrays(stage: Stage) -> Stage:
    """With any arrays that its model has gained since the file was written."""
    return replace(stage, weights=RecipeOptions.of(stage.recipe).later_arrays() | stage.weights)


def stage_from_format_1(stage: Stage, preparation: Preparation) -> Stage:
    """Its spec gains the table's columns, and its recipe may rearrange its arrays."""
    spec = stage.spec
    if spec.units:
        spec = replace(spec, column_widths=tuple(preparation.column_widths))
    migrate = RecipeOptions.of(stage.recipe).from_format_1
    return Stage(stage.recipe, spec, migrate(stage.weights, spec) if migrate else stage.weights)


def calibration_from_format_1(
    arrays: Weights, columns: list[dict[str, Any]], rows: int
) -> Calibration:
    """It kept each held-out row's margins in place of the temperature that they give.

    `columns` are the stored ones of a model that marginalises. A category that was seen only once
    stands for those that are yet to be seen.
    """
    temperature = fit_temperature(arrays["rivals"], arrays["weights"])
    starts, rates, first = [], [], 0
    for column in columns:
        if shares := column.get("shares"):
            starts.append(first)
            rates.append(sum(share for share in shares if share * rows < 2))
        first += len(shares) if shares else 1
    labels, novelty = arrays["labels"], arrays["novelty"]
    return Calibration(labels, novelty, temperature, np.array(starts, int), np.array(rates))


def class_counts_from_format_1(arrays: Weights, classes: int) -> tuple[int, ...]:
    """A held-out row's weight is how many rows it stands for. A class with none had one row."""
    counts = [arrays["weights"][arrays["labels"] == label].sum() for label in range(classes)]
    return tuple(max(1, round(count)) for count in counts)
