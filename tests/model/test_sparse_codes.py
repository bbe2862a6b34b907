"""A dictionary's codes stay sparse in every command, and `explain` says what fires its latents."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import aezoo
from aezoo import lazy_rows
from aezoo.data import limits
from aezoo.records import Store

WIDTH = 48
SETTINGS = {"width": WIDTH, "active": 3, "epochs": 3, "batch_size": 128}
SET = [part for key, value in SETTINGS.items() for part in ("--set", f"topk-ae.{key}={value}")]
X = (np.random.default_rng(0).exponential(size=(700, 8)) ** 2 + 3).astype(np.float32)


@pytest.fixture(scope="module")
def model():
    return aezoo.fit(X[:500], "topk-ae", settings={f"topk-ae.{k}": v for k, v in SETTINGS.items()})


@pytest.fixture(scope="module")
def dense(model):
    """The codes of `X`, straight from the module."""
    return np.asarray(model.module().encode(model.prepare(X)))


@pytest.fixture(autouse=True)
def in_chunks(model, shrink):
    """Rows come 128 at a time, and the codes of as few as 30 cannot be one dense array."""
    shrink(limits, CHUNK_VALUES=128 * 8)
    shrink(lazy_rows, MOST_VALUES=29 * WIDTH)
    model.save("model.aezoo")
    np.save("rows.npy", X)


def test_encode_gives_a_csr_array_that_decode_takes(model, dense):
    codes = model.encode(X)
    assert isinstance(codes, sparse.csr_array) and isinstance(model.embed(X), sparse.csr_array)
    np.testing.assert_allclose(codes.toarray(), dense, atol=1e-4)
    for rebuilt in model.decode(codes), model.reconstruct(X):
        np.testing.assert_allclose(rebuilt, model.decode(dense), atol=1e-3)
    errors = np.asarray(model.module().decode(dense)) - model.prepare(X)
    np.testing.assert_allclose(model.anomaly_scores(X), np.mean(errors**2, axis=1), atol=1e-4)


def test_embed_writes_scipys_npz_or_a_line_for_each_entry(model, cli):
    codes = model.encode(X).toarray()
    for name in "codes.npz", "codes.csv", "codes.csv":
        cli("embed", "model.aezoo", "rows.npy", "-o", name)
    loaded, lines = sparse.load_npz("codes.npz"), pd.read_csv("codes.csv")
    assert isinstance(loaded, sparse.csr_array) and np.array_equal(loaded.toarray(), codes)
    assert list(lines) == ["sample", "latent", "value"] and len(lines) == np.count_nonzero(codes)
    np.testing.assert_allclose(codes[lines["sample"] - 1, lines["latent"]], lines["value"], 1e-6)


def test_the_metrics_are_those_of_the_dense_codes(model, dense):
    found = {name: each.mean for name, each in model.evaluate(X).metrics.items()}
    missed = np.sum((model.decode(dense) - X) ** 2) / np.sum((X - X.mean(axis=0)) ** 2)
    assert found["explained_variance"] == pytest.approx(1 - missed, abs=1e-4)
    assert found["l0"] == pytest.approx(np.count_nonzero(dense) / len(X))
    assert model.evaluate(X[:9]).metrics["dead_share"].mean == pytest.approx(
        np.mean(~dense[:9].any(axis=0))
    )


def test_a_dictionary_declines_to_draw_samples(model):
    with pytest.raises(aezoo.Unsuitable, match="which of its latents fire together"):
        model.sample(3)


def test_fit_says_whose_rows_its_score_is_from(cli, shrink):
    fit = "fit", "rows.npy", "--combination", "topk-ae", *SET, "-o", "new.aezoo"
    shrink(aezoo.model.held_out, _MOST_TRIAL_ROWS=500)
    np.savez("parts.npz", x_train=X[:500], x_test=X[500:])
    assert "held-out explained_variance" in cli("fit", "parts.npz", *fit[2:]).err
    said = cli(*fit).err
    assert "training explained_variance" in said and "dead_share" in said


def test_explain_gives_each_latents_frequency_and_strongest_samples(model, dense, cli):
    records = json.loads(cli("explain", "model.aezoo", "rows.npy", "--format", "json").out)
    assert [each["latent"] for each in records] == list(range(WIDTH))
    for each, column in zip(records, dense.T, strict=True):
        best = np.argsort(-column)[: min(8, np.count_nonzero(column))]
        assert each["frequency"] == pytest.approx(np.mean(column != 0))
        assert each["samples"] == [str(row + 1) for row in best]
        assert each["values"] == pytest.approx(column[best].tolist(), abs=1e-4)
    latent = int(dense[300].argmax())
    text = cli("explain", "model.aezoo", "rows.npy", "--latent", latent).out
    count, first = np.count_nonzero(dense[:, latent]), dense[:, latent].argmax() + 1
    assert f"latent {latent} fires on {count} ({count / 7:.3g}%), most on {first} (" in text
    assert model.explain(X, [301]).frame()["latent"].iloc[0] == latent
    with pytest.raises(aezoo.AezooError, match=r"no latent 48\. They run from 0 to 47"):
        model.explain(X, latents=[WIDTH])


def test_a_later_stage_is_trained_on_sparse_codes_in_batches(shrink):
    shrink(aezoo.training.loader, _POOL_BYTES=4 * WIDTH * 128)
    shrink(lazy_rows, MOST_VALUES=256 * WIDTH)
    Path("registry.toml").write_text(
        '[combinations.probe]\nencoder = "topk-ae"\nclassifier = "mlp"'
    )
    y = X[:, 0] > X[:, 1]
    settings = {f"topk-ae.{k}": v for k, v in SETTINGS.items()} | {"mlp.epochs": 60}
    shrink(limits, CHUNK_VALUES=256 * 8)
    model = aezoo.fit((X[:500], y[:500]), "probe", settings=settings)
    assert np.mean(model.predict(X[500:])["prediction"] == y[500:]) > 0.7


def test_behind_an_encoder_of_pictures_the_strongest_samples_are_pictures(digits, cli, shrink):
    shrink(lazy_rows, MOST_VALUES=10**6)
    shrink(limits, CHUNK_VALUES=128 * 64)
    Path("registry.toml").write_text(
        'models.pca.components = 8\n[combinations.strokes]\nencoder = ["pca", "topk-ae"]'
    )
    x = digits[0][:700]
    np.savez("pictures.npz", x_train=x[:500], x_test=x[500:])
    cli("run", "strokes", "--data", "pictures.npz", "--repeats", 1, *SET)
    [record] = (store := Store(Path("aezoo-runs"))).records()
    model, stored = (
        aezoo.load_run("aezoo-runs", aezoo.leaderboard()["combination"].item()),
        store.samples(record),
    )
    codes, explained = model.encode(x[500:]).toarray(), model.explain("pictures.npz")
    strongest = x[500:][codes[:, stored["shown_latents"]].argmax(axis=0)]
    for images in stored["latent_images"], explained.images:
        np.testing.assert_allclose(images[:, 0, ..., 0], strongest, atol=0.01)
    np.testing.assert_allclose(stored["latent_frequencies"], np.mean(codes != 0, axis=0))
    explained.save("latents.html")
    assert {"pictures-latents", "pictures-latent-frequencies"} <= set(aezoo.figures())
