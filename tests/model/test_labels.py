"""Labels, indexes and ids come back as they were given."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import aezoo


def fit(data, **options):
    return aezoo.fit(data, "residual-svd", **options)


@pytest.fixture
def frame(blobs):
    return pd.DataFrame(blobs[0], columns=list("abcdef"), index=np.arange(120)[::-1] // 2)


@pytest.mark.parametrize(
    ("labels", "kind"),
    [
        (np.array([10, -3, 7]), "i"),
        (np.array([True, False, True]), "b"),
        (np.array([0.1, 2, 2.5], np.float32), "f"),
        (np.array([1.0, 2.0, 3.0]), "f"),
        (np.array(["1", "2", "3"]), "O"),
        (np.array([1, "two", 3.5], object), "O"),
    ],
)
def test_predictions_equal_the_labels_as_given_also_after_loading(blobs, frame, labels, kind):
    x, y = blobs[0], labels[blobs[1]]
    for data, asked in [((x, y), x), ((x, y.tolist()), x), (frame.assign(label=y), frame)]:
        fit(data).save("m.aezoo")
        predicted = aezoo.load("m.aezoo").predict(asked)["prediction"].to_numpy()
        assert predicted.dtype.kind == kind
        assert (predicted == y).mean() > 0.9


def test_integer_labels_with_gaps_or_as_categories_stay_integers(blobs, frame):
    labels = pd.array([None, *blobs[1][1:]], "Int64")
    for column in (labels, pd.Categorical(labels)):
        assert fit(frame.assign(label=column)).predict(frame)["prediction"].dtype.kind == "i"


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (["1", "2", "-30"], [1, 2, -30]),
        (["0.5", "1.0", "2.25"], [0.5, 1.0, 2.25]),
        (["False", "True", "True"], [False, True, True]),
        (["007", "8", "9"], ["007", "8", "9"]),
        (["1", "1.0", "2"], ["1", "1.0", "2"]),
        (["1_0", "inf", "2"], ["1_0", "inf", "2"]),
    ],
)
def test_a_files_labels_are_numbers_only_if_they_print_as_written(blobs, frame, written, expected):
    frame.assign(label=np.array(written)[blobs[1]]).to_csv("t.csv", index=False)
    model = fit("t.csv")
    assert list(map(repr, model.predict("t.csv")["prediction"][:3])) == list(map(repr, expected))
    assert set(model.classes) == set(written)


def test_digits_stay_text_as_parquet_strings_and_as_folder_names(blobs, frame):
    for labels, expected in [(blobs[1], [0, 1, 2]), (blobs[1].astype(str), ["0", "1", "2"])]:
        frame.assign(label=labels).to_parquet("t.parquet")
        assert fit("t.parquet").predict(frame[:3])["prediction"].tolist() == expected
    for label in (0, 1):
        Path(f"pictures/{label}").mkdir(parents=True)
        Image.new("L", (2, 2), 200 * label).save(f"pictures/{label}/a.png")
    assert fit("pictures").predict("pictures")["prediction"].tolist() == ["0", "1"]


def test_labels_keep_their_type_as_classes_come_and_go(blobs):
    x, y = blobs
    model = fit(blobs).drop_class("0.0")
    assert model.predict(x[1:3])["prediction"].tolist() == [1, 2]
    for data, name, label in [
        ((x[y == 0], y[y == 0]), None, 0),
        (x[y == 0], 0, 0),
        (x[y == 0], "9", 9),
        (x[y == 0], "new", "new"),
    ]:
        grown = model.add_class(data, name=name)
        assert grown.predict(x[:3])["prediction"].tolist() == [label, 1, 2]
    with pytest.raises(aezoo.AezooError, match='already has the class "1"'):
        model.add_class(x[y == 0], name="1.0")


def test_answers_keep_a_dataframes_index_and_ids(blobs, frame):
    model = fit(frame.assign(label=blobs[1]))
    asked = frame.assign(key=np.arange(120) * 7)
    answers = model.predict(asked, id_column="key")
    assert answers.index.equals(frame.index)
    assert list(answers)[:3] == ["sample", "key", "prediction"]
    assert answers["key"].equals(asked["key"])
    assert model.reconstruct(frame).index.equals(frame.index)


@pytest.mark.parametrize(("name", "written"), [("=tag", "'=tag"), ("sample", "id:sample")])
def test_an_id_column_is_written_as_text_beside_the_others(blobs, frame, cli, name, written):
    fit(frame.assign(label=blobs[1])).save("m.aezoo")
    frame[:3].assign(**{name: ["007", "=1+1", "a,b"]}).to_csv("t.csv", index=False)
    out = cli("predict", "m.aezoo", "t.csv", "--id-column", name).out
    table = pd.read_csv(io.StringIO(out), dtype=str)
    assert table.iloc[:, :2].to_dict("list") == {
        "sample": ["1", "2", "3"],
        written: ["007", "'=1+1", "a,b"],
    }
