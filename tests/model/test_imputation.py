"""`impute` fills the empty cells, and changes nothing else."""

import datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import aezoo

# With twenty sure signs of its class, a row's expected values are its class's means.
SIGNS = [f"s{i}" for i in range(20)]
TREES = pd.DataFrame(
    {
        "height": [1.25, 1.75, -3.5, -1.0] * 5,
        "rings": [10, 11, 30, 32] * 4 + [10, 10, 30, 32],
        "damp": ["10%", "20%", "50%", "60%"] * 5,
        "girth": ["1.5 mm", "2 mm", "7 mm", "8 mm"] * 5,
        "soil": ["=clay, wet", "=clay, wet", "sand", "sand"] * 5,
        "label": ["oak", "oak", "pine", "pine"] * 5,
    }
    | dict.fromkeys(SIGNS, (1, 1, 0, 0) * 5)
)
OAK, PINE = dict.fromkeys(SIGNS, 1), dict.fromkeys(SIGNS, 0)


@pytest.fixture
def model(naive_bayes):
    return naive_bayes(TREES)


def test_a_text_file_changes_only_in_its_empty_cells(model, cli):
    signs, oak, pine = ";".join(SIGNS), ";1" * 20, ";0" * 20
    text = (
        f"\ufeffSurvey of 2024\r\n\r\nid;label;soil;damp;girth;RINGS;height;note;{signs}\r\n"
        f'007;oak;{{}};{{}};1,50mm; {{}};1,250;"two\r\nlines; ""so"""{oak}\r\n\r\n'
        f"008;;peat;55 %;{{}};31;{{}};{pine}\r\n"
        f'009;pine;{{}};"55 %";7mm;31;-2,0;=1+1{pine}'
    )
    Path("in.csv").write_bytes(text.format("", "NA", "?", "", "-", '""').encode())
    said = cli("impute", "m.aezoo", "in.csv", "-o", "out.csv").err
    fills = "'=clay, wet", "15 %", "10", "7,5mm", "-2,25", '"sand"'
    assert Path("out.csv").read_bytes().decode() == text.format(*fills)
    assert "filled 6 empty cells" in said
    assert '"note" (1), "label" (1)' in said


def test_long_files_in_other_encodings_are_filled_throughout(model, cli):
    rows = pd.concat([TREES] * 250, ignore_index=True).assign(place="forêt")
    rows.assign(soil=rows["soil"].where(rows.index % 4 != 2)).to_csv("in.csv", encoding="cp1252")
    cli("impute", "m.aezoo", "in.csv", "-o", "out.csv", "--encoding", "cp1252")
    assert Path("out.csv").read_bytes() == rows.to_csv().encode("cp1252")


def typed(height, rings, soil):
    return pd.DataFrame(
        {
            "height": pd.array(height, "float32"),
            "rings": pd.array(rings, "Int16"),
            "soil": pd.Categorical(soil, ["unused", "sand", "=clay, wet"]),
            "damp": "10%",
            "girth": "2 mm",
            "seen": pd.to_datetime(["2024-01-31", None]),
            **{sign: [1, 0] for sign in SIGNS},
        },
        index=pd.Index(["b", "b"], name="plot"),
    )


def test_a_dataframe_and_a_parquet_file_keep_their_index_and_types(model, cli):
    given = typed([None, 0.1], [7, None], [None, "sand"])
    wanted = typed([1.5, 0.1], [7, 31], ["=clay, wet", "sand"])
    pd.testing.assert_frame_equal(model.impute(given), wanted)
    assert given["height"].isna().any()
    given.to_parquet("in.parquet")
    wanted.to_parquet("wanted.parquet")
    cli("impute", "m.aezoo", "in.parquet", "-o", "out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), pd.read_parquet("wanted.parquet"))


def test_columns_that_are_wholly_empty_are_filled_too(model):
    given = pd.DataFrame([PINE | {"height": None, "rings": np.nan, "soil": np.nan}])
    filled = model.impute(given.assign(damp="", girth=""))
    assert filled.iloc[0, 20:].tolist() == [-2.25, 31, "sand", "55%", "7.5 mm"]


def test_dates_times_booleans_and_decimals_are_filled_in_their_own_types(naive_bayes):
    day, minute = datetime.date(2024, 1, 1), pd.Timedelta(minutes=1)
    columns = {
        "day": [day, day.replace(day=3), day.replace(year=2020), day.replace(year=2020)],
        "lap": ["1:00", "1:10", "9:00", "9:00"],
        "wait": [minute, 3 * minute, 9 * minute, 9 * minute],
        "old": [True, True, False, False],
        "cost": [Decimal("1.10"), Decimal("1.30"), Decimal("9.00"), Decimal("9.00")],
    }
    rows = TREES[[*SIGNS, "label"]].assign(**{name: 5 * cells for name, cells in columns.items()})
    model = naive_bayes(rows, keep_column=["day", "lap"])
    given = rows.assign(**{name: rows[name].where(rows.index > 0) for name in columns})
    wanted = [day.replace(day=2), "1:05", 2 * minute, True, Decimal("1.20")]
    assert model.impute(given).iloc[0, 21:].tolist() == wanted


def test_a_workbook_keeps_its_sheets_and_its_text(model, cli):
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.append(["Survey"])
    sheet.append(["id", "height", "rings", "damp", "girth", "soil", *SIGNS])
    sheet.append(["007", None, 10, None, None, None, *OAK.values()])
    sheet.append(["008", 0.1, 31, "55%", "7 mm", "sand", *PINE.values()])
    book.create_sheet("notes").append(["kept"])
    book.save("in.xlsx")
    cli("impute", "m.aezoo", "in.xlsx", "-o", "out.xlsx")
    book = openpyxl.load_workbook("out.xlsx")
    cells = book.active[3][:6]
    assert [cell.value for cell in cells] == ["007", 1.5, 10, 0.15, "1.75 mm", "=clay, wet"]
    assert ("%" in cells[3].number_format, cells[5].data_type) == (True, "s")
    assert (book.active["A1"].value, book["notes"]["A1"].value) == ("Survey", "kept")


@pytest.mark.parametrize("name", ["out.xlsx", "out.parquet", "out.tsv", None])
def test_another_format_gets_the_same_cells(name, model, cli):
    TREES[2:4].assign(height=[None, 0.1], id=["007", "008"]).to_csv("in.csv", index=False)
    if name:
        cli("impute", "m.aezoo", "in.csv", "-o", name)
    read = {
        "out.xlsx": lambda: pd.read_excel(name, dtype=object),
        "out.parquet": lambda: pd.read_parquet(name),
        "out.tsv": lambda: pd.read_table(name, dtype={"id": str}),
        None: lambda: model.impute("in.csv"),
    }[name]()
    assert read[["height", "damp", "label", "id"]].to_numpy().tolist() == [
        [-2.25, "50%", "pine", "007"],
        [0.1, "60%", "pine", "008"],
    ]


def test_arrays_keep_their_type_and_an_npz_its_other_arrays(naive_bayes, cli):
    x, y = TREES[["height", "rings", *SIGNS]].to_numpy(np.float32), np.arange(20) % 4 // 2
    model, given, wanted = naive_bayes((x, y)), x.copy(), x.copy()
    given[2, :2], wanted[2, :2] = np.nan, (-2.25, 31)
    np.testing.assert_array_equal(model.impute(given), wanted, strict=True)
    np.savez("in.npz", x=given, y=y, notes=["kept"])
    cli("impute", "m.aezoo", "in.npz", "-o", "out.npz")
    with np.load("out.npz") as written:
        np.testing.assert_array_equal(written["x"], wanted, strict=True)
        assert (written["y"].tolist(), written["notes"].tolist()) == (y.tolist(), ["kept"])


def test_the_input_is_never_replaced_and_a_bad_cell_leaves_no_output(model, cli):
    TREES.to_csv("in.csv", index=False)
    assert "overwrite the input" in cli("impute", "m.aezoo", "in.csv", "-o", "in.csv", status=2).err
    assert "ends in .csv" in cli("impute", "m.aezoo", "in.csv", "-o", "out.png", status=2).err
    pd.concat([TREES] * 250 + [TREES.assign(height="tall")]).to_csv("in.csv", index=False)
    assert "row 5001" in cli("impute", "m.aezoo", "in.csv", "-o", "out.csv", status=2).err
    assert not Path("out.csv").exists()


def test_a_decoder_fills_from_its_reconstruction_and_other_models_say_so(blobs):
    x = np.random.default_rng(0).normal(size=(200, 1)) * np.ones(12) + np.eye(200, 12)
    filled = aezoo.fit(x, "pca", settings={"pca.components": 1}).impute(
        np.array([[np.nan] + [1.0] * 11])
    )
    assert filled[0, 0] == pytest.approx(1, abs=0.15) and (filled[0, 1:] == 1).all()
    with pytest.raises(aezoo.AezooError, match="one with a decoder"):
        aezoo.fit(blobs, "logistic").impute(blobs[0])
