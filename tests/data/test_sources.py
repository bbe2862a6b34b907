import gzip
import os
import shutil
import struct
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_digits

from aezoo.data import learn_preparation, limits, read_dataset, stream
from aezoo.errors import AezooError
from aezoo.table_options import TableOptions

X = np.arange(24.0).reshape(6, 4)
Y = np.array([0, 1, 2, 0, 1, 2])


def test_the_built_in_digits_are_scikit_learns(prepare):
    train, _, x = prepare("builtin:digits")
    np.testing.assert_array_equal(x, load_digits().images[..., None] / 16)
    assert train.labels.tolist() == [str(label) for label in load_digits().target]


def test_an_idx_folder_reads_packed_or_not_and_streams_its_test_part(tmp_path, idx, prepare):
    x, y = idx(tmp_path)
    packed = read_dataset(tmp_path)
    np.testing.assert_array_equal(packed.train.values, x)
    assert packed.train.labels.tolist() == [str(label) for label in y]
    for file in list(tmp_path.iterdir()):
        file.with_name(file.stem.replace("-idx", ".idx")).write_bytes(
            gzip.decompress(file.read_bytes())
        )
        file.unlink()
    assert read_dataset(tmp_path).train.digest() == packed.train.digest()
    assert read_dataset(tmp_path / "t10k-images.idx3-ubyte").train.digest() == packed.test.digest()
    chunks = stream(tmp_path, prepare(tmp_path)[1], rows=3)
    assert [chunk.names for chunk in chunks] == [["1", "2", "3"], ["4", "5"]]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda whole: whole[:-1], "cut short"),
        (lambda whole: whole[:6], "cut short"),
        (lambda whole: gzip.compress(whole)[:-20], "cannot read"),
        (lambda whole: whole + b"x", "more than its header"),
        (lambda whole: b"<html>" + whole, "does not begin as an IDX"),
        (lambda whole: struct.pack(">2I", 2051, 11) + whole[8:], "11 samples but 12 labels"),
        (lambda whole: struct.pack(">4I", 2051, 12, 10**6, 10**6), "the limit is"),
    ],
)
def test_a_damaged_idx_file_is_named(damage, message, tmp_path, idx):
    idx(tmp_path)
    file = tmp_path / "train-images-idx3-ubyte.gz"
    file.write_bytes(damage(gzip.decompress(file.read_bytes())))
    with pytest.raises(AezooError, match=message) as refusal:
        read_dataset(tmp_path)
    assert file.name in str(refusal.value)


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": X, "y": Y},
        {"X": np.asfortranarray(X), "Y": Y[:, None].astype(float)},
        {"x": X.astype(">f4"), "y": Y.astype("S")},
        {"images": X, "labels": np.eye(3)[Y]},
        {"x_train": X[:1], "y_train": Y[:1], "x_test": X, "y_test": Y},
    ],
)
def test_npz_files_stream_in_order(arrays, tmp_path, prepare):
    np.savez_compressed(tmp_path / "a.npz", **arrays)
    chunks = list(stream(tmp_path / "a.npz", prepare(X)[1], rows=4))
    np.testing.assert_array_equal(np.concatenate([chunk.values for chunk in chunks]), X)
    assert [chunk.labels.tolist() for chunk in chunks] == [["0", "1", "2", "0"], ["1", "2"]]


def test_an_npy_file_has_no_labels(tmp_path):
    np.save(tmp_path / "a.npy", X)
    np.testing.assert_array_equal(read_dataset(tmp_path).train.values, X)
    with pytest.raises(AezooError, match="no labels"):
        read_dataset(tmp_path / "a.npy", need_labels=True)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X, "y": Y.astype(object)}, "pickled"),
        ({"x": X, "y": Y[:5]}, "6 samples but 5 labels"),
        ({"x": X, "y": X}, "one label for each"),
        ({"x": X[0]}, r"shape \(4,\)"),
        ({"x": X[:0]}, "no samples"),
        ({"x": X * 1j}, "real numbers"),
        ({"a": X, "b": Y}, 'no array named x; it holds "a", "b"'),
    ],
)
def test_a_faulty_npz_is_refused(arrays, message, tmp_path):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(AezooError, match=message):
        read_dataset(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("files", "train", "test"),
    [
        ("a/1.png b/deep/1.png", ["a", "b"], None),
        ("a/1.png b/1.png cover.png list.csv", ["a", "b"], None),
        ("car/1.png train/1.png", ["car", "train"], None),
        ("car/1.png train/1.png train/.cache/1.png", ["car", "train"], None),
        ("Train/a/1.png Train/b/1.png Test/b/1.png val/a/1.png", ["a", "b"], ["b"]),
        ("train/a/1.png train/b/1.png test/1.png", ["a", "b"], None),
        ("unpacked/a/1.png unpacked/b/1.png __MACOSX/a/1.png", ["a", "b"], None),
        ("train.csv test.tsv all.csv", ["t"], ["t"]),
        ("only.csv notes.txt", ["t"], None),
    ],
)
def test_a_folders_layout_gives_its_parts_and_classes(files, train, test, tmp_path, write):
    for name in files.split():
        path = write("a,label\n1,t\n", name)
        if path.suffix == ".png":
            Image.new("L", (2, 2)).save(path)
    dataset = read_dataset(tmp_path)
    assert dataset.name == tmp_path.name
    assert dataset.train.labels.tolist() == train
    assert (dataset.test and dataset.test.labels.tolist()) == test


@pytest.mark.parametrize(
    ("files", "source", "message"),
    [
        ("a.csv b.csv", ".", "Name one of them"),
        ("train.csv train.tsv", ".", "train part is unclear"),
        ("notes.md", ".", "found no data"),
        ("trees.csv", "tres.csv", r"Did you mean .*trees\.csv"),
        ("a.xls", "a.xls", "as xlsx"),
        ("a.zip", "a.zip", "Unpack"),
    ],
)
def test_an_unclear_source_is_refused(files, source, message, tmp_path, write):
    for name in files.split():
        write("a,label\n1,t\n", name)
    with pytest.raises(AezooError, match=message):
        read_dataset(tmp_path / source)


@pytest.mark.parametrize(
    "source", ["save_load/train.csv", "png_16bit", "bce_out_of_range/bytes.npz"]
)
def test_a_digest_follows_the_content_and_not_the_place(source, cases, tmp_path):
    shutil.copytree(cases / Path(source).parts[0], tmp_path / Path(source).parts[0])
    here, there = read_dataset(cases / source).train, read_dataset(tmp_path / source).train
    assert here.digest() == there.digest()
    assert here.labels[0] == here.labels[1]
    assert here.take([0]).digest() != here.take([1]).digest()


def test_a_digest_follows_the_labels():
    assert read_dataset((X, Y)).train.digest() != read_dataset((X, Y[::-1])).train.digest()


@pytest.mark.parametrize("limit", ["ROWS", "VALUES", "FEATURES"])
@pytest.mark.parametrize(
    "source", ["save_load/train.csv", "png_16bit", "bce_out_of_range/bytes.npz"]
)
def test_data_past_a_limit_is_refused(limit, source, cases, prepare, monkeypatch):
    monkeypatch.setattr(limits, limit, 5)
    with pytest.raises(AezooError, match="limit"):
        prepare(cases / source)


@pytest.mark.parametrize("form", ["csv", "xlsx", "parquet"])
def test_too_much_text_is_refused(form, tmp_path, monkeypatch):
    frame, path = pd.DataFrame({"remark": ["long " * 20] * 50}), tmp_path / f"t.{form}"
    getattr(frame, f"to_{form.replace('xlsx', 'excel')}")(path)
    monkeypatch.setattr(limits, "TABLE_BYTES", 1000)
    with pytest.raises(AezooError, match="of text, the limit"):
        read_dataset(path)


def test_too_many_categories_are_refused(prepare, monkeypatch):
    monkeypatch.setattr(limits, "CATEGORIES", 2)
    with pytest.raises(AezooError, match='"town" has 3 categories'):
        prepare(pd.DataFrame({"town": list("abcabc")}))


@pytest.mark.parametrize("suffix", ["csv", "npz"])
def test_streaming_memory_does_not_grow_with_the_rows(suffix, tmp_path, prepare):
    _, preparation, _ = prepare(X)

    def peak(rows):
        path, values = tmp_path / f"{rows}.{suffix}", np.full((rows, 4), 0.5)
        if suffix == "npz":
            np.savez(path, x=values)
        else:
            pd.DataFrame(values).add_prefix("x").to_csv(path, index=False)
        tracemalloc.start()
        assert (
            sum(len(preparation.transform(c)) for c in stream(path, preparation, rows=500)) == rows
        )
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(10)
    assert peak(20_000) < 1.5 * peak(2_000)


def test_arrays_and_csv_files_import_only_what_they_need(cases):
    script = """
import sys
from aezoo.data import learn_preparation, read_dataset, stream
for path, heavy in zip(sys.argv[1:], ["pandas pyarrow PIL sklearn jax", "sklearn jax"]):
    preparation = learn_preparation(read_dataset(path).train)
    preparation.transform(next(stream(path, preparation)))
    assert not set(heavy.split()) & set(sys.modules)
"""
    paths = [cases / "bce_out_of_range/bytes.npz", cases / "save_load/train.csv"]
    subprocess.run([sys.executable, "-c", script, *paths], check=True)


@pytest.mark.skipif("AEZOO_TEST_DATA" not in os.environ, reason="needs AEZOO_TEST_DATA")
def test_the_raw_penguins_keep_their_measurements_and_lose_their_ids():
    path = Path(os.environ["AEZOO_TEST_DATA"], "penguins", "penguins-raw.csv")
    preparation = learn_preparation(read_dataset(path, TableOptions("Species")).train)
    assert set(preparation.left_out) == {"Sample Number", "Individual ID", "Date Egg"}
    assert "Body Mass (g)" in preparation.feature_names
