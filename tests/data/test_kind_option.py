"""`--kind` overrules which kind of data a source seems to be."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import aezoo
from aezoo import AezooError, Spec
from aezoo.data import read_dataset
from aezoo.table_options import TableOptions

LABELS = ["dark", "light"] * 10


@pytest.fixture
def pictures():
    rng = np.random.default_rng(0)
    return np.array([rng.integers(0, 99, (6, 5)) + 150 * (y == "light") for y in LABELS], np.uint8)


def listing(pictures, header, row):
    """A table that lists the pictures, with `row(index)` as its further cells."""
    Path("shots").mkdir()
    lines = [f"file,label,{header}"]
    for index, (picture, label) in enumerate(zip(pictures, LABELS, strict=True)):
        Image.fromarray(picture).save(f"shots/{index}.png")
        lines.append(f"shots/{index}.png,{label},{row(index)}")
    Path("list.csv").write_text("\n".join(lines))
    return "list.csv"


def kind_of(source, kind=None):
    return read_dataset(source, TableOptions(kind=kind)).train.kind.name


def first_spec(model):
    return next(iter(model.fitted.chain.stages.values())).spec


def test_an_array_of_pictures_becomes_a_table_of_its_pixels_for_good(pictures):
    aezoo.fit((pictures, LABELS), "logistic", kind="table").save("flat.aezoo")
    model, flat = aezoo.load("flat.aezoo"), pictures.reshape(20, 30)
    assert (first_spec(model).kind, first_spec(model).input_shape) == ("table", (30,))
    expected = aezoo.fit((flat, LABELS), "logistic").predict_proba(flat)
    np.testing.assert_allclose(model.predict_proba(pictures), expected, atol=1e-6)


def test_a_table_that_lists_pictures_can_be_read_as_a_table(pictures, cli):
    table = listing(pictures, "lamp,room", lambda i: f"{'on' if i % 2 else 'off'},{'ab'[i < 9]}")
    assert kind_of(table) == "pictures"
    cli("fit", table, "--kind", "table", "--combination", "logistic", "-o", "lamps.aezoo")
    assert aezoo.load("lamps.aezoo").predict(table)["prediction"].tolist() == LABELS


def test_a_table_with_measurements_can_be_read_as_a_list_of_pictures(pictures):
    table = listing(pictures, "mass,age", lambda i: f"{i * 7 % 5 + 0.5},{i % 3}")
    assert kind_of(table) == "table"
    model = aezoo.fit(table, "logistic", kind="pictures")
    assert first_spec(model).kind == "pictures"
    assert model.predict(table)["prediction"].tolist() == LABELS


def test_what_cannot_be_of_the_named_kind_is_refused(pictures):
    listing(pictures, "lamp", lambda i: "on")
    Path("rows.csv").write_text("a,b,label\n0.5,2.5,x\n3.5,5.5,y\n")
    with pytest.raises(AezooError, match=r'rows\.csv holds no data of the kind "pictures"'):
        kind_of("rows.csv", "pictures")
    with pytest.raises(AezooError, match='shots holds no data of the kind "table"'):
        kind_of("shots", "table")
    with pytest.raises(AezooError, match=r"shape \(20, 30\), and --kind pictures needs"):
        kind_of(pictures.reshape(20, 30), "pictures")


def test_a_data_frame_is_no_pictures():
    import pandas as pd

    with pytest.raises(AezooError, match='DataFrame holds no data of the kind "pictures"'):
        kind_of(pd.DataFrame({"a": [1, 2], "b": [3, 4]}), "pictures")


@pytest.mark.parametrize(
    "command",
    [["fit", "digits", "-o", "m.aezoo"], ["outliers", "digits"], ["run", "logistic"]],
    ids=lambda command: command[0],
)
def test_an_unknown_kind_gets_a_suggestion(command, cli):
    error = cli(*command, "--kind", "tables", status=2).err
    assert 'no kind of data named "tables". Did you mean "table"?' in error


def test_a_spec_that_names_no_kind_is_judged_by_its_axes():
    pictures = Spec((8, 8, 1), (8, 8, 1), 2, True)
    assert (pictures.kind, Spec((6,), (6,)).kind) == ("pictures", "table")
    assert pictures.of_codes((4, 4, 3)).kind == pictures.of_decoder((5,)).kind == "codes"
