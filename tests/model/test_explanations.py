"""Which columns decided a row's class, and how that is shown."""

import json
import re
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import aezoo
from aezoo.kinds.tables.contributions import coalitions

# Each number column has mean 0 and deviation 1, so that prepared units are the table's own.
TREES = pd.DataFrame(
    {
        "height": [1.0, 1, -1, -1] * 5,
        "girth": [1.0, -1, 1, -1] * 5,
        "soil": ["clay", "clay", "sand", "sand"] * 5,
        "label": ["oak", "oak", "pine", "pine"] * 5,
    }
)


def interacting(present):
    return present[:, 0] * (1 + 2.0 * present[:, 1] * present[:, 2]) + 0.5 * present[:, 3] + 7


def test_exact_shapley_values_are_the_mean_gain_over_every_order():
    gains = np.zeros(4)
    for order in permutations(range(4)):
        joined = np.tri(5, 4, -1, dtype=bool)[:, np.argsort(order)]
        gains[list(order)] += np.diff(interacting(joined)) / 24
    present, shapley_values = coalitions(4, budget=16)
    np.testing.assert_allclose(shapley_values(interacting(present)), gains)
    assert not present[0].any()


def test_sampled_shapley_values_are_exact_for_pairs_and_keep_to_the_budget():
    present, shapley_values = coalitions(30, budget=100)
    values = present @ np.arange(30.0) + 4 * present[:, 0] * present[:, 1]
    assert len(present) <= 100 and not present[0].any()
    np.testing.assert_allclose(shapley_values(values), [2, 3, *range(2, 30)])


def test_contributions_are_each_columns_log_likelihood_ratio(naive_bayes, cli):
    naive_bayes(TREES)
    Path("new.csv").write_text("height,girth,soil\n0.750,3,sand\n,1,sand\n2,NA,peat\n")
    rows = json.loads(cli("explain", "m.aezoo", "new.csv", "--format", "json").out)
    assert [(row["sample"], row["prediction"]) for row in rows] == [
        ("1", "oak"),
        ("2", "pine"),
        ("3", "oak"),
    ]
    # ((h + 1)^2 - (h - 1)^2) / 2 = 2h for the height, and (2 - 0) / 2 for a one-hot soil.
    for row, (height, soil) in zip(rows, [(1.5, -1), (0, 1), (4, 0)], strict=True):
        expected = {"height": height, "girth": 0, "soil": soil}
        assert row["contributions"] == pytest.approx(expected, abs=1e-5)
    overall = {"height": 5.5 / 3, "soil": 2 / 3, "girth": 0}
    assert rows[0]["importance"] == pytest.approx(overall, abs=1e-5)

    text = re.sub(" +", " ", cli("explain", "m.aezoo", "new.csv").out)
    assert "+1.50 height 0.750 1 -1\n -1.00 soil sand clay sand\n" in text
    assert "0 height (empty) -1 1\n" in text
    assert "0 soil peat (new) clay sand\n" in text
    assert "1.83 height\n 0.67 soil\n" in text
    assert "importance" not in cli("explain", "m.aezoo", "new.csv", "--sample", 2).out

    cli("explain", "m.aezoo", "new.csv", "-o", "why.json")
    assert json.loads(Path("why.json").read_text()) == rows
    cli("explain", "m.aezoo", "new.csv", "--sample", 3, "-o", "why.csv")
    table = pd.read_csv("why.csv", dtype=str, keep_default_na=False)
    assert table[["value", "expected", "cell"]].to_numpy().tolist()[:3] == [
        ["2.0", "1.0", "2"],
        ["", "0.0", ""],
        ["peat", "clay", "peat"],
    ]


def test_the_baseline_is_the_priors_margin_and_balancing_removes_it(naive_bayes):
    model = naive_bayes(pd.concat([TREES, TREES[TREES["label"] == "oak"]]))
    [usual], [balanced] = (model.explain(TREES, [1], balanced=b).records() for b in (False, True))
    assert usual["baseline"] == pytest.approx(np.log(2), abs=1e-5)
    assert balanced["baseline"] == pytest.approx(0, abs=1e-5)
    assert balanced["contributions"] == pytest.approx(usual["contributions"], abs=1e-5)


def test_expectations_have_the_columns_own_sign_and_no_noise(naive_bayes):
    rates = TREES.assign(height=["10%", "20%", "50%", "60%"] * 5, girth=[1e-9, 0, 0, 3] * 5)
    text = re.sub(" +", " ", naive_bayes(rates).explain(rates, [1]).text())
    assert "height 10% 15% 55%\n" in text
    assert "girth 1e-9 0 1.5\n" in text


def decided_by_one_column(rows, columns, seed=0):
    """Only column 7 tells the classes apart."""
    x = np.random.default_rng(seed).normal(size=(rows, columns))
    y = np.arange(rows) % 2
    x[:, 7] += 6 * y
    return x, y


@pytest.mark.parametrize(
    ("kind", "columns"), [("logistic", 12), ("naive-bayes", 1500), ("residual-mixture", 12)]
)
def test_the_deciding_column_leads_and_the_parts_add_up_whatever_the_company(
    kind, columns, naive_bayes
):
    model = aezoo.fit(decided_by_one_column(max(200, columns), columns), kind)
    x, _ = decided_by_one_column(4, columns, seed=1)
    rows = model.explain(x, [1, 2, 3, 4]).records()
    for row, scores in zip(rows, model.class_scores(x), strict=True):
        assert next(iter(row["contributions"])) == "x7"
        total = sum(row["contributions"].values()) + row["other_columns"] + row["baseline"]
        assert total == pytest.approx(np.ptp(scores), abs=1e-3)
    assert model.explain(x, [3]).records() == rows[2:3]


def test_with_one_class_the_odd_column_favours_the_alarm():
    x = np.random.default_rng(0).normal(size=(200, 4))
    model = aezoo.fit((x, ["good"] * 200))
    [row] = model.explain(np.array([[0, 0, -7.0, 0]]), [1]).records()
    assert max(row["contributions"], key=row["contributions"].get) == "x2"
    assert row["contributions"]["x2"] > 0


def test_importance_is_taken_from_the_whole_file(naive_bayes):
    # The contribution of a height h is 2h, and the heights rise evenly from 0 to 10.
    rows = pd.DataFrame({"height": np.linspace(0, 10, 20_000), "girth": 0.0, "soil": None})
    [row, *_] = naive_bayes(TREES).explain(rows).records()
    assert row["importance"]["height"] == pytest.approx(10, rel=0.02)


def test_more_rows_can_be_explained_than_drawn_and_there_is_a_limit(naive_bayes):
    model, rows = naive_bayes(TREES), pd.concat([TREES] * 3)
    assert len(model.explain(rows, range(1, 61)).records()) == 60
    with pytest.raises(aezoo.AezooError, match="the limit is 1,000"):
        model.explain(rows, range(1, 1002))


def test_on_titanic_sex_is_named_where_it_decides(real_data):
    model = aezoo.fit(real_data / "tables/titanic/train.csv")
    rows = pd.read_csv(real_data / "tables/titanic/test.csv")
    flipped = rows.assign(Sex=rows["Sex"].map({"male": "female", "female": "male"}))
    decided = model.predict(rows)["prediction"] != model.predict(flipped)["prediction"]
    records = model.explain(rows, np.flatnonzero(decided) + 1).records()
    assert np.mean(["Sex" in list(row["contributions"])[:3] for row in records]) >= 0.85
