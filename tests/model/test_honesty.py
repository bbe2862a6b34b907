"""What the default table model says of itself holds on rows that it has not seen."""

import re

import numpy as np
import pandas as pd
import pytest

import aezoo

pytestmark = pytest.mark.optimised


def reported_accuracy(text):
    return float(re.search(r"held-out accuracy (\d\.\d+)", text)[1])


@pytest.fixture
def fit(caplog):
    def scored(data, *combination, **options):
        caplog.clear()
        with caplog.at_level("INFO", logger="aezoo"):
            model = aezoo.fit(data, *combination, score=True, **options)
        return model, reported_accuracy(caplog.text)

    return scored


def test_labels_of_pure_noise_get_a_chance_score_and_timid_probabilities(fit):
    rng, found = np.random.default_rng(0), []
    for _ in range(4):
        model, accuracy = fit((rng.normal(size=(100, 200)), rng.permutation(100) % 2))
        found.append(
            (accuracy, model.predict_proba(rng.normal(size=(128, 200))).max(axis=1).mean())
        )
    assert (np.mean(found, axis=0) < [0.58, 0.62]).all()


@pytest.mark.parametrize("combination", ["residual-mixture", "residual-svd"])
def test_repeated_rows_fool_neither_the_score_nor_the_threshold(fit, cases, combination):
    model, accuracy = fit(cases / "repeated_rows/repeated.csv", combination)
    answers = model.predict(cases / "repeated_rows/new.csv", false_reject_rate=0.05)
    assert 1 <= answers["rejected"].sum() <= 45
    assert accuracy < 0.95


@pytest.mark.parametrize(
    ("name", "options"), [("patient_id", {}), ("who", {"group_column": "who"})]
)
def test_a_subjects_rows_do_not_vouch_for_each_other(fit, name, options):
    rng = np.random.default_rng(0)

    def visits(count):
        subject = np.repeat(np.arange(count), 8)
        x = rng.normal(size=(count, 10))[subject] + 0.2 * rng.normal(size=(len(subject), 10))
        return pd.DataFrame(x).add_prefix("x").assign(**{name: subject, "label": subject % 2})

    model, accuracy = fit(visits(60), **options)
    assert accuracy < 0.7
    assert model.predict(visits(100), false_reject_rate=0.05)["rejected"].mean() < 0.15


@pytest.fixture(scope="module")
def birds():
    """The island gives the class away, and so, nearly, do the measurements."""
    rng = np.random.default_rng(0)
    y = rng.choice(3, 600, p=[0.6, 0.3, 0.1])
    x = rng.normal(size=(600, 3)) + 3 * np.eye(3)[y]
    table = pd.DataFrame(x, columns=["bill", "wing", "mass"])
    table = table.assign(island=np.array(["north", "south", "west"])[y], label=y)
    return aezoo.fit(table[:344]), table[:344], table[344:]


@pytest.mark.parametrize("island", [None, "east"])
def test_without_its_category_a_row_gets_bayes_answer_from_the_rest(birds, island):
    model, _, test = birds
    x = test[["bill", "wing", "mass"]].to_numpy()
    best = np.argmax(3 * x + np.log([0.6, 0.3, 0.1]), axis=1)
    probabilities = model.predict_proba(test.assign(island=island))
    assert np.mean(probabilities.argmax(axis=1) == best) > 0.93
    assert -np.log(probabilities[np.arange(len(test)), test["label"]]).mean() < 0.2


def test_a_new_category_is_strange_and_an_empty_cell_is_not(birds):
    model, _, test = birds
    new, empty = (
        model.predict(test.assign(island=each), false_reject_rate=0.05) for each in ("east", None)
    )
    assert new["rejected"].all() and empty["rejected"].mean() < 0.1


def test_a_row_with_nothing_in_it_gets_the_priors(birds):
    model, train, test = birds
    nothing = test[:1].assign(bill=np.nan, wing=np.nan, mass=np.nan, island=None)
    shares = train["label"].value_counts(normalize=True).sort_index()
    np.testing.assert_allclose(model.predict_proba(nothing)[0], shares, rtol=1e-5)


def test_adding_and_dropping_a_class_moves_no_score_of_a_row_with_gaps(birds):
    model, train, test = birds
    rows = test.assign(wing=test["wing"].where(test.index % 2 == 0))
    before, fewer = model.class_scores(rows), model.drop_class(0)
    again = fewer.add_class(train[train["label"] == 0].assign(mass=np.nan))
    np.testing.assert_array_equal(fewer.class_scores(rows), before[:, 1:])
    np.testing.assert_array_equal(again.class_scores(rows)[:, :2], before[:, 1:])


def test_common_new_categories_do_not_use_up_the_reject_rate():
    rng = np.random.default_rng(0)
    y = np.arange(1200) % 2
    towns = [f"t{each}" for each in np.where(rng.random(1200) < 0.8, 0, np.arange(1200))]
    table = pd.DataFrame({"x": rng.normal(size=1200) + 3 * y, "town": towns, "label": y})
    model = aezoo.fit(table[:600], category_column="town")
    assert 0.01 < model.predict(table[600:], false_reject_rate=0.05)["rejected"].mean() < 0.1


def test_new_mice_score_as_fit_reports(fit, real_data):
    model, accuracy = fit(real_data / "tables/mice/train.csv")
    assert accuracy <= 0.92
    rejected = model.predict(real_data / "tables/mice/test.csv", false_reject_rate=0.05)["rejected"]
    assert rejected.mean() <= 0.15


def test_large_clumpy_classes_keep_the_reject_rate_whether_fitted_or_added():
    rng = np.random.default_rng(0)
    centres, spreads = rng.normal(size=(3, 40, 4)), rng.lognormal(-4, 1.5, (3, 40, 4))

    def rows(label, count):
        clump = rng.integers(0, 40, count)
        x = rng.normal(centres[label, clump], spreads[label, clump])
        return x, np.full(count, label)

    x, y = map(np.concatenate, zip(rows(0, 8000), rows(1, 8000), strict=True))
    model = aezoo.fit((x, y), settings={"mixture.scalings": ["standard"]}).add_class(rows(2, 8000))
    for label in range(3):
        rejected = model.predict(rows(label, 4000)[0], false_reject_rate=0.05)["rejected"]
        assert rejected.mean() == pytest.approx(0.05, abs=0.02)


@pytest.mark.parametrize("seed", [0, 2])
def test_shuttles_reject_rate_does_not_depend_on_the_seed(real_data, seed):
    model = aezoo.fit(real_data / "shuttle", seed=seed)
    rejected = model.predict(real_data / "shuttle", false_reject_rate=0.05)["rejected"]
    assert rejected.mean() == pytest.approx(0.05, abs=0.015)
