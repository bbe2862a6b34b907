"""Rejecting, growing and explaining, for each kind of residual classifier."""

import numpy as np
import pandas as pd
import pytest

import aezoo

pytestmark = pytest.mark.optimised

KINDS = ["residual-svd", "residual-mixture", "residual-local"]


def draw(rows, classes="abc", seed=0):
    """Each class is a cigar along the first column, around a centre of its own."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(list(classes), rows)
    x = rng.normal(size=(len(labels), 6)) * [5, 1, 1, 1, 1, 1]
    x[np.arange(len(x)), [ord(label) - 96 for label in labels]] += 12
    return pd.DataFrame(x * 100, columns=list("uvwxyz")).assign(label=labels)


@pytest.fixture(scope="module", params=KINDS)
def model(request):
    return aezoo.fit(draw(300), request.param)


def rejected(model, rows):
    return model.predict(rows, false_reject_rate=0.05)["rejected"]


def test_about_the_asked_share_of_good_rows_is_rejected_and_none_unasked(model):
    fresh = draw(1000, seed=1)
    assert 0.025 < rejected(model, fresh).mean() < 0.08
    assert not model.predict(fresh)["rejected"].any()


def test_rows_of_an_unseen_class_are_rejected(model):
    assert rejected(model, draw(100, "d")).mean() > 0.95


def test_a_row_far_out_along_its_classs_own_axis_is_rejected(model):
    centre = draw(300, "a").drop(columns="label").mean().to_frame().T
    assert rejected(model, pd.concat([centre, centre.assign(u=1e4)])).tolist() == [False, True]


@pytest.mark.parametrize("kind", KINDS)
def test_one_class_makes_an_anomaly_detector(kind):
    detector = aezoo.fit(draw(300, "a"), kind)
    assert rejected(detector, draw(500, "a", seed=1)).mean() < 0.09
    assert rejected(detector, draw(100, "b")).mean() > 0.95


def test_adding_a_class_moves_no_other_score_and_keeps_rejection_calibrated(model):
    model.add_class(draw(300, "d", seed=2)).save("grown.aezoo")
    grown, fresh = aezoo.load("grown.aezoo"), draw(500, "abcd", seed=1)
    old = ["score:a", "score:b", "score:c"]
    assert grown.predict(fresh)[old].equals(model.predict(fresh)[old])
    assert (grown.predict(fresh)["prediction"] == fresh["label"]).mean() > 0.98
    assert rejected(grown, fresh).groupby(fresh["label"]).mean().between(0.01, 0.1).all()


def test_dropping_a_class_moves_no_other_score_and_its_rows_are_then_rejected(model):
    smaller, fresh = model.drop_class("b"), draw(100, seed=1)
    kept = ["score:a", "score:c"]
    assert smaller.predict(fresh).filter(like="score:").equals(model.predict(fresh)[kept])
    assert rejected(smaller, fresh)[fresh["label"] == "b"].mean() > 0.95


def test_changing_classes_refuses_what_makes_no_sense(model):
    with pytest.raises(aezoo.AezooError, match='already has the class "c"'):
        model.add_class(draw(20, "cd"))
    with pytest.raises(aezoo.AezooError, match="--name"):
        model.add_class(draw(20, "d").drop(columns="label"))
    with pytest.raises(aezoo.AezooError, match='Did you mean "a"'):
        model.drop_class("A")
    with pytest.raises(aezoo.AezooError, match="only class"):
        model.drop_class("a").drop_class("b").drop_class("c")
    assert model.add_class(draw(1, "d").drop(columns="label"), name="new").classes[-1] == "new"


def test_an_explanation_names_the_odd_column_in_its_own_units(model):
    row = draw(300, "a").drop(columns="label").mean().to_frame().T.assign(w=-500.0)
    table = model.explain(row).frame()
    worst = table[table["class"] == "a"].nlargest(1, "share").iloc[0]
    assert (table["class"][0], worst["column"]) == ("a", "w")
    assert worst["value"] == pytest.approx(-500)
    assert worst["difference"] == pytest.approx(worst["value"] - worst["expected"])
    assert -600 < worst["difference"] < -100


@pytest.mark.parametrize("kind", KINDS)
def test_probabilities_are_as_often_right_as_they_say(kind):
    def overlapping(rows, seed):
        rng = np.random.default_rng(seed)
        y = rng.integers(0, 2, rows)
        return rng.normal(size=(rows, 6)) + 0.6 * y[:, None], y

    x, y = overlapping(5000, 1)
    chances = aezoo.fit(overlapping(1500, 0), kind).predict_proba(x)
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    assert chances.max(axis=1).mean() == pytest.approx(
        np.mean(chances.argmax(axis=1) == y), abs=0.04
    )


def test_behind_a_supervised_encoder_rows_are_held_out_and_growth_says_so(tmp_path, caplog):
    (tmp_path / "registry.toml").write_text(
        "[models.sae1]\nepochs = 20\n"
        '[combinations.deep]\nencoder = "sae1"\nclassifier = "subspace-bank"'
    )
    model = aezoo.fit(draw(400), "deep")
    assert len(model.fitted.calibration.labels) == 200
    assert 0.02 < rejected(model, draw(1000, seed=1)).mean() < 0.1
    model.add_class(draw(50, "d"))
    assert 'encoder "sae1" stays as it was' in caplog.text


def test_an_ordinary_classifier_says_what_it_cannot_do(blobs):
    model = aezoo.fit(blobs, "logistic")
    for attempt in (
        lambda: model.predict(blobs[0], false_reject_rate=0.05),
        lambda: model.drop_class(0),
    ):
        with pytest.raises(aezoo.AezooError, match="residual classifier"):
            attempt()
