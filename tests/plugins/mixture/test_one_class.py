"""The detectors `anomaly` and `anomaly-local`."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import genpareto
from sklearn.metrics import roc_auc_score

import aezoo
from aezoo import Spec
from aezoo.training import inference
from aezoo_plugins.mixture.class_rows import ClassRows
from aezoo_plugins.mixture.classifier import MixtureClassifier
from aezoo_plugins.mixture.density import MANY_GAPS, ScaledRows, completed
from aezoo_plugins.mixture.detectors import Marginals, trimmed
from aezoo_plugins.mixture.scaling import Stretch


def plant(count, seed):
    """Twelve readings, of which the second follows the first; a category; and a constant."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.normal(size=(count, 12))).add_prefix("x")
    rows["x1"] = rows["x0"] + 0.05 * rows["x1"]
    return rows.assign(line=rng.choice(["a", "b", "c"], count), voltage=230.0)


@pytest.fixture(scope="module", params=["anomaly", "anomaly-local"])
def model(request):
    rows = plant(400, 0)
    rows.loc[:20, ["x5", "line"]] = None
    return aezoo.fit(rows, request.param)


@pytest.fixture(scope="module")
def new():
    return plant(256, 1)


def rejected(model, rows):
    return model.predict(rows, false_reject_rate=0.05)["rejected"].mean()


def test_about_the_promised_share_of_normal_rows_is_rejected(model, new):
    assert 0.02 < rejected(model, new) < 0.09


def test_a_broken_relation_is_caught_though_each_cell_is_usual(model, new):
    assert rejected(model, new.assign(x1=new["x1"] + 1)) > 0.9


@pytest.mark.parametrize("change", [{"line": "d"}, {"voltage": 231.0}])
def test_a_value_without_precedent_scores_as_strange(model, new, change):
    usual = np.quantile(model.anomaly_scores(new), 0.99)
    assert model.anomaly_scores(new.assign(**change)).min() > usual


def test_empty_cells_raise_no_alarm_and_hide_no_other(model, new):
    emptied = new.assign(x1=None, line=None, voltage=None)
    assert rejected(model, emptied) < 0.09
    assert rejected(model, emptied.assign(x7=7.0)) > 0.9


def test_an_empty_cell_is_filled_from_the_column_that_it_follows(model, new):
    filled = model.impute(new.assign(x1=np.nan))["x1"]
    assert np.std(filled - new["x1"]) < 0.3


def test_a_confirmed_fault_that_only_breaks_a_relation_is_named(model, new):
    def faulty(rows):
        return rows.assign(x1=rows["x1"] + 1)

    grown = model.add_class(faulty(plant(100, 2)), name="fault")
    for rows, label in (new, "normal"), (faulty(new), "fault"):
        assert (grown.predict(rows, false_reject_rate=0.05)["prediction"] == label).mean() > 0.9


def test_a_few_rows_are_answered_without_compiling(new, monkeypatch):
    monkeypatch.setattr(inference, "_compiled", None)
    model = aezoo.fit(plant(100, 0), "anomaly")
    assert np.isfinite(model.anomaly_scores(new.assign(x3=np.nan))).all()


def test_many_rows_with_gaps_are_scored_in_one_compiled_call_as_a_few_are(new, monkeypatch):
    model, rows = aezoo.fit(plant(100, 0), "anomaly"), new[:16].assign(x0=None, x7=None)
    expected, calls, answers = model.predict(rows), [], inference._Compiled.answers
    monkeypatch.setattr(MixtureClassifier, "runs_in_numpy", lambda *_: False)
    monkeypatch.setattr(inference._Compiled, "answers", lambda *a: calls.append(1) or answers(*a))
    pd.testing.assert_frame_equal(model.predict(rows), expected, atol=1e-3)
    assert len(calls) == 1


def test_a_lone_category_stands_out_in_one_file():
    rows = plant(200, 0)
    rows.loc[77, "line"] = "d"
    assert aezoo.outliers(rows, "anomaly-robust")["anomaly_score"].argmax() == 77


@pytest.mark.parametrize(("first", "second"), [("xy", "pq"), ([1, 2], [5, 7])])
def test_in_a_table_of_few_patterns_the_lone_one_stands_out(first, second):
    rows = pd.DataFrame({"a": [*first] * 30 + [first[0]], "b": [*second] * 30 + [second[1]]})
    assert aezoo.outliers(rows, "anomaly-robust")["anomaly_score"].argmax() == 60


def test_a_tight_group_of_outliers_among_the_training_rows_hides_no_others(rng):
    def outliers(count):
        return rng.normal(3, 0.3, (count, 8))

    train, good, bad = rng.normal(size=(600, 8)), rng.normal(size=(200, 8)), outliers(50)
    train[:18] = outliers(18)

    def area(trim):
        settings = {"one-class-mixture.trim": trim}
        scores = aezoo.fit(train, "anomaly", settings=settings).anomaly_scores(
            np.vstack([good, bad])
        )
        return roc_auc_score(np.arange(250) >= 200, scores)

    assert area(0) < 0.9 and area(0.1) > 0.999


def test_one_vast_training_value_does_not_blind_its_column(rng):
    train, new = rng.normal(size=(300, 6)), rng.normal(size=(100, 6))
    train[0, 2], new[:, 2] = 99_999, 6
    assert rejected(aezoo.fit(train, "anomaly"), new) > 0.9


def test_trimming_spares_a_long_tail_and_a_row_that_is_repeated_often(rng):
    skewed = rng.exponential(size=(1000, 3)).astype(np.float32)
    counts = np.append(np.ones(1000), 100)
    own = ClassRows(np.vstack([skewed, np.float32([[50, 0, 0]])]), counts, counts)
    kept = trimmed(own, 0.1, 2.3)
    assert len(kept.rows) > 980 and kept.counts[-1] == 100


def test_a_cell_scores_minus_the_log_of_its_pareto_tail():
    x = np.arange(101, dtype=np.float32)[:, None]
    marginals = Marginals.of(Spec((1,), (1,)), 1, [ClassRows(x, *np.ones((2, 101), np.float32))])
    scale = 55 / 101 / 0.1  # the rows lie 1 + 2 + ... + 10 beyond each decile
    expected = -genpareto(0.3, scale=scale).logsf([0, 30, 15])
    np.testing.assert_allclose(marginals(np.float32([[50], [120], [-5]]))[:, 0], expected, 1e-5)


def test_gaps_are_completed_with_their_gaussian_conditional_means(rng):
    axes, factors = (np.linalg.qr(rng.normal(size=(6, 6)))[0][:2] for _ in range(2))
    stretch, factors = Stretch(axes, np.array([0.2, 3.0])), 0.95 * factors
    u, centre = rng.normal(size=(1, 6)), rng.normal(size=6)
    u[0, :3] = np.nan
    found = completed(ScaledRows.of(u, stretch, MANY_GAPS), stretch(centre[None]), factors[None])
    matrix = stretch(np.eye(6))
    covariance = np.linalg.inv(matrix @ (np.eye(6) - factors.T @ factors) @ matrix)
    mean = centre[:3] + covariance[:3, 3:] @ np.linalg.solve(
        covariance[3:, 3:], (u[0] - centre)[3:]
    )
    np.testing.assert_allclose(stretch.inverse(found)[0], [*mean, *u[0, 3:]], atol=1e-5)
