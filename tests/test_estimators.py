import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from aezoo import AezooError, ZooClassifier, ZooDetector, ZooTransformer


@parametrize_with_checks(
    [ZooClassifier(), ZooDetector(), ZooTransformer(settings={"autoencoder.epochs": 2})]
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.fixture
def table(blobs):
    x, y = blobs
    frame = pd.DataFrame(x, columns=list("abcdef")).assign(
        label=np.array(["north", "south"])[y % 2]
    )
    frame.loc[3, "a"] = np.nan
    return frame, np.array([10, 9, 100])[y]


def test_a_classifier_takes_text_columns_and_matches_them_by_name(table):
    frame, y = table
    classifier = ZooClassifier().fit(frame, y)
    assert classifier.classes_.tolist() == [9, 10, 100]
    assert "label=north" in classifier.model_.fitted.preparation.feature_names
    np.testing.assert_array_equal(classifier.predict(frame.iloc[:, ::-1]), y)
    np.testing.assert_array_equal(classifier.classes_[classifier.predict_proba(frame).argmax(1)], y)


def test_a_detector_calls_the_asked_share_of_new_normal_rows_outliers():
    rows = np.random.default_rng(0).normal(size=(1500, 3))
    detector = ZooDetector(false_reject_rate=0.2).fit(rows[:1000])
    assert 0.14 < np.mean(detector.predict(rows[1000:]) == -1) < 0.26
    assert detector.predict([[0, 0, 0], [0, 9, 0]]).tolist() == [1, -1]
    with pytest.raises(AezooError, match="is no detector"):
        ZooDetector("mlp").fit(rows)
    with pytest.raises(AezooError, match="Use ZooDetector"):
        ZooClassifier("anomaly").fit(rows, rows[:, 0] > 0)


def test_both_work_in_pipelines_searches_and_cross_validation(table):
    frame, y = table
    pipeline = make_pipeline(ZooTransformer("pca"), LogisticRegression())
    grid = {"zootransformer__settings": [{"pca.components": width} for width in (1, 4)]}
    search = GridSearchCV(pipeline, grid, cv=3).fit(frame, y)
    assert search.best_estimator_[0].transform(frame).shape[1] in (1, 4)
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    assert cross_val_score(ZooClassifier("residual-svd"), frame, y, cv=3).min() > 0.9


@pytest.mark.parametrize(
    "labels",
    [
        [" oak", "elm ", "ash"],
        ["cafe\u0301", "caf\u00e9", "caf\u00e9 "],
        ["", " ", "x" * 600],
        [1.0, 2.0, 30.0],
    ],
)
def test_a_classifier_returns_any_labels_exactly(blobs, labels):
    x, y = blobs[0], np.array(labels)[blobs[1]]
    classifier = ZooClassifier("residual-svd").fit(x, y)
    assert classifier.score(x, y) > 0.95
    assert classifier.model_.predict(x)["prediction"].tolist() == classifier.predict(x).tolist()


@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_a_classifier_takes_many_class_codes_with_few_rows_each():
    rows = np.arange(70) % 60
    x, y = np.eye(60)[rows], rows * 1000 + 7
    assert ZooClassifier("nearest-neighbour").fit(x, y).predict(x).tolist() == y.tolist()


def test_minus_one_on_most_rows_is_no_class_in_silence(blobs):
    x, y = blobs[0], np.unique(blobs[1], return_inverse=True)[1]
    few = np.where(np.arange(len(y)) % 7 < 2, y, -1)
    with pytest.raises(AezooError, match="unlabelled=-1"):
        ZooClassifier("nearest-neighbour").fit(x, few)
    assert -1 in ZooClassifier("nearest-neighbour", unlabelled="none").fit(x, few).classes_
    classifier = ZooClassifier("nearest-neighbour", unlabelled=-1).fit(x, few)
    assert classifier.classes_.tolist() == list(classifier.model_.fitted.label_values) == [0, 1, 2]
    assert classifier.score(x, y) > 0.9


@pytest.mark.parametrize("labels", [[10, 9, 100], ["oak", "Oak", " elm"]])
def test_partial_fit_takes_a_class_that_comes_late(blobs, labels):
    x, y, late = blobs[0], np.array(labels)[blobs[1]], blobs[1] == 1
    classifier = ZooClassifier().partial_fit(x[:60][~late[:60]], y[:60][~late[:60]], labels)
    assert classifier.classes_.tolist() == sorted(labels)
    assert not classifier.predict_proba(x)[:, sorted(labels).index(labels[1])].any()
    assert classifier.partial_fit(x[60:], y[60:]).score(x[:60], y[:60]) > 0.95
    assert classifier.model_.predict(x)["prediction"].tolist() == classifier.predict(x).tolist()


def test_partial_fit_is_offered_only_where_it_can_work(blobs):
    assert not hasattr(ZooClassifier("logistic"), "partial_fit")
    assert not hasattr(ZooDetector("autoencoder"), "partial_fit")
    x, y = blobs
    with pytest.raises(AezooError, match="all of one class"):
        ZooClassifier().partial_fit(x[y == 0], y[y == 0]).partial_fit(x, y)


def test_partial_fit_teaches_a_detector_normal_rows_and_faults():
    rows = np.random.default_rng(0).normal(size=(500, 3))
    harmless, faulty = rows[300:] + np.array([9, 0, 0]), rows[300:] / 3 + np.array([0, 2.5, 0])
    detector = ZooDetector().partial_fit(rows[:300])
    assert (detector.predict(harmless) == -1).all()
    caught = np.mean(detector.predict(faulty[40:]) == -1)
    detector.partial_fit(harmless[:40]).partial_fit(faulty[:40], np.full(40, -1))
    assert np.mean(detector.predict(harmless[40:]) == 1) > 0.85
    assert np.mean(detector.predict(faulty[40:]) == -1) > caught + 0.2
