"""The options that overrule how a column is read, and the groups that rows fall into."""

import csv

import numpy as np
import pandas as pd
import pytest

from aezoo.data import learn_preparation, preparation_from_json, read_dataset, stream
from aezoo.errors import AezooError
from aezoo.table_options import TableOptions

N = 60
ROW = np.arange(N)
X = pd.DataFrame({"size": ROW * 0.37 % 1, "zone": ROW % 3 * 10, "row": ROW, "ward": ROW % 2})
Y = ROW // 30


def read(source, **options):
    return read_dataset(source, TableOptions.of(**options))


@pytest.fixture(params=["file", "pair"])
def source(request, write):
    return (X, Y) if request.param == "pair" else write(X.assign(label=Y).to_csv(index=False))


def test_columns_are_ignored_kept_retyped_and_grouped_by(source, prepare, caplog):
    train, preparation, x = prepare(
        source,
        ignore_column="SIZE",
        keep_column=" row",
        category_column="Zone",
        group_column="ward",
    )
    assert preparation.feature_names == ["zone=0", "zone=10", "zone=20", "row"]
    assert train.groups.tolist() == X["ward"].tolist()
    assert learn_preparation(train.take(ROW[:9])).feature_names == preparation.feature_names
    loaded = preparation_from_json(preparation.to_json())
    np.testing.assert_array_equal(loaded.transform(next(stream(source, loaded))), x)
    assert not caplog.text


def test_each_option_changes_the_digest(source):
    options = [
        {},
        *({f"{role}_column": "zone"} for role in ("ignore", "keep", "category", "group")),
    ]
    assert len({read(source, **option).train.digest() for option in options}) == len(options)


def test_a_table_read_without_options_keeps_the_digest_that_stored_runs_have(write):
    digest = read(write("a,b,label\n1.5,x,p\n3,y,q\n")).train.digest()
    assert digest == "8e5258d2d9e118142bdfe8a20cd3ed3b4ed19f956ab1998741f97d40151b7d02"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ignore_column": "sise"}, 'no column "sise". Did you mean "size"'),
        ({"id_column": "wart"}, 'no column "wart". Did you mean "ward"'),
        ({"ignore_column": "row", "keep_column": "Row"}, "--keep-column.*--ignore-column"),
        ({"group_column": "zone", "category_column": "zone"}, "--category-column.*--group-column"),
        ({"label_column": "zone", "ignore_column": "zone"}, "holds the labels"),
        ({"group_column": "same"}, "at least 2 values"),
    ],
)
def test_options_that_cannot_be_followed_are_refused(options, message):
    with pytest.raises(AezooError, match=message):
        read(X.assign(same="x"), **options)


@pytest.mark.parametrize("option", ["ignore_column", "group_column", "id_column", "encoding"])
def test_table_options_are_refused_for_an_array(option):
    with pytest.raises(AezooError, match="--" + option.replace("_", "-")):
        read(X.to_numpy(), **{option: "ascii"})


def test_a_test_part_needs_no_column_that_is_left_out(write, tmp_path, prepare):
    write("a,junk,junk,label\n1.5,inf,5%,p\n3.5,oops,5,q\n", "train.csv")
    write("a,label\n4.5,p\n", "test.csv")
    dataset = read(tmp_path, ignore_column="junk")
    assert learn_preparation(dataset.train).transform(dataset.test).tolist() == [[2]]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1:23.4", "5:57", "1:00:00", "", "42"], [83.4, 357, 3600, 1020.6, 42]),
        (["0 days 00:01:30", "1 day, 0:00:00"], [90, 86_400]),
        (["1970-01-03", "1970-02-01T12:00:00", "1970-01-01T12:00+06:00"], [2, 31.5, 0.25]),
    ],
)
def test_kept_times_are_seconds_and_kept_dates_are_days(cells, values, prepare):
    _, preparation, x = prepare(pd.DataFrame({"when": cells}), keep_column="when")
    np.testing.assert_allclose(preparation.restore(x)["when"], values, rtol=1e-4)


def test_kept_dates_whose_order_of_day_and_month_is_unknown_are_refused(prepare):
    with pytest.raises(AezooError, match=r'"01/02/2024" is not a date such.*--category-column'):
        prepare(pd.DataFrame({"when": ["01/02/2024", "02/02/2024"]}), keep_column="when")


def test_kept_text_becomes_categories(prepare):
    tags = [f"T{number:02}" for number in ROW]
    assert prepare(pd.DataFrame({"tag": tags}), keep_column="tag")[1].shape == (N,)


@pytest.mark.parametrize("name", ["code", "a", "label"])
def test_ids_come_as_written_from_any_column(name, write, prepare, caplog):
    _, preparation, _ = prepare(write("a,label\n1.5,7\n3.5,8\n"))
    new = write("a,label,code\n007,007,007\n1.0,1.0,1.0\n" if name == "code" else
                "a,label\n007,007\n1.0,1.0\n")  # fmt: skip
    [samples] = stream(new, preparation, TableOptions(id_column=name), classes=["1"])
    assert samples.ids.tolist() == ["007", "1.0"]
    assert preparation.transform(samples).tolist() == [[4.5], [-1.5]]
    assert not caplog.text


def grouped(**columns):
    return read(pd.DataFrame({"size": X["size"], "label": Y, **columns}))


@pytest.mark.parametrize(
    ("columns", "groups"),
    [
        ({"MouseID": ROW // 4 + 300}, ROW // 4),
        ({"subject_id": ROW % 20}, ROW % 20),
        ({"visit_id": ROW // 2, "Patient No": [f"P{row // 6}" for row in ROW]}, ROW // 6),
        ({"Sample Number": ROW % 12, "Individual ID": ROW // 2}, ROW // 2),
    ],
)
def test_an_id_that_repeats_groups_the_rows(columns, groups):
    dataset = grouped(**columns)
    assert dataset.train.groups.tolist() == groups.tolist()
    assert f'"{list(columns)[-1]}" puts the rows in {groups.max() + 1} groups' in dataset.notes[0]


@pytest.mark.parametrize(
    ("columns", "note"),
    [
        ({"id": ROW}, None),
        ({"Sample Number": ROW % 12}, None),
        ({"Unnamed: 0": ROW // 2}, None),
        ({"store_id": ROW % 9}, "too few values"),
        ({"user_id": np.maximum(ROW, 40)}, "one value covers most rows"),
        ({"person_id": ROW // 5, "label": ROW // 5}, "each class has only one"),
    ],
)
def test_other_ids_do_not_group_the_rows(columns, note):
    dataset = grouped(**columns)
    assert dataset.train.groups is None
    assert [note in line for line in dataset.notes] == ([True] if note else [])


def test_a_row_with_an_empty_group_cell_is_a_group_of_its_own(write):
    train = read(write("a,g\n1,007\n2,\n3,7\n4,NA\n5,007\n6,\n"), group_column="g").train
    assert np.unique(train.groups, return_counts=True)[1].tolist() == [2, 1, 1, 1, 1]
    assert train.groups[0] == train.groups[4]


def test_an_ignored_column_may_hold_whole_documents(write, prepare):
    limit = csv.field_size_limit()
    path = write(f"a,text\n1.5,{'word ' * limit}\n3.5,short\n")
    assert prepare(path, ignore_column="text")[2].tolist() == [[-1], [1]]
    assert csv.field_size_limit() == limit


def test_a_dataframes_numbered_column_is_named_by_its_number(prepare):
    _, preparation, _ = prepare(pd.DataFrame([[1, 2.5], [2, 3.5]]), category_column=0)
    assert preparation.feature_names == ["x0=1", "x0=2", "x1"]
