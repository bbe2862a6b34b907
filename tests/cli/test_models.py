import csv
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import aezoo

LABELS = ["=cmd()", "-1", "007", "NA", "<b>$x^$</b>", "Ünï, code"]
SVD = ("--combination", "residual-svd")


@pytest.fixture
def odd_labels(cli):
    rng = np.random.default_rng(0)
    y = np.arange(180) % 6
    table = pd.DataFrame(rng.normal(size=(180, 6)) + 20 * np.eye(6)[y], columns=[*"abcde", "@f$_$"])
    table.assign(Label=np.array(LABELS)[y]).to_csv("t.csv", index=False)
    return cli("fit", "t.csv", "-o", "m.aezoo", *SVD)


def test_labels_come_back_as_written_and_formulas_stay_text(odd_labels, predict):
    table = predict("t.csv")
    assert table["prediction"][:6].tolist() == ["'=cmd()", *LABELS[1:]]
    assert table["sample"].tolist() == [str(row) for row in range(1, 181)]
    assert list(table) == [
        "sample",
        "prediction",
        "rejected",
        *(f"score:{c}" for c in sorted(LABELS)),
    ]
    assert set(table["rejected"]) == {"false"}
    assert "held-out accuracy 1.0000" in odd_labels.err


def test_explanations_keep_users_text_as_text(odd_labels, cli):
    for name in ("e.html", "e.csv", "e.svg"):
        cli("explain", "m.aezoo", "t.csv", "--sample", 5, "--sample", 1, "-o", name)
    assert "<b>" not in Path("e.html").read_text()
    assert "&lt;b&gt;$x^$" in Path("e.html").read_text()
    rows = list(csv.DictReader(Path("e.csv").read_text().splitlines()))
    assert (len(rows), rows[0]["class"], rows[5]["column"]) == (72, "'=cmd()", "'@f$_$")
    assert 'no sample "999"' in cli("explain", "m.aezoo", "t.csv", "--sample", 999, status=2).err


@pytest.mark.parametrize(
    "arguments",
    [
        ("fit", "t.csv", "-o", "t.csv"),
        ("fit", "digits", "-o", "t.csv"),
        ("predict", "m.aezoo", "t.csv", "-o", "t.csv"),
        ("predict", "m.aezoo", "t.csv", "-o", "./m.aezoo"),
        ("reconstruct", "m.aezoo", "t.csv", "-o", "t.csv"),
        ("drop-class", "m.aezoo", "NA", "-o", "t.csv"),
        ("predict", "m.aezoo", "t.csv", "-o", "t.csv/below.csv"),
        ("predict", "m.aezoo", "t.csv", "-o", "out.xlsx"),
        ("predict", "t.csv", "m.aezoo"),
        ("embed", "m.aezoo", "t.csv", "-o", "out.csv"),
        ("sample", "m.aezoo", "-o", "out.csv", "--class", "unknown"),
    ],
)
def test_a_mistaken_command_is_one_line_and_harms_no_file(odd_labels, cli, arguments):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cli(*arguments, status=2).err.count("\n") == 1
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_fault_late_in_a_long_file_leaves_the_earlier_output_whole(odd_labels, cli):
    lines = Path("t.csv").read_text().splitlines()
    Path("long.csv").write_text("\n".join([lines[0], *lines[1:] * 30, "oops,1,1,1,1,1,NA"]))
    Path("out.csv").write_text("earlier")
    assert "oops" in cli("predict", "m.aezoo", "long.csv", "-o", "out.csv", status=2).err
    assert Path("out.csv").read_text() == "earlier"


def test_a_table_without_a_label_column_lists_its_columns(cli):
    Path("t.csv").write_text("mass,kind\n1,a\n2,b\n")
    assert '"mass", "kind"' in cli("fit", "t.csv", "-o", "m.aezoo", status=2).err


def test_embed_writes_positions_or_a_picture(cli, cases):
    data = cases / "column_order/train.csv"
    assert (
        "held-out trustworthiness"
        in cli("fit", data, "-o", "m.aezoo", "--combination", "pca-2d").err
    )
    cli("embed", "m.aezoo", data, "-o", "e.csv")
    cli("embed", "m.aezoo", data, "-o", "e.png")
    positions = pd.read_csv("e.csv")[["x", "y"]]
    np.testing.assert_allclose(positions, aezoo.load("m.aezoo").embed(data), rtol=1e-6)
    assert len(Image.open("e.png").getcolors(10**6)) > 3


def test_a_picture_model_grows_by_a_folder_and_explains_by_pixel(cli, predict, cases):
    shutil.copytree(cases / "png_16bit/train/across", "first/across")
    cli("fit", "first", "--combination", "residual-gradients", "-o", "m.aezoo")
    cli("add-class", "m.aezoo", cases / "png_16bit/train/down", "--name", "down", "-o", "m.aezoo")
    asked = cases / "png_16bit/predict"
    assert predict(asked)["prediction"].tolist() == ["down", "down"]
    cli("explain", "m.aezoo", asked, "--sample", "down_8.png", "-o", "why.png")
    explained = aezoo.load("m.aezoo").explain(asked, ["down_8.png"])
    own, other = ((explained.reconstructions[0] - explained.samples) ** 2).sum(axis=(1, 2, 3))
    assert own < other
    cli("reconstruct", "m.aezoo", asked, "-o", "drawn")
    assert sorted(path.name for path in Path("drawn").iterdir()) == ["down_16.png", "down_8.png"]


def test_info_says_when_a_model_keeps_its_training_rows(cli, cases):
    for combination, keeps in [("residual-local", True), ("residual-mixture", False)]:
        cli("fit", cases / "column_order/train.csv", "-o", "m.aezoo", "--combination", combination)
        assert ("keeps its training rows" in cli("info", "m.aezoo").out) == keeps


@pytest.mark.optimised
def test_sample_draws_new_rows_in_the_tables_units(cli, cases):
    data = cases / "save_load/train.csv"
    cli("fit", data, "-o", "m.aezoo", "--combination", "vae", "--set", "vae.sizes=[32, 4]")
    cli("sample", "m.aezoo", "-o", "new.csv", "-n", 300)
    new, old = pd.read_csv("new.csv"), pd.read_csv(data)
    assert new["a"].nunique() > 250
    assert abs(new["a"].mean() - old["a"].mean()) < old["a"].std() / 2


@pytest.mark.optimised
@pytest.mark.parametrize(
    ("train", "test", "options"),
    [("train.csv", "test.csv", ()), ("penguins-raw.csv",) * 2 + (("--label-column", "Species"),)],
)
def test_penguins_need_no_other_flag(cli, real_data, train, test, options):
    cli("fit", real_data / "penguins" / train, "-o", "m.aezoo", *options)
    said = cli("predict", "m.aezoo", real_data / "penguins" / test).err
    assert float(said.split("accuracy ")[1].split()[0]) > 0.95


def test_every_command_that_reads_a_table_takes_its_encoding(cli, predict, blobs):
    table = pd.DataFrame(blobs[0], columns=[*"abcde", "größe"])
    table["label"] = np.array(["chêne", "érable", "frêne"])[blobs[1]]
    table.to_csv("t.csv", index=False, encoding="cp850")
    given = ("t.csv", "--encoding", "cp850")
    cli("fit", *given, "-o", "m.aezoo", *SVD)
    aezoo.fit(table, "pca").save("pca.aezoo")
    assert predict(*given)["prediction"][:3].tolist() == ["chêne", "érable", "frêne"]
    assert "sample 1: chêne" in cli("explain", "m.aezoo", *given).out
    cli("embed", "pca.aezoo", *given)
    cli("reconstruct", "m.aezoo", *given, "-o", "redrawn.csv")
    cli("add-class", "m.aezoo", *given, "--name", "new", "-o", "more.aezoo")
    model = aezoo.load("m.aezoo")
    for method in (model.class_scores, model.predict_proba, model.reconstruct):
        np.testing.assert_allclose(method("t.csv", encoding="cp850"), method(table), atol=1e-4)
    assert model.predict("t.csv", encoding="cp850").equals(model.predict(table))
