"""Kinds of input that have broken similar tools, through the commands, with the defaults."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import aezoo
from aezoo.records import Store


@pytest.fixture
def fit(cli, cases):
    def call(data, *options, status=0):
        return cli("fit", cases / data, "-o", "m.aezoo", *options, status=status)

    return call


def accuracy(predict, path):
    return (predict(path)["prediction"] == pd.read_csv(path, dtype=str)["label"]).mean()


def scores(table):
    return table.filter(like="score:").astype(float).to_numpy()


@pytest.mark.optimised
@pytest.mark.parametrize("options", [(), ("--combination", "autoencoder")])
@pytest.mark.parametrize("name", ["bytes.npz", "signed.npz"])
def test_pictures_outside_zero_to_one_come_back_in_their_own_units(fit, cli, cases, name, options):
    small = "--set", "autoencoder.sizes=[64, 16]"
    crossed = ("--set", "autoencoder.loss=cross-entropy", *small) if options else ()
    fit(f"bce_out_of_range/{name}", *options, *crossed)
    cli("reconstruct", "m.aezoo", cases / "bce_out_of_range" / name, "-o", "out.npz")
    x, drawn = np.load(cases / "bce_out_of_range" / name)["x"], np.load("out.npz")["x"]
    assert drawn.shape == x.shape
    assert np.mean((drawn - x) ** 2) < x.var() / 2


def test_cross_entropy_on_a_table_is_refused_quoting_the_range(fit):
    options = ("--combination", "autoencoder", "--set", "autoencoder.loss=cross-entropy")
    assert "these run from -" in fit("column_order/train.csv", *options, status=2).err


def test_columns_match_by_name(fit, cli, cases):
    fit("column_order/train.csv")
    clean = cli("predict", "m.aezoo", cases / "column_order/test.csv")
    reordered = cli("predict", "m.aezoo", cases / "column_order/reordered.csv")
    assert reordered.out == clean.out
    assert '"id"' in reordered.err
    assert "accuracy 1.0000" in clean.err
    assert '"c"' in cli("predict", "m.aezoo", cases / "column_order/missing.csv", status=2).err


def test_two_features_along_one_line_are_told_apart(fit, predict, cases):
    fit("few_features/train.csv")
    assert accuracy(predict, cases / "few_features/test.csv") >= 0.95


@pytest.mark.parametrize(
    ("combination", "setting"),
    [("residual-svd", "subspace.rank=2"), ("residual-ae", "class-autoencoder.sizes=[2]")],
)
def test_a_code_as_wide_as_the_data_is_capped_with_a_message(fit, combination, setting):
    finished = fit("few_features/train.csv", "--combination", combination, "--set", setting)
    assert "capped at 1" in finished.err


def test_hidden_and_stray_files_are_skipped_and_counted(fit):
    said = fit("hidden_files/train").err
    assert "read 12 pictures" in said
    assert "2 classes: across (6), down (6)" in said
    assert "skipped" in said


@pytest.mark.parametrize("batch", [32, 256])
def test_every_class_is_trained_whatever_its_last_batch(cli, cases, batch):
    setting = f"class-autoencoder.batch_size={batch}"
    cli("run", "residual-ae", "--data", cases / "last_batch", "--set", setting)
    [record] = Store(Path("aezoo-runs")).records()
    assert len(record.curves) == 3
    assert all(curve.loss[-1] < curve.loss[0] / 2 for curve in record.curves)
    assert record.metrics["accuracy"].value == 1


def test_classes_of_unequal_size_are_labelled_correctly(fit, predict, cases):
    fit("last_batch/train.csv")
    assert accuracy(predict, cases / "last_batch/test.csv") == 1


def test_pictures_of_mixed_sizes_take_one_stored_size(fit, cli, predict, cases):
    [size] = [
        line for line in fit("mixed_sizes/train").err.splitlines() if "scaled and padded" in line
    ]
    assert size.strip() in cli("info", "m.aezoo").out
    assert predict(cases / "mixed_sizes/predict")["prediction"].tolist() == ["down"]


def test_huge_values_give_finite_scores(fit, predict, cases):
    fit("nan_loss/huge.csv")
    assert np.isfinite(scores(predict(cases / "nan_loss/huge.csv"))).all()
    assert accuracy(predict, cases / "nan_loss/huge.csv") == 1


def test_an_infinite_cell_is_named(fit):
    said = fit("nan_loss/nonfinite.csv", status=2).err
    assert "row 3" in said
    assert '"b"' in said


def test_an_incomplete_row_is_imputed_and_marked(fit, cli, predict, cases):
    fit("nan_loss/train.csv")
    assert "in row: 2." in cli("predict", "m.aezoo", cases / "nan_loss/predict.csv").err
    table = predict(cases / "nan_loss/predict.csv", "--mark-imputed")
    assert table["imputed"].tolist() == ["false", "true", "false"]
    assert np.isfinite(scores(table)).all()


def test_a_diverged_fit_fails_and_saves_nothing(fit):
    options = ("--combination", "mlp", "--set", "mlp.learning_rate=1e20")
    assert "diverged" in fit("nan_loss/train.csv", *options, status=2).err
    assert not list(Path().iterdir())


def test_classes_of_one_and_two_rows_fit_with_a_warning(fit, predict, cases):
    warnings = [
        w for w in fit("one_sample_class/train.csv").err.splitlines() if "birch, cedar" in w
    ]
    assert any("capped" in warning for warning in warnings)
    assert any("cannot be calibrated at 5%" in warning for warning in warnings)
    assert accuracy(predict, cases / "one_sample_class/test.csv") == 1


def test_sixteen_bit_pictures_are_scaled_not_clipped(fit, predict, cases):
    fit("png_16bit/train")
    table = predict(cases / "png_16bit/predict")
    assert table["prediction"].tolist() == ["down", "down"]
    np.testing.assert_allclose(*scores(table), rtol=1e-5)


@pytest.mark.optimised
def test_a_saved_model_answers_the_same_in_a_fresh_process(cases):
    model, data = aezoo.fit(cases / "save_load/train.csv"), cases / "save_load/predict.csv"
    before = model.predict(data, false_reject_rate=0.05)
    model.save("m.aezoo")
    command = [sys.executable, "-m", "aezoo", "predict", "m.aezoo", data, "--false-reject-rate=.05"]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    after = pd.read_csv(io.StringIO(finished.stdout), dtype=before.dtypes.to_dict())
    pd.testing.assert_frame_equal(after, before, check_exact=True)
    assert after["rejected"].iloc[-1]
    assert after["rejected"].sum() <= 2
    assert finished.stderr == "rejected {} of 7 samples\n".format(after["rejected"].sum())
