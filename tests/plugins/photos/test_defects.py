"""`defects` behind a tiny network, its subspaces by themselves, and detectors' heat maps."""

import numpy as np
import pytest

import aezoo
from aezoo_plugins import defects
from aezoo_plugins.defects import Subspaces

BLOT = (40, 40, 40)


@pytest.fixture(scope="module")
def fit(tiny):
    settings = tiny("dinov2-patches") | {"patch-subspaces.rank": 4, "patch-subspaces.worst": 0.05}
    return lambda pictures: aezoo.fit(pictures, "defects", settings=settings)


@pytest.fixture(scope="module")
def model(fit, cloth):
    return fit(cloth(40))


def colourfulness(figure, panel):
    """(height, width) how far from grey each pixel of a heat map's panel is drawn."""
    return np.ptp(np.asarray(figure.axes[panel].images[0].get_array(), int), axis=2)


def test_the_threshold_from_good_pictures_passes_most_and_rejects_every_defect(model, cloth):
    good, bad = (
        model.predict(pictures, false_reject_rate=0.1)
        for pictures in (cloth(60, 1), cloth(5, 2, BLOT))
    )
    assert bad["rejected"].all() and 0 < good["rejected"].mean() <= 0.25
    assert bad["anomaly_score"].min() > good["anomaly_score"].max()


def test_four_good_pictures_are_enough_to_rank_and_to_show_defects(fit, cloth):
    few, new = fit(cloth(4)), np.concatenate([cloth(3, 1), cloth(3, 2, BLOT)])
    scores = few.anomaly_scores(new)
    assert scores[3:].min() > scores[:3].max()
    assert few.explain(new).full_size(5)[6:18, 30:42].min() > few.explain(new).scale[0]


def test_a_confirmed_defect_is_named_and_another_is_unknown(model, cloth):
    model.add_class(cloth(8, 3, BLOT), name="blot").save("grown.aezoo")
    grown, new = aezoo.load("grown.aezoo"), cloth(4, 4, BLOT)
    blots, stains, good = (
        grown.predict(pictures, false_reject_rate=0.1)["prediction"]
        for pictures in (new, cloth(4, 5, (0, 0, 255)), cloth(60, 1))
    )
    assert set(blots) == {"blot"} and set(stains) == {"unknown"}
    assert np.mean(good == "normal") >= 0.75
    assert np.array_equal(grown.explain(new[:2]).heat_maps, model.explain(new[:2]).heat_maps)


def test_good_pictures_teach_a_harmless_mark_away_and_a_defect_is_still_found(model, cloth):
    mark = (200, 200, 90)
    model.update(cloth(30, 3, mark), name="normal").save("updated.aezoo")
    before, after = (
        [
            each.predict(new, false_reject_rate=0.1)["rejected"].mean()
            for new in (cloth(30, 4, mark), cloth(30, 5), cloth(5, 6, (0, 0, 255)))
        ]
        for each in (model, aezoo.load("updated.aezoo"))
    )
    assert before[0] == 1 and max(after[:2]) < 0.3 and after[2] == 1


def test_a_good_part_looks_clean_whatever_it_is_shown_with(model, cloth, write_pictures):
    good = cloth(9, 1)
    typical = good[np.argsort(model.anomaly_scores(good))[3]]
    write_pictures("new", [typical, *cloth(1, 2, BLOT)])
    alone, together = model.explain("new", ["0.png"]), model.explain("new")
    assert alone.scale == together.scale
    figure = together.figure()
    clean, marked = colourfulness(figure, 1), colourfulness(figure, 3)
    assert clean.shape == marked.shape == (48, 48)
    assert clean.max() < 20 and marked[6:18, 30:42].min() > 100 and marked[30:, :20].max() < 20


@pytest.mark.parametrize(("count", "rank"), [(6, 4), (2048, 4), (6, 0)])
def test_the_model_keeps_no_patch_and_no_subspace_through_one(count, rank):
    rng = np.random.default_rng(0)
    patches = rng.normal(size=(count, 16)).astype(np.float32)
    for mean, axes in zip(*Subspaces.fit(patches, 8, rank, rng)[:2], strict=True):
        centred = patches - mean
        assert np.linalg.norm(centred - centred @ axes.T @ axes, axis=1).min() > 0.5


def test_nor_through_a_patch_of_a_picture_that_is_repeated():
    tokens = np.random.default_rng(0).normal(size=(1, 6, 6, 32)).astype(np.float32)
    data = aezoo.Batch(tokens.repeat(40, axis=0), np.zeros(40, int), None)
    model = defects.PatchSubspaces(context=0)._fitted(data, 0)
    for mean, axes in zip(model.means[0], model.axes[0], strict=True):
        centred = tokens.reshape(36, 32) - np.asarray(mean)[None]
        assert np.linalg.norm(centred - centred @ axes.T @ axes, axis=1).min() > 0.5


def test_a_few_far_patches_get_no_cluster_of_their_own():
    rng = np.random.default_rng(0)
    patches = rng.normal(size=(1024, 16)).astype(np.float32)
    patches[:2] += 100
    means = Subspaces.fit(patches, 8, 4, rng).means
    assert means.max() < 15


def test_a_residual_is_the_least_squares_distance_from_the_nearest_subspace():
    rng = np.random.default_rng(0)
    means, new = rng.normal(size=(2, 6)), rng.normal(size=(5, 6))
    axes = np.linalg.qr(rng.normal(size=(2, 6, 2)))[0]
    squares = [np.linalg.lstsq(a, (new - m).T)[1] for m, a in zip(means, axes, strict=True)]
    found = Subspaces(means, axes.transpose(0, 2, 1)).residuals(new)
    np.testing.assert_allclose(found, np.min(squares, axis=0), atol=0.02)


def test_a_fit_on_thousands_of_pictures_reads_few_and_one_at_a_time(monkeypatch, shrink):
    class Tokens:
        shape, read = (5000, 8, 8, 24), 0

        def __getitem__(self, row):
            self.read += 1
            return np.random.default_rng(int(row)).random(self.shape[1:], np.float32)

    data, sizes, fit = aezoo.Batch(Tokens(), np.zeros(5000, int), None), [], Subspaces.fit
    shrink(defects, _MOST_PATCHES=1024)
    monkeypatch.setattr(Subspaces, "fit", lambda x, *rest: sizes.append(len(x)) or fit(x, *rest))
    defects.PatchSubspaces()._fitted(data, 0)
    assert (data.x.read, sizes) == (256, [1024])


def test_a_decoders_errors_are_shown_where_the_picture_lies_within_its_margins(cloth):
    good = cloth(30)[:, :24, :24]
    model = aezoo.fit(good, "pca", normal="good", settings={"pca.components": 2})
    explained = model.explain(cloth(1, 2, BLOT, (0, 36))[:, :24])
    marked = colourfulness(explained.figure(), 1)
    assert marked.shape == (24, 48)
    assert marked[2:10, 38:46].min() > 100 and marked[:, :30].max() == 0
    uncalibrated = aezoo.fit((good, np.arange(30) % 2), "pca", settings={"pca.components": 2})
    with pytest.raises(aezoo.AezooError, match="--normal"):
        uncalibrated.explain(good)


def test_a_detector_of_whole_pictures_says_what_can_show_a_defect(cloth):
    good = cloth(12)[:, :4, :4]
    with pytest.raises(aezoo.AezooError, match="--combination defects"):
        aezoo.fit(good, "anomaly-neighbours").explain(good)


def test_a_detector_behind_the_picture_encoder_shows_what_raised_its_score(cloth, tiny):
    settings = tiny("dinov2") | {"anomaly-neighbours.encoder": "dinov2"}
    model = aezoo.fit(cloth(12), "anomaly-neighbours", settings=settings)
    heat = model.explain(cloth(1, 2, BLOT)).full_size(0)
    assert heat[6:18, 30:42].max() == heat.max()
