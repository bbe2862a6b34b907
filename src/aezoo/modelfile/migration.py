"""Bringing what a format-1 model file holds up to date."""

from dataclasses import replace

import numpy as np

from aezoo.data import Preparation
from aezoo.kinds.tables.preparation import TablePreparation
from aezoo.pipeline import Stage
from aezoo.pipeline.calibration import Calibration, fit_temperature
from aezoo.recipes import RecipeOptions
from aezoo.training.weights import Weights


def stage_from_format_1(stage: Stage, preparation: Preparation) -> Stage:
    """Its spec gains the table's columns, and its recipe may rearrange its arrays."""
    spec = stage.spec
    if spec.units:
        spec = replace(spec, column_widths=tuple(preparation.column_widths))
    migrate = RecipeOptions.of(stage.recipe).from_format_1
    return Stage(stage.recipe, spec, migrate(stage.weights, spec) if migrate else stage.weights)


def calibration_from_format_1(
    arrays: Weights, preparation: Preparation, rows: int, marginalises: bool
) -> Calibration:
    """It kept each held-out row's margins in place of the temperature that they give."""
    temperature = fit_temperature(arrays["rivals"], arrays["weights"])
    starts, rates = [], []
    if marginalises and isinstance(preparation, TablePreparation):
        first = 0
        for column in preparation.columns:
            if column.kind == "category":
                starts.append(first)
                rates.append(sum(share for share in column.shares if share * rows < 2))
            first += len(column.features)
    labels, novelty = arrays["labels"], arrays["novelty"]
    return Calibration(labels, novelty, temperature, np.array(starts, int), np.array(rates))


def class_counts_from_format_1(arrays: Weights, classes: int) -> tuple[int, ...]:
    """A held-out row's weight is how many rows it stands for. A class with none had one row."""
    counts = [arrays["weights"][arrays["labels"] == label].sum() for label in range(classes)]
    return tuple(max(1, round(count)) for count in counts)
