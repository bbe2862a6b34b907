"""Samples from any autoencoder, and from one class of a bank."""

from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import aezoo
from aezoo.pipeline.code_mixture import CodeMixture

STORED = Path(__file__).parents[1] / "stored"
CENTRES = 20 * np.eye(3, 6)


def rows_of(sizes, seed=0):
    y = np.repeat(np.arange(len(sizes)), sizes)
    return CENTRES[y] + np.random.default_rng(seed).normal(size=(len(y), 6)), y


def nearest_centre(x):
    return np.linalg.norm(np.asarray(x)[:, None] - CENTRES, axis=2).argmin(axis=1)


def mixture_of(codes):
    codes = np.float32(codes)
    return CodeMixture.fit(codes, codes, np.zeros((len(codes), 0)), 2**20, np.random.default_rng(0))


def draws(mixture, n):
    return mixture.sample(lambda z: z, n, np.random.default_rng(1))


@pytest.fixture(scope="module")
def bank():
    return aezoo.fit(rows_of([60, 30, 10]), "residual-svd")


def test_the_mixture_follows_a_ring_that_one_gaussian_would_fill():
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, 2000)
    radii = np.linalg.norm(draws(mixture_of(np.c_[np.cos(angles), np.sin(angles)]), 500), axis=1)
    assert np.abs(radii - 1).max() < 0.1


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: rng.normal(size=(12, 40)),
        lambda rng: rng.normal(size=(300, 3, 3, 2)),
        lambda rng: rng.normal(size=(300, 4)) * [1, 0, 1e3, 0] + 5,
        lambda rng: rng.integers(2, size=(300, 8)),
        lambda rng: rng.exponential(size=(300, 256)) * (rng.random((300, 256)) < 0.02),
    ],
    ids=["a dozen rows", "maps", "constant directions", "quantised", "wide and sparse"],
)
def test_draws_have_the_shape_the_mean_and_the_spread_of_any_codes(make):
    codes = make(np.random.default_rng(0))
    drawn = draws(mixture_of(codes), 4000)
    assert drawn.shape[1:] == codes.shape[1:]
    offsets = np.abs(drawn.mean(axis=0) - codes.mean(axis=0))
    assert (offsets <= 0.15 * codes.std(axis=0) + 1e-4).all()
    assert 0.9 < drawn.var(axis=0).sum() / codes.var(axis=0).sum() < 1.1


@pytest.mark.parametrize(("rows", "copies"), [(1, 1), (4, 1), (1, 60), (3, 30)])
def test_no_component_or_draw_gives_away_a_few_remote_rows(rows, copies):
    rng = np.random.default_rng(0)
    remote = 30 + rng.normal(size=(rows, 10))
    codes = np.concatenate([rng.normal(size=(1000, 10)), remote.repeat(copies, axis=0)])
    mixture = mixture_of(codes)
    assert mixture.weights.min() * len(codes) >= 20 - 1e-6
    assert np.linalg.norm(mixture.means[:, None] - remote, axis=2).min() > 30
    assert np.linalg.norm(draws(mixture, 2000)[:, None] - remote, axis=2).min() > 0.5


def test_a_plain_autoencoder_draws_a_table_in_its_own_units_and_categories(cli):
    x, y = rows_of([150, 50])
    table = pd.DataFrame(100 * x + 1000, columns=list("abcdef"))
    table.assign(kind=np.array(["oak", "elm"])[y]).to_csv("t.csv", index=False)
    cli("fit", "t.csv", "-o", "m.aezoo", "--combination", "pca", "--set", "pca.components=2")
    assert "sample" in cli("info", "m.aezoo").out.split("can: ")[1]
    cli("sample", "m.aezoo", "-o", "new.csv", "-n", 1000)
    new = pd.read_csv("new.csv")
    assert (new.kind == "elm").mean() == pytest.approx(0.25, abs=0.05)
    assert new.a[new.kind == "oak"].mean() == pytest.approx(3000, abs=30)
    # Two components cannot hold these four independent columns, so the rest comes from the noise.
    np.testing.assert_allclose(new[list("cdef")].std(), 100, rtol=0.2)


def test_a_seed_gives_the_same_samples_from_a_model_and_from_its_file(bank):
    bank.save("m.aezoo")
    np.testing.assert_array_equal(aezoo.load("m.aezoo").sample(9, seed=3), bank.sample(9, seed=3))
    assert not np.isin(bank.sample(9, seed=4), bank.sample(9, seed=3)).any()


def test_a_bank_draws_its_classes_shuffled_and_in_their_training_proportions(bank):
    first = nearest_centre(bank.sample(3000)[:1000])
    np.testing.assert_allclose(np.bincount(first) / 1000, [0.6, 0.3, 0.1], atol=0.04)


def test_a_bank_draws_one_class_however_its_label_is_typed(bank, cli):
    for label in (1, "1", 1.0, np.int64(1)):
        assert set(nearest_centre(bank.sample(20, class_=label))) == {1}
    bank.save("m.aezoo")
    cli("sample", "m.aezoo", "-o", "new.csv", "--class", 0)
    assert set(nearest_centre(pd.read_csv("new.csv"))) == {0}
    assert 'no class "7"' in cli("sample", "m.aezoo", "-o", "x.csv", "--class", 7, status=2).err


def test_a_dropped_class_is_no_longer_drawn_and_an_added_one_is(bank):
    bank.drop_class(0).save("m.aezoo")
    fewer = aezoo.load("m.aezoo")
    assert set(nearest_centre(fewer.sample(200))) == {1, 2}
    fewer.add_class(rows_of([40], seed=1)[0], name="back").save("m.aezoo")
    grown = aezoo.load("m.aezoo")
    assert set(nearest_centre(grown.sample(50, class_="back"))) == {0}
    assert (nearest_centre(grown.sample(1000)) == 0).mean() == pytest.approx(0.5, abs=0.06)
    np.testing.assert_array_equal(grown.sample(5, class_=2), bank.sample(5, class_=2))


def test_a_class_of_a_handful_of_distinct_rows_is_never_drawn(bank, caplog):
    grown = bank.drop_class(0).add_class(rows_of([5])[0].repeat(8, axis=0), name="rare")
    with pytest.raises(aezoo.AezooError, match='fewer than 6 distinct rows of "rare"'):
        grown.sample(1, class_="rare")
    assert set(nearest_centre(grown.sample(200))) == {1, 2}
    assert "other classes alone" in caplog.text
    with pytest.raises(aezoo.AezooError, match="fewer than 6 distinct rows, and"):
        aezoo.fit(rows_of([5])[0], "pca").sample(1)


def test_nor_does_a_sampler_draw_from_a_few_rows_that_are_repeated():
    (x, y), quick = rows_of([20, 3]), {"vae.sizes": [4, 2], "vae.epochs": 1}
    x, y = x.repeat(4, axis=0), y.repeat(4)
    aezoo.fit((x, y), "residual-vae", settings=quick).save("bank.aezoo")
    bank = aezoo.load("bank.aezoo")
    with pytest.raises(aezoo.AezooError, match='fewer than 6 distinct rows of "1"'):
        bank.sample(1, class_=1)
    assert len(bank.drop_class(1).add_class(x[:80] + 9, name="1").sample(2, class_="1")) == 2
    with pytest.raises(aezoo.AezooError, match="fewer than 6 distinct rows, and"):
        aezoo.fit(x[80:], "vae", settings=quick).sample(1)


def test_samples_do_not_crowd_round_a_row_that_one_subject_repeats():
    x = rows_of([30])[0]
    drawn = aezoo.fit(x.repeat([1000] + [1] * 29, axis=0), "pca").sample(500)
    np.testing.assert_allclose(drawn.std(axis=0), x.std(axis=0), rtol=0.2)


def test_a_bank_of_two_columns_whose_codes_are_empty_draws_around_each_class():
    x, y = rows_of([120, 120])
    aezoo.fit((x[:, :2], y), "residual-svd").save("m.aezoo")
    drawn = aezoo.load("m.aezoo").sample(500, class_=1)
    np.testing.assert_allclose([drawn.mean(axis=0), drawn.std(axis=0)], [[0, 20], [1, 1]], atol=0.3)


def test_a_sampler_draws_for_itself_alone_or_in_a_bank():
    data, quick = rows_of([20, 20]), {"vae.sizes": [4, 2], "vae.epochs": 1}
    model = aezoo.fit(data[0], "vae", settings=quick)
    own = model.fitted.chain.stages["vae"].model
    expected = own.sample(64, key=jax.random.fold_in(jax.random.key(5), 0))
    np.testing.assert_allclose(
        model.sample(64, seed=5), model.fitted.preparation.restore(expected), rtol=1e-5
    )
    assert model.fitted.code_mixtures is None
    bank = aezoo.fit(data, "residual-vae", settings=quick)
    assert not bank.fitted.code_mixtures and len(np.unique(bank.sample(70, class_=1), axis=0)) == 70


@pytest.mark.parametrize(
    ("file", "options", "said"),
    [
        ("format-1/bank", (), "Fit it again with `aezoo fit`"),
        ("format-1/mixture", (), "has no decoder. An autoencoder can, such as vae"),
        ("format-1/mixture", ("--class", "a"), "--combination residual-svd"),
        ("format-1/gradients", (), "its classifier reads codes"),
    ],
)
def test_a_model_that_cannot_draw_says_why_and_what_can(cli, file, options, said):
    path = STORED / f"{file}.aezoo"
    assert said in cli("sample", path, "-o", "new.npz", *options, status=2).err
    assert "sample" not in aezoo.load(path).info().split("can: ")[1].splitlines()[0]


@pytest.mark.parametrize(
    "change",
    [
        lambda m: {"0": m._replace(weights=2 * m.weights)},
        lambda m: {"0": m._replace(means=m.means * np.nan)},
        lambda m: {"0": m._replace(noise=m.noise[:, :2])},
        lambda m: {"0": CodeMixture(m.weights, *(array[..., :1] for array in m[1:4]), m.noise)},
        lambda m: {"unknown": m},
        lambda m: {"": m},
    ],
)
def test_a_file_whose_mixture_does_not_suit_its_model_is_refused(bank, change):
    mixtures = change(bank.fitted.code_mixtures["0"])
    aezoo.Model(replace(bank.fitted, code_mixtures=mixtures)).save("m.aezoo")
    with pytest.raises(aezoo.AezooError, match=r"damaged.*mixture of codes"):
        aezoo.load("m.aezoo")
