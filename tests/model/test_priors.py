"""`--balanced`, and what `predict` says of a model that finds no rare class."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import aezoo
from aezoo.estimators import ZooClassifier


def rare_positives(rows, seed=0):
    rng = np.random.default_rng(seed)
    y = (np.arange(rows) % 20 == 0).astype(int)
    return rng.normal(size=(rows, 3)) + [0.8, 0.4, 0] * y[:, None], y


@pytest.fixture(scope="module")
def logistic():
    return aezoo.fit(rare_positives(1000), "logistic")


@pytest.mark.parametrize(("kind", "settings"), [("logistic", {}), ("mlp", {"mlp.epochs": 3})])
def test_balanced_probabilities_are_the_usual_ones_over_the_classes_shares(kind, settings):
    model, (x, _) = aezoo.fit(rare_positives(1000), kind, settings=settings), rare_positives(200, 1)
    expected = model.predict_proba(x) / [0.95, 0.05]
    expected /= expected.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(model.predict_proba(x, balanced=True), expected, rtol=1e-4)
    assert model.predict(x, balanced=True)["prediction"].tolist() == expected.argmax(1).tolist()
    assert model.class_scores(x, balanced=True).argmax(1).tolist() == expected.argmax(1).tolist()


def test_a_balanced_estimator_finds_the_rare_class_and_its_file_stays_balanced(cli):
    x, y = rare_positives(1000, 1)
    estimator = ZooClassifier("logistic", balanced=True).fit(*rare_positives(1000))
    assert estimator.predict(x)[y == 1].mean() > 0.5
    estimator.model_.save("m.aezoo")
    assert aezoo.load("m.aezoo").predict(x)["prediction"].tolist() == estimator.predict(x).tolist()
    assert "class priors: equal" in cli("info", "m.aezoo").out


def test_a_bank_has_no_priors_to_take_out(blobs, caplog):
    model = aezoo.fit(blobs, "residual-svd")
    assert (model.class_scores(blobs[0], balanced=True) == model.class_scores(blobs[0])).all()
    assert "changes nothing" in caplog.text


def test_a_file_without_class_sizes_cannot_be_balanced(logistic):
    old = aezoo.Model(replace(logistic.fitted, class_counts=()))
    with pytest.raises(aezoo.AezooError, match="Fit the model again"):
        old.predict(np.zeros((1, 3)), balanced=True)


def test_predict_shows_that_a_model_finds_no_rare_class(logistic, cli):
    logistic.save("m.aezoo")
    rows = pd.DataFrame({"x0": -2.0, "x1": -2.0, "x2": 0.0, "label": [0] * 19 + [1]})
    rows.to_csv("rows.csv", index=False)
    said = cli("predict", "m.aezoo", "rows.csv").err
    assert "accuracy 0.9500" in said
    assert "the commonest label alone would score 0.9500" in said
    assert "recall: 0 1.0000, 1 0.0000" in said
    rows.assign(x0=[-2.0] * 19 + [1], x1=[-2.0] * 19 + [1]).to_csv("rows.csv", index=False)
    assert "recall: 0 1.0000, 1 1.0000" in cli("predict", "m.aezoo", "rows.csv", "--balanced").err


def test_a_model_fitted_as_balanced_loses_its_priors_term(naive_bayes, cli):
    x, y = rare_positives(200)
    usual = naive_bayes((x, y)).class_scores(x)
    np.savez("rows.npz", x=x, y=y)
    cli("fit", "rows.npz", "--combination", "naive-bayes", "--balanced", "-o", "even.aezoo")
    balanced = aezoo.load("even.aezoo").class_scores(x)
    np.testing.assert_allclose(balanced, usual - np.log([0.95, 0.05]), atol=1e-5)
