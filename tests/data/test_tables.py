"""Tables as people save them give the clean result, or a message that names the cause."""

import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aezoo.data import limits, read_dataset, stream
from aezoo.errors import AezooError
from aezoo.kinds.tables.cells import readings
from aezoo.table_options import TableOptions

CLEAN = "size,site,mass,label\n1.5,north,3750,ash\n2.25,south,950,oak\n-4,north,12000,ash\n"
SIZE, MASS = np.array([1.5, 2.25, -4]), np.array([3750, 950, 12000])
EXPECTED = np.column_stack(
    [(SIZE - SIZE.mean()) / SIZE.std(), [1, 0, 1], [0, 1, 0], (MASS - MASS.mean()) / MASS.std()]
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")

FORMS = {
    "clean": CLEAN,
    "decimal commas": EUROPEAN,
    "semicolons with points": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "tabs with decimal commas": EUROPEAN.replace(";", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": "Trees, spring survey\n\n" + CLEAN,
    "padded title": "Trees,,,\nMade on,2024-01-02,,\n,,,\n" + CLEAN,
    "title over semicolons": "Trees, spring survey\n" + EUROPEAN,
    "title with many commas": "Trees, ash, oak, spring, north\n" + CLEAN,
    "title as wide as the table": "Trees, ash, oak, spring\n\n" + CLEAN,
    "totals and a remark below": CLEAN + "Total,,16700,\n\nSource: the spring survey\n",
    "comment": "# one, two, three, four, five\n" + CLEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "spaces": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("ash\n", "ash,\n"),
    "empty first column": "," + CLEAN.replace("\n", "\n,"),
    "quotes": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "thousands commas": CLEAN.replace("3750", '"3,750"').replace("12000", '"12,000"'),
    "thousands points": EUROPEAN.replace("3750", "3.750").replace("12000", "12.000"),
    "thousands spaces": EUROPEAN.replace("3750", "3\u00a0750").replace("12000", "12 000"),
    "currency and minus": CLEAN.replace("3750", "$3750").replace("-4", "\u22124"),
    "trailing minus": CLEAN.replace("-4", "4-"),
    "brackets": CLEAN.replace("-4", "(4)"),
    "letter case": CLEAN.replace("label", "LABEL"),
    "R's row names": '"size","site","mass","label"\n"1",1.5,"north",3750,"ash"\n'
    '"2",2.25,"south",950,"oak"\n"5",-4,"north",12000,"ash"\n',
    "R's write.table": '"size" "site" "mass" "label"\n"a 1" 1.5 "north" 3750 "ash"\n'
    '"b" 2.25 "south" 950 "oak"\n"c" -4 "north" 12000 "ash"\n',
    "R's write.csv2": '"";"size";"site";"mass";"label"\n"1";1,5;"north";3750;"ash"\n'
    '"2";2,25;"south";950;"oak"\n"3";-4;"north";12000;"ash"\n',
    "title one cell short": "Trees, ash, oak\n" + CLEAN,
    "pandas index": ",size,site,mass,label\n0,1.5,north,3750,ash\n1,2.25,south,950,oak\n"
    "2,-4,north,12000,ash\n",
}


def assert_clean(train, _, x):
    np.testing.assert_allclose(x, EXPECTED, atol=1e-6)
    assert train.labels.tolist() == ["ash", "oak", "ash"]
    assert train.names == ["1", "2", "3"]


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_form_reads_as_the_clean_table_whole_or_streamed(form, write, prepare):
    path = write(FORMS[form], "table.CSV")
    assert_clean(*prepare(path))
    _, preparation, _ = prepare(write(CLEAN))
    chunks = [preparation.transform(chunk) for chunk in stream(path, preparation, rows=1)]
    np.testing.assert_allclose(np.concatenate(chunks), EXPECTED, atol=1e-6)


def test_parquet_xlsx_and_dataframes_read_as_the_csv_does(write, prepare, tmp_path):
    frame = pd.read_csv(write(CLEAN))
    frame.astype({"site": "category"}).set_axis([9, 4, 6]).to_parquet(tmp_path / "t.parquet")
    frame.to_excel(tmp_path / "t.xlsx", startrow=2, startcol=1)
    pair = (frame.drop(columns="label"), frame["label"])
    for source in (tmp_path / "t.parquet", tmp_path / "t.xlsx", frame, pair):
        assert_clean(*prepare(source))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,label\n", "no rows"),
        ("label\nx\n", "no columns besides"),
        ("a,a,label\n1,2,x\n", 'more than one column named "a"'),
        ("a,Label,LABEL\n1,x,y\n", "Choose one"),
        ("a,b,label\n1,2,x\n1,2,3,x\n4,5,y\n", "line 3: 4 cells"),
        ("a,b,label\n1,2,x\n\n1,x\n4,5,y\n", "line 4: 2 cells"),
        ('a,label\n1,x\n2,"y\n3,z\n', "line 3.*quotation mark"),
        ("a,b\n1.5,2,x\n2.5,3,y\n", "has 2|no header"),
        ("5.1,3.5,oak\n4.9,3.0,oak\n", "no header"),
        ("5.1,3.5,0\n4.9,3.0,1\n", "no header"),
        ("a,label\n1,é\n".encode("cp1252"), "not UTF-8.*--encoding"),
        ("a,label\n1,x\n".encode("utf-16"), "not UTF-8"),
        ('a,label\n"1,234",x\n7,y\n', 'row 1, column "a": "1,234" could be 1.234 or 1234'),
        ("a;label\n7;x\n1.234;y\n", 'row 2, column "a": "1.234" could be'),
        ("a,label\n1.5,x\ntall,y\n2.5,x\n", 'row 2, column "a": "tall" is not a number'),
        ("a,label\n1,x\n2,y\n3O,x\n", 'row 3, column "a": "3O" is not a number'),
        ("a,label\n1,x\n1e999,y\n", 'row 2, column "a".*not finite'),
        ("a,kind\n1,x\n", '--label-column.*"a", "kind"'),
    ],
)
def test_a_faulty_table_is_refused_with_the_cause(content, message, write, prepare):
    with pytest.raises(AezooError, match=message):
        prepare(write(content), need_labels=True)


@pytest.mark.parametrize("suffix", ["parquet", "xlsx", "npz", "npy", "png"])
def test_a_damaged_file_is_named(suffix, write):
    with pytest.raises(AezooError, match=f"cannot read .*bad.{suffix}"):
        read_dataset(write("nothing of the kind", f"bad.{suffix}"))


def test_a_class_called_total_is_not_a_footer(write):
    train = read_dataset(write("label,a\ntotal,1\npartial,2\ntotal,3\n")).train
    assert train.labels.tolist() == ["total", "partial", "total"]


def test_binned_columns_are_categories(prepare):
    _, preparation, _ = prepare(pd.DataFrame({"a": pd.cut([1, 9, 2], [0, 5, 10])}))
    assert preparation.feature_names == ["a=(0, 5]", "a=(5, 10]"]


def test_numbered_columns_are_a_header(write):
    assert len(read_dataset(write("0,1,2\n5.5,3,1\n4,4,0\n")).train) == 2


def test_labels_come_back_as_written_and_empty_ones_are_noted(write):
    labels = ["NA", "None", "007", "1.0", "1", "nan", "=A1", "Oak", "oak"]
    dataset = read_dataset(write("a,label\n" + "".join(f"1,{name}\n" for name in ["", *labels])))
    assert dataset.train.labels.tolist() == labels
    assert dataset.train.names[0] == "2"
    assert "1 sample without a label" in dataset.notes[0]
    assert '"Oak", "oak"' in dataset.notes[1]


def test_an_unknown_label_column_gets_a_suggestion(write):
    with pytest.raises(AezooError, match='Did you mean "site"'):
        read_dataset(write(CLEAN), TableOptions("sight"))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers(-(10**12), 10**12), st.sampled_from([",.", ".,", " ,", "'."]))
def test_a_grouped_number_has_one_reading(cents, marks):
    text = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert readings(text) == {marks[1]: cents / 100}


@pytest.mark.parametrize("text", ["1,2,3", "1.2.3", "12 34", "--1", "1_000", "e5", ".", "1,23.4"])
def test_other_runs_of_digits_are_not_numbers(text):
    assert readings(text) == {}


@pytest.mark.parametrize("separator", [" ", "\t"])
def test_rs_unquoted_tables_are_read(separator, write, prepare):
    header, *rows = CLEAN.replace(",", separator).splitlines()
    named = [f"{name}{separator}{row}" for name, row in zip("abc", rows, strict=True)]
    assert_clean(*prepare(write("\n".join([header, *named]), "table.txt")))


def test_rs_row_names_are_found_in_a_table_without_numbers(write):
    train = read_dataset(write("site,label\nfirst,north,ash\nsecond,south,oak\n")).train
    assert train.labels.tolist() == ["ash", "oak"]


@pytest.mark.parametrize(("name", "separator"), [("t.csv.gz", ","), ("T.TSV.GZ", "\t")])
def test_a_gzipped_table_reads_as_the_plain_one(name, separator, write, prepare):
    assert_clean(*prepare(write(gzip.compress(CLEAN.replace(",", separator).encode()), name)))


def test_a_gzipped_table_is_limited_by_its_unpacked_size(write, monkeypatch):
    monkeypatch.setattr(limits, "TABLE_BYTES", 1000)
    with pytest.raises(AezooError, match="of text, the limit"):
        read_dataset(write(gzip.compress(CLEAN.encode() + b"\n" * 2000), "t.csv.gz"))


def test_a_gzipped_table_that_is_cut_short_is_refused(write):
    with pytest.raises(AezooError, match=r"cannot read .*t\.csv\.gz"):
        read_dataset(write(gzip.compress(CLEAN.encode())[:-6], "t.csv.gz"))


@pytest.mark.parametrize(
    ("encoding", "start"),
    [("cp1252", ""), ("utf-16", ""), ("utf-16-be", "\ufeff"), ("utf8", "\ufeff")],
)
def test_text_is_decoded_as_the_option_says(encoding, start, write):
    path = write(f"{start}label,a\nchêne,1\n".encode(encoding))
    assert read_dataset(path, TableOptions(encoding=encoding)).train.labels.tolist() == ["chêne"]


@pytest.mark.parametrize("encoding", ["klingon", "hex"])
def test_an_unknown_encoding_is_refused(encoding, write):
    with pytest.raises(AezooError, match=f'no text encoding named "{encoding}"'):
        read_dataset(write(CLEAN), TableOptions(encoding=encoding))


OPERATIONS = "kind,age,days\n" + "".join(f"Partial,{50 + i}.5,{i}\n" for i in range(6))


@pytest.mark.parametrize(
    ("closing", "samples"),
    [
        ("Total,58.3,4", 1),
        ("Total,58.3,", 1),
        ("Total,58.3,15", 1),
        ("Total,58.3,4\nTotal,,", 2),
        ("Total,58.3,4\n" * 12, 12),
        ("Total,58.3,4\nSource: the ward", 1),
        ("Total,58,4\nTotal,376,19", 1),
        ("Total,318,15", 0),
        ("TOTAL:,53,15", 0),
        ("Total,,15\nGrand total,,15", 0),
        ("Total,-,", 0),
        ("Total,6 rows", 0),
    ],
)
def test_a_closing_total_is_a_footer_only_if_it_sums_up_or_cannot_be_a_sample(
    closing, samples, write
):
    assert len(read_dataset(write(OPERATIONS + closing)).train) == 6 + samples


@pytest.mark.parametrize(
    ("content", "samples"),
    [
        ("kind\nPartial\nTotal\n", 2),
        ("label,x\n1,0.5\n2,0.7\nTotal,3.5\nTotal,3.1\n", 4),
        ("a,b\n1.5,2\n2.5,3\nTotal,99\n", 2),
        ("site,a,label\nnorth,1,x\nsouth,2,y\nTotal,99,\n", 2),
        ("site,a,note\nnorth,1,x\nsouth,2,y\nTotal,99,x\n", 3),
        ("site,a,note\nnorth,1,x\nsouth,2,y\nTotal,2.5,\n", 3),
        ("site,kind\nnorth,ash\nsouth,oak\nTotal,2\n", 2),
        (",site,mass\n,north,1.5 kg\n,south,2.25 kg\n,Total,3.8 kg\n", 2),
        ("site;mass\nnorth;1.000,5\nsouth;2.000\nTotal;3.000,5\n", 2),
    ],
)
def test_footers_are_told_from_samples_in_other_layouts(content, samples, write):
    assert len(read_dataset(write(content)).train) == samples
