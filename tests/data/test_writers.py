import numpy as np
import openpyxl
import pandas as pd
import pytest
from PIL import Image

from aezoo.data.kinds import built_in_kinds
from aezoo.errors import AezooError

FRAME = pd.DataFrame({"=size": [-1, 39.1, 2], "note": ["=1+1", "a,b", "-1"]})
PICTURES = np.random.default_rng(0).integers(0, 256, (3, 4, 5, 3), dtype=np.uint8)


def write_samples(path, preparation, runs):
    built_in_kinds()[preparation.kind].write(path, preparation, runs, ())


def chunks(x, names="123"):
    return [(names[:2], x[:2]), (names[2:], x[2:])]


def test_csv_has_the_original_units_and_no_formulas(tmp_path, prepare):
    _, preparation, x = prepare(FRAME)
    write_samples(tmp_path / "out.csv", preparation, chunks(x))
    assert (tmp_path / "out.csv").read_text() == "'=size,note\n-1.0,'=1+1\n39.1,\"a,b\"\n2.0,-1\n"


def test_parquet_and_xlsx_keep_text_as_text(tmp_path, prepare):
    _, preparation, x = prepare(FRAME)
    for name, read in [("out.parquet", pd.read_parquet), ("out.XLSX", pd.read_excel)]:
        write_samples(tmp_path / name, preparation, chunks(x))
        assert read(tmp_path / name).to_dict("list") == FRAME.to_dict("list")
    sheet = openpyxl.load_workbook(tmp_path / "out.XLSX").active
    assert (sheet["A1"].data_type, sheet["B2"].data_type) == ("s", "s")


@pytest.mark.parametrize("values", [PICTURES, PICTURES[..., 0] / 127.5 - 1, np.eye(3) * 1e20])
def test_npz_has_the_original_range_and_shape(values, tmp_path, prepare):
    _, preparation, x = prepare(values)
    write_samples(tmp_path / "out.npz", preparation, chunks(x))
    with np.load(tmp_path / "out.npz") as written:
        np.testing.assert_allclose(written["x"], values, atol=1e-6 * values.max())


def test_a_picture_folder_overwrites_nothing(tmp_path, prepare, write):
    _, preparation, x = prepare(PICTURES)
    mine = write("mine", "out/a.png")
    write_samples(mine.parent, preparation, chunks(x, ["cat/a.jpg", "dog/a.png", "../../b.png"]))
    assert mine.read_text() == "mine"
    written = ["a-2.png", "a-3.png", "b.png"]
    assert {path.name for path in mine.parent.iterdir()} == {"a.png", *written}
    np.testing.assert_array_equal([Image.open(mine.parent / name) for name in written], PICTURES)


def test_one_png_is_the_picture_or_a_capped_sheet(tmp_path, prepare, caplog):
    _, preparation, x = prepare(PICTURES)
    write_samples(tmp_path / "one.png", preparation, [("1", x[:1])])
    np.testing.assert_array_equal(Image.open(tmp_path / "one.png"), PICTURES[0])
    write_samples(tmp_path / "many.png", preparation, chunks(x) * 50)
    sheet = np.asarray(Image.open(tmp_path / "many.png"))
    assert sheet.shape == (49, 59, 3)
    np.testing.assert_array_equal(sheet[:4, 6:11], PICTURES[1])
    assert "first 100" in caplog.text


@pytest.mark.parametrize(
    ("source", "name"), [(FRAME, "o.png"), (FRAME, "o"), (FRAME, "o.npz"), (PICTURES, "o.csv")]
)
def test_an_unsuitable_suffix_is_refused_before_any_work(source, name, tmp_path, prepare):
    with pytest.raises(AezooError, match="cannot write"):
        write_samples(tmp_path / name, prepare(source)[1], map(pytest.fail, ["work began"]))


@pytest.mark.parametrize("name", ["o.csv", "o.parquet", "o.xlsx", "o.npz", "o.png", "new", "."])
def test_a_failure_halfway_leaves_things_as_they_were(name, tmp_path, prepare, write):
    _, preparation, x = prepare(FRAME if name in ("o.csv", "o.parquet", "o.xlsx") else PICTURES)
    earlier = write("earlier", name if name.startswith("o.") else "other.txt")

    def failing():
        yield "123", x
        raise AezooError("a bad row")

    with pytest.raises(AezooError, match="a bad row"):
        write_samples(tmp_path / name, preparation, failing())
    assert list(tmp_path.iterdir()) == [earlier]
    assert earlier.read_text() == "earlier"
