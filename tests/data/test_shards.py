"""Shards of activations: how they are found, read, refused, split and shuffled."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import aezoo
from aezoo import AezooError, Batch, lazy_rows, splits
from aezoo.data import limits, read_dataset
from aezoo.data.rows import Rows, splitter_of
from aezoo.kinds.activations import shards
from aezoo.table_options import TableOptions
from aezoo.training import loader
from aezoo.training.devices import Execution

X = (np.random.default_rng(0).normal(size=(1200, 6)) * [1, 2, 3, 4, 5, 6] + 10).astype(np.float32)


def write(folder, x=X, count=3, suffix=".npy", name="shard"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for index, part in enumerate(np.array_split(x, count)):
        path = f"{folder}/{name}-{index}{suffix}"
        np.save(path, part) if suffix == ".npy" else save_file({"resid": part}, path)
    return folder


def values(samples):
    return np.asarray(samples.values)


@pytest.mark.parametrize("suffix", [".npy", ".safetensors"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, ml_dtypes.bfloat16])
def test_shards_are_read_in_the_order_of_their_numbers_and_any_rows_of_them(dtype, suffix, shrink):
    shrink(shards, _READ_BYTES=200, _SKIPPED_BYTES=50)
    x = X.astype(dtype)
    train = read_dataset(write("acts", x, 12, suffix)).train
    wanted = np.random.default_rng(1).integers(len(x), size=500)
    assert train.kind.name == "activations" and np.array_equal(values(train), x.astype(np.float32))
    assert np.array_equal(values(train.take(wanted)), x[wanted].astype(np.float32))


def test_contexts_of_tokens_count_as_rows_and_a_file_of_tokens_is_no_shard():
    write("acts", X.reshape(-1, 20, 6))
    np.save("acts/tokens.npy", np.ones((60, 20), int))
    data = read_dataset("acts")
    assert np.array_equal(values(data.train), X) and '"tokens.npy" unread' in data.notes[0]
    save_file({"activations": X, "other": X + 1, "ids": np.ones((9, 2), int)}, "one.safetensors")
    assert np.array_equal(values(read_dataset("one.safetensors").train), X)


@pytest.mark.parametrize("in_folders", [True, False])
def test_parts_are_told_by_their_folders_or_their_names(in_folders):
    for part, x, count in ("train", X[:900], 2), ("test", X[900:], 1), ("valid", X + 1, 1):
        write(f"acts/{part}" if in_folders else "acts", x, count, name="s" if in_folders else part)
    data = read_dataset("acts")
    assert np.array_equal(values(data.train), X[:900])
    assert np.array_equal(values(data.test), X[900:])
    assert np.array_equal(values(read_dataset("acts", pooled=True).train), X)


def test_shards_are_found_one_folder_down_and_what_is_left_unread_is_named():
    write("acts/layer/train/more", X + 1)
    for name in "tokens.json", "shard-3.npy.part":
        Path(write("acts/layer/train"), name).touch()
    data = read_dataset("acts")
    assert np.array_equal(values(data.train), X)
    assert 'left "train/shard-3.npy.part", "train/more" unread' in data.notes[0]


def test_one_npy_file_is_a_table_unless_it_is_too_large_or_said_to_be_activations(monkeypatch):
    np.save("rows.npy", X)
    assert read_dataset("rows.npy").train.kind.name == "table"
    assert aezoo.fit("rows.npy", "pca", kind="activations").fitted.preparation.kind == "activations"
    monkeypatch.setattr(limits, "VALUES", 1000)
    assert read_dataset("rows.npy").train.kind.name == "activations"
    monkeypatch.setattr(limits, "STREAMED_ROWS", 1000)
    with pytest.raises(AezooError, match="1,200 rows; the limit is 1,000"):
        read_dataset("rows.npy")


def test_arrays_beside_a_training_table_are_no_shards():
    Path(write("data"), "train.csv").write_text("a,b\n1,2\n3,5\n")
    assert len(read_dataset("data").train) == 2


def cut(path, keep):
    Path(path).write_bytes(Path(path).read_bytes()[:keep])


def spoilt(value, dtype):
    x = X[:400].astype(dtype)
    x[16, 3] = value
    return x


@pytest.mark.parametrize(
    ("suffix", "damage", "said"),
    [
        (".npy", lambda path: cut(path, -5), "cut short by 5 bytes"),
        (".safetensors", lambda path: cut(path, -5), "cut short by 5 bytes"),
        (".npy", lambda path: cut(path, 0), "as a shard"),
        (".safetensors", lambda path: cut(path, 20), "header is damaged or cut short"),
        (".npy", lambda path: np.save(path, X[:, :5]), "rows of 5 numbers, but shard-1.npy has"),
        (".npy", lambda path: np.save(path, np.asfortranarray(X)), "Fortran order"),
        (".npy", lambda path: np.save(path, spoilt(np.nan, "f4")), "row 17, .* not finite"),
        (".npy", lambda path: np.save(path, spoilt(-np.inf, "f2")), "row 17, .*overflow float16"),
        (".npy", lambda path: np.save(path, spoilt(np.nan, ml_dtypes.bfloat16)), "row 17, "),
        (".safetensors", lambda path: save_file({"a": X, "b": X}, path), 'one of them "activ'),
    ],
)
def test_a_faulty_shard_is_refused_by_name_for_fitting_and_for_answering(suffix, damage, said):
    model = aezoo.fit(write("acts", suffix=suffix), "pca")
    damage(f"acts/shard-0{suffix}")
    for use in read_dataset, model.encode:
        with pytest.raises(AezooError, match=f"shard-0{suffix}.*{said}"):
            use("acts")


def test_a_shard_that_changes_while_it_is_in_use_is_refused():
    train = read_dataset(write("acts")).train
    np.save("acts/shard-1.npy", X[:10])
    with pytest.raises(AezooError, match=r"shard-1\.npy .* has changed"):
        values(train)


def test_a_stored_run_is_reused_for_the_same_values_alone(cli):
    def fits(folder):
        cli("run", "pca", "--data", folder, "--repeats", 1)
        return len(list(Path("aezoo-runs/stages").iterdir()))

    changed = X.copy()
    changed[5::7, 0] += 1
    assert fits(write("a")) == fits(write("b", name="other")) == 1
    assert fits(write("a", changed)) == 2


def test_rows_are_centred_and_divided_by_one_number_and_restored():
    rows = Rows.of(read_dataset(write("acts")).train)
    expected = (X - X.mean(axis=0)) / np.sqrt(X.var(axis=0).mean())
    np.testing.assert_allclose(rows.x, expected, atol=1e-5)
    np.testing.assert_allclose(rows.preparation.restore(np.asarray(rows.x)), X, atol=1e-4)


def test_a_model_of_shards_and_one_of_an_array_read_each_others_data(cli):
    options = {"settings": {"pca.components": 2}, "scaling": "shared"}
    aezoo.fit(write("acts"), "pca", **options).save("shards.aezoo")
    of_shards, of_array = aezoo.load("shards.aezoo"), aezoo.fit(X, "pca", **options)
    np.testing.assert_allclose(of_shards.reconstruct(X), of_array.reconstruct("acts"), atol=1e-3)
    assert np.array_equal(of_shards.encode(X.reshape(4, -1, 6)), of_shards.encode("acts"))
    cli("reconstruct", "shards.aezoo", "acts", "-o", "rebuilt.npz")
    assert np.array_equal(np.load("rebuilt.npz")["x"], of_shards.reconstruct(X))
    with pytest.raises(AezooError, match=r"shape \(5,\), but the model was fitted on rows of 6"):
        of_shards.encode(X[:, :5])


def test_neighbouring_rows_are_held_out_together_unless_the_order_is_said_not_to_matter():
    def stretches(**options):
        train = read_dataset(write("acts"), TableOptions(**options)).train
        held = splitter_of(train).held_out(0.2, 0)
        return 1 + np.count_nonzero(np.diff(held) > 1)

    assert stretches() <= 240 / 16 and stretches(order="none") > 150


def test_an_epoch_has_each_row_once_mixes_the_shards_and_reads_in_runs(shrink, monkeypatch):
    shrink(loader, _POOL_BYTES=4 * 2 * 1600, _RUN_BYTES=4 * 2 * 16)
    numbered = np.arange(8000, dtype=np.float32).repeat(2).reshape(-1, 2)
    x, reads, read = read_dataset(write("acts", numbered, 8)).train.values, [], shards.Shard._stored
    shrink(shards, _SKIPPED_BYTES=0)
    monkeypatch.setattr(shards.Shard, "_stored", lambda *given: reads.append(1) or read(*given))
    rows = loader.BatchLoader(Batch(x, None, x), size=96, execution=Execution(), uniform=False)
    batches = [
        table.arrays[0][batch[:size], 0].astype(int)
        for table, steps in rows.calls([np.random.default_rng(0)], 0, 1)
        for batch, size in zip(steps.rows[: steps.count], steps.sizes, strict=False)
    ]
    assert sorted(np.concatenate(batches)) == list(range(8000))
    assert np.mean([len(np.unique(batch // 1000)) for batch in batches]) > 7.5
    assert np.mean([len(np.unique(batch // 16)) for batch in batches]) > 50
    assert len(reads) < 8000 / 14


def test_nothing_reads_the_shards_whole_and_batches_give_the_same_scores(shrink, cli):
    write("acts/train", np.tile(X, (10, 1)) + np.linspace(0, 1, 12_000, dtype="f4")[:, None])
    write("acts/test", X * 1.1)
    run = "run", "pca", "--data", "acts", "--repeats", 1, "--set", "pca.components=3"
    cli(*run, "--store", "whole")
    shrink(lazy_rows, MOST_VALUES=6 * 10_000)
    shrink(limits, STREAMED_VALUES=6 * 250, VALUES=6 * 10_000)
    shrink(loader, _POOL_BYTES=2**16, _RUN_BYTES=2**8)
    shrink(splits, _HASHED_VALUES=6000)
    cli(*run, "--store", "batches")
    whole, batches = (aezoo.leaderboard(store) for store in ("whole", "batches"))
    assert batches["explained_variance"].item() == pytest.approx(whole["explained_variance"].item())
    model = aezoo.fit("acts/train", "autoencoder", settings={"autoencoder.epochs": 1}, normal="ok")
    assert 200 < len(model.fitted.calibration.labels) < 400
    with pytest.raises(aezoo.Unsuitable, match="limit is 60,000 values"):
        np.asarray(read_dataset("acts").train.values)
