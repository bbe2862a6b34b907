"""`residual-photos` behind a tiny network, and its classifier by itself."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import aezoo
from aezoo_plugins.residual.ridge import RidgeSubspaces

RED, BLUE, GREEN = (230, 30, 30), (30, 30, 230), (30, 200, 30)
PLACES = [(top, left) for top in (0, 18, 36) for left in (0, 18, 36)]


@pytest.fixture(scope="module")
def squares(cloth):
    """Nine pictures of each colour, with the square in each of nine places."""

    def make(*colours, seed=0):
        placed = [(colour, at) for colour in colours for at in PLACES]
        return np.concatenate([cloth(1, (seed, i), *each) for i, each in enumerate(placed)])

    return make


@pytest.fixture(scope="module")
def model(squares, tiny):
    x = np.concatenate([squares(RED, BLUE, seed=seed) for seed in (0, 1)])
    y = np.tile(np.repeat(["red", "blue"], 9), 2)
    return aezoo.fit((x, y), "residual-photos", settings=tiny("dinov2"))


def test_it_rejects_an_unknown_class_until_that_is_added_from_five_pictures(model, squares):
    new = squares(RED, BLUE, GREEN, seed=2)
    answers = model.predict(new, false_reject_rate=0.1)
    assert answers["prediction"][:18].tolist() == ["red"] * 9 + ["blue"] * 9
    assert answers["rejected"][18:].all() and answers["rejected"][:18].mean() < 0.3
    grown = model.add_class(squares(GREEN)[::2], name="green")
    assert grown.predict(new)["prediction"].tolist() == ["red"] * 9 + ["blue"] * 9 + ["green"] * 9
    assert np.array_equal(grown.class_scores(new)[:, :2], model.class_scores(new))
    assert '"green"' in grown.info().partition("Too small to summarise")[2]


def test_the_square_that_decides_is_the_hottest_region(model, cloth):
    places = (0, 36), (36, 0), (18, 18)
    pictures = [cloth(1, 5, colour, at) for colour in (RED, BLUE) for at in places]
    explained = model.explain(np.concatenate(pictures))
    assert explained.classes[:, 0].tolist() == ["red"] * 3 + ["blue"] * 3
    for index, (top, left) in enumerate(2 * places):
        y, x = np.unravel_index(explained.full_size(index).argmax(), (48, 48))
        assert top <= y < top + 12 and left <= x < left + 12
    drawn = np.asarray(explained.figure().axes[1].images[0].get_array(), int)
    redness = drawn[..., 0] - drawn[..., 2]
    assert redness[:12, 36:].mean() > 80 and np.median(np.abs(redness)) < 20


def test_a_square_of_the_runner_up_speaks_against_the_best_class(model, cloth):
    [picture] = cloth(1, 6, RED, (0, 0))
    picture[36:42, 36:42] = BLUE
    explained = model.explain(picture[None])
    heat = explained.full_size(0)
    assert explained.classes[0].tolist() == ["red", "blue"]
    assert heat[:12, :12].mean() > 0 > heat[36:42, 36:42].mean() and heat.min() == heat[36:42].min()


def test_the_encoder_holds_nothing_of_its_pictures_and_draws_only_a_thumbnail(model, tiny, cloth):
    other = aezoo.fit((cloth(2, 9), ["a", "b"]), "residual-photos", settings=tiny("dinov2"))
    ours, theirs = (each.fitted.chain.stages["dinov2"].weights for each in (model, other))
    assert all(np.array_equal(ours[name], theirs[name]) for name in ours)
    # Even a picture's own code, which a class of one picture gives away, has none of its detail.
    noise = np.random.default_rng(0).integers(0, 256, (1, 32, 32, 3), np.uint8)
    drawn = model.fitted.chain.stages["dinov2"].apply("decode", model.encode(noise))
    assert np.corrcoef(drawn.ravel(), noise.ravel())[0, 1] < 0.3


def test_every_command_works_on_a_file_whose_weights_have_gone(
    cli, network, squares, write_pictures
):
    shutil.copytree(network, "net")
    for name, colour in (("red", RED), ("blue", BLUE)):
        write_pictures(f"data/{name}", squares(colour))
    settings = "--set", "dinov2.weights=net", "--set", "dinov2.side=32"
    cli("fit", "data", "--combination", "residual-photos", *settings, "-o", "m.aezoo")
    shutil.rmtree("net")
    assert cli("predict", "m.aezoo", "data/red").out.count(",red,") == 9
    assert "explain" in cli("info", "m.aezoo").out
    assert "accuracy" in cli("evaluate", "m.aezoo", "data").out
    cli("explain", "m.aezoo", "data/red", "--sample", "0.png", "-o", "why.html")
    cli("embed", "m.aezoo", "data/red", "-o", "codes.csv")
    cli("drop-class", "m.aezoo", "blue", "-o", "fewer.aezoo")
    cli("add-class", "fewer.aezoo", "data/blue", "--name", "blue", "-o", "again.aezoo")
    cli("reconstruct", "again.aezoo", "data/red", "-o", "drawn")
    drawn = np.asarray(Image.open(min(Path("drawn").rglob("*0*.png"))), float)
    redness = drawn[..., 0] - drawn[..., 2]
    assert redness[:6, :6].mean() > 50 > redness[-6:, -6:].mean()


def fitted(x, y, subjects=None, **settings):
    ctx = SimpleNamespace(subjects=lambda _: np.arange(len(x)) if subjects is None else subjects)
    x = np.float32(x)
    return RidgeSubspaces(**settings).fit(aezoo.Batch(x, y, x), ctx)


def test_a_code_that_one_subject_repeats_counts_once():
    x, y = np.random.default_rng(0).normal(size=(20, 8)), np.arange(20) % 2
    rows = np.arange(20).repeat([100] + [1] * 19)
    once, repeated = fitted(x, y), fitted(x[rows], y[rows], subjects=rows)
    np.testing.assert_array_equal(repeated.parts()[1].means, once.parts()[1].means)


def test_the_score_is_the_logarithm_of_a_ridge_regressions_loss():
    rng, y = np.random.default_rng(0), np.arange(20) % 2
    x = rng.normal(size=(20, 30)) + y[:, None]
    new = x.mean(axis=0) + 0.5 * rng.normal(size=(4, 30))
    found = aezoo.apply(fitted(x, y, whitening=0, ridge=0.1).class_scores, np.float32(new))
    z, asked = (rows - x.mean(axis=0) for rows in (x, new))
    z, asked = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (z, asked))
    for label in (0, 1):
        rows, targets = (each - z[y == label].mean(axis=0) for each in (z[y == label], asked))
        penalty = np.sqrt(0.1 * np.sum(rows**2)) * np.eye(10)
        loss = np.linalg.lstsq(np.vstack([rows.T, penalty]), np.pad(targets.T, ((0, 10), (0, 0))))[
            1
        ]
        np.testing.assert_allclose(found[:, label], 0.9 / np.sqrt(10) - np.log(loss), atol=1e-4)


def test_the_allowance_lets_a_class_of_three_rows_win_beside_large_ones():
    rng = np.random.default_rng(0)
    means, deviations = 0.25 * rng.normal(size=(3, 200)), 3 / np.arange(1, 201) ** 0.4

    def rows(y):
        return np.float32(means[y] + deviations * rng.normal(size=(len(y), 200)))

    y, asked = np.repeat([0, 1, 2], [40, 40, 3]), np.arange(150) % 3
    x, new = rows(y), rows(asked)
    without, with_it = (
        np.mean(aezoo.apply(fitted(x, y, **settings).class_scores, new).argmax(axis=1) == asked)
        for settings in ({"allowance": 0}, {})
    )
    assert with_it > without + 0.05


def test_a_merged_class_scores_as_one_that_was_fitted_on_all_its_rows():
    rng, y = np.random.default_rng(0), np.arange(40) % 2
    x, new = (np.float32(rng.normal(size=(40, 30)) + y[:, None]) for _ in range(2))
    first, recipe = fitted(x[:14], y[:14], whitening=0), RidgeSubspaces()

    def refitted(rows):
        ctx = SimpleNamespace(subjects=lambda data: np.arange(len(data.x)))
        return recipe.refit(first, aezoo.Batch(x[rows], y[rows], x[rows]), ctx)

    merged, whole = first.merge(refitted(slice(14, None))), refitted(slice(None))
    np.testing.assert_allclose(merged.class_scores(new), whole.class_scores(new), atol=0.01)
