"""Pictures whose labels stand in a table of file names."""

import io
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from aezoo.data import learn_preparation, read_dataset, stream
from aezoo.errors import AezooError
from aezoo.table_options import TableOptions

FOUR = "images/a.png images/b.png images/c.png images/d.png"
CLASS_FOLDERS = "cat/a.png cat/b.png dog/c.png dog/d.png"
LABELS = {"a": "x", "b": "y", "c": "y", "d": "x"}


@pytest.fixture
def lay(write):
    """lay("a.png b/c.png", {"t.csv": text}) writes them under data/, and gives that folder."""

    def make(pictures, tables):
        for name in pictures.split():
            Path("data", name).parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (4, 4)).save(Path("data", name))
        for name, text in tables.items():
            write(text, f"data/{name}")
        return Path("data")

    return make


def table(header="file,label", row="{name}.png,{label}", labels=LABELS):
    rows = [row.format(name=n, label=label, i=i) for i, (n, label) in enumerate(labels.items())]
    return "\n".join([header, *rows]) + "\n"


def labels_of(samples):
    return dict(zip([path.stem for path in samples.paths], samples.labels.tolist(), strict=True))


def read(source, **options):
    return read_dataset(source, TableOptions.of(**options), need_labels=True)


def test_listed_pictures_give_a_model_of_their_labels(cli, cases):
    case = cases / "pictures_listed_in_csv"
    cli("fit", case / "data", "-o", "m.aezoo", "--combination", "residual-svd")
    predicted = pd.read_csv(io.StringIO(cli("predict", "m.aezoo", case / "new").out))
    assert [Path(name).stem for name in predicted["sample"]] == ["across", "down"]
    assert predicted["prediction"].tolist() == ["across", "down"]


TABLES = {
    "names": table(),
    "paths": table(row="images/{name}.png,{label}"),
    "dotted paths": table(row="./images/{name}.png,{label}"),
    "backslashes": table(row="images\\{name}.png,{label}"),
    "another machine": table(row="C:\\Users\\me\\images\\{name}.PNG,{label}"),
    "no suffix": table(row="{name},{label}"),
    "other column names": table("image_id,breed", "{name},{label}"),
    "label first": table("class,filename", "{label},{name}.png"),
    "semicolons": table("file;label", "{name}.png;{label}"),
    "row numbers": table(",file,kind", "{i},{name}.png,{label}"),
    "more columns": table("id,file,width,height,site,Label", "{i},{name}.png,4,4,lab,{label}"),
    "a repeated row": table() + "a.png,x\n",
}


@pytest.mark.parametrize("named", ["", "labels.csv"])
@pytest.mark.parametrize("form", TABLES)
def test_any_way_of_naming_the_pictures_gives_their_labels(form, named, lay):
    assert labels_of(read(lay(FOUR, {"labels.csv": TABLES[form]}) / named).train) == LABELS


@pytest.mark.parametrize(
    ("pictures", "place"),
    [
        ("a.png b.png c.png d.png", "labels.csv"),
        ("batch1/a.png batch1/b.png batch2/c.png batch2/d.png", "index.tsv"),
        ("images/0/a.png images/0/b.png images/1/c.png images/1/d.png", "labels.csv"),
        (FOUR, "images/metadata.csv"),
        (FOUR, "annotations/all.csv"),
        (FOUR, "train.csv"),
        (FOUR.replace("images", "train"), "train.csv"),
        (FOUR.replace("images", "train"), "labels.csv"),
        (FOUR + " masks/e.png", "labels.txt"),
    ],
)
def test_the_table_is_found_wherever_it_usually_lies(pictures, place, lay):
    assert labels_of(read(lay(pictures, {place: table()})).train) == LABELS


@pytest.mark.parametrize("named", ["", "labels.csv"])
def test_the_options_for_tables_apply(named, lay):
    text = table("fichier,lieu,espèce", "{name}.png,ici,{label}é").encode("cp1252")
    data = lay(FOUR, {"labels.csv": text}) / named
    with pytest.raises(AezooError, match=r"labels\.csv.*UTF-8"):
        read(data)
    with pytest.raises(AezooError, match=r'--label-column.*"lieu", "espèce"'):
        read(data, encoding="cp1252")
    train = read(data, encoding="cp1252", label_column="espèce").train
    assert train.labels.tolist() == ["xé", "yé", "yé", "xé"]


def test_pictures_of_one_subject_form_a_group(lay):
    text = "file,label,patient\na.png,x,7\nb.png,y,7\nc.png,y,9\nd.png,x,7\n"
    a, b, c, d = read(lay(FOUR, {"labels.csv": text}), group_column="patient").train.groups
    assert a == b == d != c


@pytest.mark.parametrize(
    ("folders", "tables"),
    [
        (("images", "images"), ("train.csv", "test.csv")),
        (("train", "test"), ("train.csv", "test.csv")),
        (("train_images", "test_images"), ("train.csv", "test.csv")),
        (("train", "test"), ("train_labels.csv", "test_labels.csv")),
        (("train", "test"), ("train/labels.csv", "test/labels.csv")),
    ],
)
def test_each_part_takes_its_labels_from_its_own_table(folders, tables, lay):
    # Where each part has its own folder, the same names are in both.
    tested = {"e": "y", "f": "x"} if folders[0] == folders[1] else {"a": "y", "b": "x"}
    parts = zip(folders, (LABELS, tested), strict=True)
    pictures = " ".join(f"{folder}/{name}.png" for folder, names in parts for name in names)
    texts = [table("file,kind", labels=labels) for labels in (LABELS, tested)]
    dataset = read(lay(pictures, dict(zip(tables, texts, strict=True))))
    assert (labels_of(dataset.train), labels_of(dataset.test)) == (LABELS, tested)
    assert {path.parent.name for path in dataset.test.paths} == {folders[1]}


def test_a_competitions_test_pictures_get_no_labels(lay):
    placeholders = table(labels={"a": "x", "b": "x"})
    tables = {"labels.csv": table(), "sample_submission.csv": placeholders}
    data = lay(FOUR.replace("images", "train") + " test/a.png test/b.png", tables)
    dataset = read(data)
    assert (labels_of(dataset.train), dataset.test) == (LABELS, None)
    [new] = stream(data, learn_preparation(dataset.train))
    assert (new.paths, new.labels) == ([data / "test/a.png", data / "test/b.png"], None)


def test_missing_and_unlisted_pictures_are_named_and_the_unlisted_still_predicted(lay):
    data = lay(FOUR + " images/extra.png", {"labels.csv": table() + "gone.png,x\n"})
    dataset = read(data)
    assert labels_of(dataset.train) == LABELS
    assert any("1 row whose picture is missing" in n and "gone.png" in n for n in dataset.notes)
    assert any("1 picture that" in n and "extra.png" in n for n in dataset.notes)
    [every] = stream(data, learn_preparation(dataset.train))
    assert labels_of(every) == LABELS | {"extra": ""}


def test_a_missing_picture_is_not_replaced_by_its_namesake_in_another_folder(lay):
    text = "file,label\none/a.png,x\ntwo/a.png,y\ntwo/b.png,y\n"
    train = read(lay("one/a.png two/b.png", {"labels.csv": text})).train
    assert labels_of(train) == {"a": "x", "b": "y"}


@pytest.mark.parametrize(
    ("pictures", "tables", "message"),
    [
        (
            FOUR,
            {"t.csv": table(row="{name}{name}.png,{label}")},
            r'none of the pictures.*"aa\.png"',
        ),
        (FOUR, {"t.csv": table(row="{i},{label}")}, r"no column of .*t\.csv names the pictures"),
        (FOUR, {"t.csv": table().partition("\n")[2]}, "no header"),
        (FOUR, {"t.csv": table() + "a.png,y\n"}, r'row 5.*"a\.png" has the label "y", and "x"'),
        (FOUR, {"t.csv": table(), "u.csv": table()}, r'"t\.csv", "u\.csv" all label'),
        (FOUR + " images/old/a.png", {"t.csv": table()}, r'"a\.png" could be any of'),
        (FOUR, {"t.csv": "one,two,label\na.png,b.png,x\nc.png,d.png,y\n"}, "--ignore-column"),
        ("train/a.png", {"train.csv": "x,label\n1,x\n2,y\n"}, "lists none of the pictures"),
    ],
)
def test_an_unclear_list_is_refused_with_its_cause(pictures, tables, message, lay):
    with pytest.raises(AezooError, match=message):
        read(lay(pictures, tables))


STRAY = {
    "notes": "when,what\nMonday,cleaned the lens\n",
    "empty": "",
    "not text": b"\xff\xfe\x00\x01",
    "class names": "label\ncat\ndog\n",
    "credits": table("file,photographer"),
    "predictions": table("sample,prediction"),
    "corrections": "file,label\na.png,dog\n",
}


@pytest.mark.parametrize("within", ["", "images/"])
@pytest.mark.parametrize("stray", STRAY)
def test_class_folders_keep_their_labels_beside_a_stray_table(stray, within, lay):
    pictures = " ".join(within + name for name in CLASS_FOLDERS.split())
    name = "credits.csv" if stray == "credits" else "labels.csv"
    train = read(lay(pictures, {name: STRAY[stray]})).train
    assert train.labels.tolist() == ["cat", "cat", "dog", "dog"]


@pytest.mark.parametrize("stray", STRAY)
def test_the_mvtec_layout_keeps_its_labels_beside_a_stray_table(stray, lay):
    pictures = "train/good/0.png test/good/0.png test/cut/0.png ground_truth/cut/0_mask.png"
    dataset = read(lay(pictures, {"labels.csv": STRAY[stray]}))
    assert dataset.train.labels.tolist() == ["good"]
    assert dataset.test.labels.tolist() == ["cut", "good"]


def test_predictions_saved_among_the_pictures_are_not_their_labels(lay):
    data = lay("a.png b.png c.png d.png", {"out.csv": STRAY["predictions"]})
    assert read_dataset(data).train.labels is None


@pytest.mark.parametrize("named", ["", "train.csv"])
def test_a_table_of_measurements_stays_a_table_beside_its_pictures(named, lay):
    data = lay(FOUR, {"train.csv": table("file,area,label", "{name}.png,{i}.5,{label}")}) / named
    dataset = read(data)
    assert "area" in dataset.train.table.column_names
    assert any("--ignore-column" in note for note in dataset.notes)
    assert labels_of(read(data, ignore_column="area").train) == LABELS


def flags(one="1", zero="0", more=0):
    header = "file, x, y" + "".join(f",rare{n}" for n in range(more))
    cells = {"x": f"{one},{zero}", "y": f"{zero},{one}"}
    rows = {name: cells[label] + f",{zero}" * more for name, label in LABELS.items()}
    return table(header, labels=rows)


@pytest.mark.parametrize("named", ["", "_classes.csv"])
@pytest.mark.parametrize(
    "text", [flags(), flags("1.0", "0.0"), flags("TRUE", "FALSE"), flags(zero=""), flags(more=80)]
)
def test_a_column_of_0_and_1_for_each_class_gives_the_labels(text, named, lay):
    source = lay(FOUR, {"_classes.csv": text}) / named
    train = read(source).train
    assert labels_of(train) == LABELS
    assert labels_of(next(stream(source, learn_preparation(train)))) == LABELS


def test_a_class_beyond_the_fiftieth_column_is_read_and_a_row_of_zeros_has_no_label(lay):
    text = flags(more=80) + "e.png" + ",0" * 81 + ",1\n" + "f.png" + ",0" * 82
    folder = lay(FOUR + " images/e.png images/f.png", {"labels.csv": text})
    assert labels_of(read(folder).train) == LABELS | {"e": "rare79"}


@pytest.mark.parametrize("named", ["", "_classes.csv"])
def test_a_row_with_several_classes_is_named_with_a_way_out_that_works(named, lay):
    source = lay("a.png b.png c.png d.png", {"_classes.csv": flags().replace("b.png,0", "b.png,1")})
    with pytest.raises(AezooError, match=r'row 2 has a 1 in each of "x", "y".*--label-column'):
        read(source / named)
    assert read(source / named, label_column="y").train.labels.tolist() == [*"0110"]


def test_a_stray_cell_in_a_column_of_0_and_1_is_named(lay):
    text = flags() + "e.png,0,1\nf.png,?,0\n"
    with pytest.raises(AezooError, match=r'row 6, column "x": "\?" is neither 0 nor 1'):
        read(lay(FOUR + " images/e.png images/f.png", {"labels.csv": text}))
