import jax
import numpy as np
import pytest
from scipy import ndimage
from sklearn.neighbors import KNeighborsClassifier

import aezoo
from aezoo import Batch, Spec
from aezoo.pipeline.cache import StageCache
from aezoo.pipeline.fitter import Fitter
from aezoo_plugins.gradients import Gradients, deskewed, edge_strengths

SIDE = 20


def fitted(x, y=None, **settings):
    recipe, x = Gradients(**settings), x.astype(np.float32)
    spec = Spec(x.shape[1:], x.shape[1:], 2, bounded=True)
    blueprint, fit = Fitter(StageCache(), 0).fit("gradients", recipe, spec, Batch(x, y, x), None)
    return blueprint.restore(fit.weights)


def bars(leans, shifts, widths):
    """Soft upright bars, as (n, SIDE, SIDE, 1)."""
    rows, columns = np.indices((SIDE, SIDE)) - (SIDE - 1) / 2
    pictures = [
        np.exp(-(((columns - shift - lean * rows) / width) ** 2) - (rows / 6) ** 4)
        for lean, shift, width in np.broadcast(leans, shifts, widths)
    ]
    return np.array(pictures, np.float32)[..., None]


def test_directions_share_out_scipys_sobel_gradient():
    picture = np.random.default_rng(0).random((7, 9), np.float32)
    found = np.asarray(jax.jit(edge_strengths, static_argnums=1)(picture[None, None], 8))[0]
    down, across = (ndimage.sobel(picture, axis, mode="nearest") / 8 for axis in (0, 1))
    np.testing.assert_allclose(found.sum(axis=0), np.hypot(down, across), atol=1e-6)
    nearest = np.round(np.arctan2(down, across) / (np.pi / 4)) + 4
    assert np.array_equal(found.argmax(axis=0), nearest % 8)


@pytest.mark.parametrize("paper", [0, 1], ids=["light on dark", "dark on light"])
def test_deskewing_centres_a_leaning_bar_and_stands_it_up_at_the_standard_height(paper):
    leaning = np.abs(paper - bars([0.4], 2, 2)).transpose(0, 3, 1, 2)
    ink = np.abs(paper - np.asarray(jax.jit(deskewed)(leaning))).ravel()
    places = np.indices((SIDE, SIDE)).reshape(2, -1)
    np.testing.assert_allclose(np.average(places, axis=1, weights=ink), (SIDE - 1) / 2, atol=0.1)
    (tall, lean), _ = np.cov(places, aweights=ink, ddof=0)
    assert lean / tall == pytest.approx(0, abs=0.02)
    assert np.sqrt(tall) / SIDE == pytest.approx(0.22, abs=0.01)


def test_it_deskews_when_the_lean_is_noise_and_not_when_it_is_the_class():
    rng, y = np.random.default_rng(0), np.arange(40) % 2
    shifts = rng.uniform(-3, 3, 40)
    assert fitted(bars(rng.uniform(-0.6, 0.6, 40), shifts, 1.6 + 0.5 * y), y).deskew[...]
    assert not fitted(bars(0.8 * y - 0.4, shifts, rng.uniform(1.5, 2, 40)), y).deskew[...]


def test_it_reads_labels_only_to_choose_whether_to_deskew():
    assert aezoo.uses_labels(Gradients())
    assert not aezoo.uses_labels(Gradients(deskew=False))


def test_colours_of_equal_brightness_are_told_apart():
    rng, y = np.random.default_rng(0), np.arange(60) % 2
    x = bars(*rng.uniform([-0.5, -3, 1.5], [0.5, 3, 3], (60, 3)).T) * np.eye(3)[y][:, None, None]
    codes = aezoo.apply(fitted(x, deskew=False).encode, x.astype(np.float32))
    assert KNeighborsClassifier(1).fit(codes[:40], y[:40]).score(codes[40:], y[40:]) >= 0.9


def test_new_pictures_are_decoded_far_better_than_by_the_mean():
    x = bars(*np.random.default_rng(0).uniform([-0.5, -3, 1], [0.5, 3, 2], (80, 3)).T)
    model = fitted(x[:40], deskew=False)
    drawn = aezoo.apply(model.decode, aezoo.apply(model.encode, x[40:]))
    assert np.mean((drawn - x[40:]) ** 2) < 0.25 * x.var(axis=0).mean()


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 50, 4), (150, 97, 3)])
def test_any_size_gives_a_short_code_that_decodes_to_that_size(shape):
    x = np.random.default_rng(0).random((4, *shape), np.float32)
    model = fitted(x, deskew=True)
    codes = aezoo.apply(model.encode, x)
    assert codes.shape[1] < 1000
    assert np.isfinite(codes).all()
    assert aezoo.apply(model.decode, codes).shape == x.shape


def test_a_table_is_refused():
    with pytest.raises(aezoo.Unsuitable, match="needs pictures"):
        fitted(np.zeros((5, 3)), deskew=False)
