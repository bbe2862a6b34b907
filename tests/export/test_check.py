"""The export's own check finds a fault in a single row, and excuses only a tie."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import aezoo
from aezoo.export.writing import Check, excess
from aezoo.kinds.tables.columns import CategoryColumn, NumberColumn
from aezoo.kinds.tables.exporting import TableInterface
from aezoo.kinds.tables.preparation import TablePreparation
from aezoo.pipeline.answers import prepared, rejection_of, rejections

TOWNS = ["İstanbul", "İzmir", "Straße", "Bonn"]


@pytest.fixture(scope="module")
def rows():
    rng, town = np.random.default_rng(0), np.arange(120) % len(TOWNS)
    return pd.DataFrame({
        "town": np.array(TOWNS)[town],
        "shift": rng.choice(["day", "night"], len(town)),
        "load": rng.normal(town % 2),
        "errors": rng.poisson(0.05, len(town)),
    })  # fmt: skip


@pytest.fixture(scope="module")
def model(rows, tmp_path_factory):
    rows.to_csv(path := tmp_path_factory.mktemp("towns") / "towns.csv", index=False)
    return aezoo.fit(path, "anomaly")


@pytest.fixture(scope="module")
def file(model, exported):
    return exported(model, false_reject_rate=0.1)


def test_the_file_knows_istanbul_and_rejects_blank_rows_and_huge_values(model, file, rows):
    new = rows.astype({"errors": float})
    new.loc[3], new.loc[4, "errors"] = ["", "", np.nan, np.nan], 1e6
    rejected = file.check(new, model.predict(new, false_reject_rate=0.1))["rejected"]
    assert rejected[[3, 4]].all() and rejected[new["town"] == "İstanbul"].mean() < 0.5


def test_a_model_that_fills_its_gaps_in_also_rejects_a_blank_row_in_the_file(exported, blobs):
    model, x = aezoo.fit(blobs, "residual-svd"), blobs[0][:9].copy()
    x[0], x[1, 1:] = np.nan, np.nan
    predicted = model.predict(x, false_reject_rate=0.1)
    file = exported(model, false_reject_rate=0.1)
    assert file.check(pd.DataFrame(x).add_prefix("x"), predicted)["rejected"][0]


def test_the_made_up_rows_hold_every_category_and_a_gap_in_every_column():
    towns = [f"Town {i}" for i in range(300)]
    columns = [CategoryColumn(name="town", categories=towns, shares=[0] * len(towns))]
    columns += [NumberColumn(name=f"n{i}", mean=0, scale=1) for i in range(70)]
    made_up = TableInterface(TablePreparation(columns=columns)).made_up(np.random.default_rng(0))
    gaps = (made_up == "").sum(axis=1)
    assert {*towns, *map(str.upper, towns), "N/A", "NULL"} <= set(made_up["town"][gaps == 0])
    assert (made_up[gaps <= 2] == "").any().all() and gaps.max() == len(columns)


def fault_in(file, check, before=lambda feeds: None, after=lambda answers, feeds: None):
    """What the check says of the file, once its inputs or its outputs have been meddled with."""

    def run(names, feeds):
        before(feeds := {name: cells.copy() for name, cells in feeds.items()})
        after(answers := dict(zip(names, file.session.run(names, feeds), strict=True)), feeds)
        return list(answers.values())

    return check.disagreement(SimpleNamespace(get_outputs=file.session.get_outputs, run=run))


@pytest.fixture(scope="module")
def check(model):
    fitted = model.fitted
    return Check(
        fitted,
        rejection_of(fitted, 0.1),
        TableInterface(fitted.preparation),
        aezoo.Model(fitted).read,
    )


@pytest.mark.parametrize(
    ("column", "misread", "taken_as"),
    [
        ("town", "İstanbul", "unheard of"),
        ("town", "STRASSE", "unheard of"),
        ("shift", "N/A", "unheard of"),
        ("shift", "", "day"),
        ("shift", "day (new)", ""),
    ],
)
def test_one_misread_text_is_found(file, check, column, misread, taken_as):
    def misreading(feeds):
        feeds[column][feeds[column] == misread] = taken_as

    assert "differs on" in fault_in(file, check, misreading)


@pytest.mark.parametrize("column", ["load", "errors"])
@pytest.mark.parametrize("spoiled", [np.nan_to_num, lambda cells: cells.clip(-100, 100)])
def test_a_misread_gap_or_huge_value_is_found(file, check, column, spoiled):
    assert fault_in(file, check, lambda feeds: feeds.update({column: spoiled(feeds[column])}))


def test_a_blank_row_that_is_let_through_is_found(file, check):
    def lenient(answers, feeds):
        blank = (feeds["town"] == "") & (feeds["shift"] == "") & np.isnan(feeds["load"])
        answers["rejected"][(blank & np.isnan(feeds["errors"]))[:, 0]] = False

    assert '"rejected" differs' in fault_in(file, check, after=lenient)


@pytest.mark.parametrize(("margin", "excused"), [(0, True), (0.01, False)])
def test_only_a_row_on_the_threshold_may_be_rejected_differently(file, check, margin, excused):
    made_up = check.interface.made_up(np.random.default_rng(0))
    [chunk] = prepared(check.fitted, check.read(made_up), name_gaps=False)
    scores = check.fitted.chain.anomaly_scores(chunk.x)
    threshold = scores[:1] + margin
    moved = replace(check, rejection=replace(check.rejection, thresholds=threshold))
    expected = rejections(moved.rejection, scores, chunk.gaps)

    def tipped(answers, feeds):
        answers["rejected"] = expected ^ (np.arange(len(scores)) == 0)

    assert (fault_in(file, moved, after=tipped) is None) == excused


@pytest.mark.parametrize(
    ("by", "refused"), [(0.0009, False), (0.0012, True), (1, True), (np.nan, True)]
)
def test_no_row_may_be_off_by_a_thousandth_of_the_range_however_large_another_is(by, refused):
    expected = np.append(np.linspace(0, 1, 100), 1e9)
    found = expected + np.where(np.arange(101) == 40, by, 0)
    assert np.flatnonzero(excess(found, expected, expected > 1)).tolist() == [40] * refused
