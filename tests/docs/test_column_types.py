"""docs/column-types.md, run as it is written."""

import io
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import aezoo

PAGE = (Path(__file__).parents[2] / "docs/column-types.md").read_text(encoding="utf-8")
BLOCKS = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL))
OPINIONS = {"glad": ["lovely", "sturdy", "superb"], "cross": ["broken", "flimsy", "awful"]}


def reviews(rows, seed):
    """Only the sentences tell the classes apart, and no two of them are the same."""
    rng = np.random.default_rng(seed)
    labels = np.resize(list(OPINIONS), rows)
    texts = [
        f"the {rng.choice(['lamp', 'chair'])} is {rng.choice(OPINIONS[label])} after {day} days"
        for day, label in zip(rng.permutation(rows), labels, strict=True)
    ]
    return pd.DataFrame(
        {"price": rng.normal(20, 3, rows).round(2), "review": texts, "label": labels}
    )


@pytest.fixture(autouse=True)
def _as_on_the_page():
    Path("sentences.py").write_text(BLOCKS["python"])
    Path("registry.toml").write_text(BLOCKS["toml"])
    reviews(120, seed=0).to_csv("reviews.csv", index=False)
    reviews(40, seed=1).to_csv("new.csv", index=False)


def test_the_commands_on_the_page_learn_from_the_sentences_and_rank(cli):
    fit, predict, run = (cli(*shlex.split(line)[1:]) for line in BLOCKS["sh"].splitlines())
    assert 'column "review" has the type "sentences": 128 features' in fit.out + fit.err
    predicted = pd.read_csv(io.StringIO(predict.out))["prediction"]
    assert (predicted == pd.read_csv("new.csv")["label"]).mean() >= 0.9
    assert "logistic" in run.out
    board = aezoo.leaderboard()
    assert set(board["combination"]) == {"logistic", "residual-svd"}
    assert (board["accuracy"] > 0.75).all()  # where the price alone gives a half


def test_a_saved_model_answers_the_same_and_names_its_absent_plugin():
    model = aezoo.fit("reviews.csv", "residual-svd")
    model.save("reviews.aezoo")
    np.testing.assert_array_equal(
        aezoo.load("reviews.aezoo").class_scores("new.csv"), model.class_scores("new.csv")
    )
    Path("registry.toml").unlink()
    with pytest.raises(aezoo.AezooError, match=r'"review".*the plugin "sentences"') as refusal:
        aezoo.load("reviews.aezoo")
    assert "damaged" not in str(refusal.value)


def test_the_default_detector_finds_the_sentences_that_are_unlike_its_own():
    rows = reviews(240, seed=0)
    glad = rows[rows.label == "glad"].drop(columns="label")
    new = reviews(40, seed=1)
    scores = aezoo.ZooDetector().fit(glad).score_samples(new.drop(columns="label"))
    assert roc_auc_score(new.label == "glad", scores) > 0.75  # the price alone gives a half


def test_the_column_is_still_used_when_two_parts_are_pooled():
    aezoo.run("logistic", data={"train": "reviews.csv", "test": "new.csv"}, folds=2)
    assert aezoo.leaderboard()["accuracy"].item() >= 0.9


def test_an_option_that_names_the_column_overrules_its_type():
    assert "sentences" not in aezoo.fit("reviews.csv", "logistic", ignore_column="review").info()


def test_impute_leaves_the_column_alone():
    model = aezoo.fit("reviews.csv")
    rows = pd.read_csv("new.csv")
    rows.loc[0, ["price", "review"]] = np.nan
    filled = model.impute(rows)
    assert 10 < filled.price[0] < 30 and filled.review.equals(rows.review)


def test_what_needs_the_cells_back_declines_the_column_by_name(cli):
    model = aezoo.fit("reviews.csv", "residual-svd")
    with pytest.raises(aezoo.AezooError, match='column "review" has the type "sentences"'):
        model.reconstruct("new.csv")
    model.save("m.aezoo")
    for command in (
        "explain m.aezoo new.csv",
        "export m.aezoo -o m.onnx",
        "reconstruct m.aezoo new.csv -o drawn.csv",
        "sample m.aezoo -o drawn.csv",
    ):
        assert 'column "review" has the type "sentences"' in cli(*command.split(), status=2).err
    assert not Path("drawn.csv").exists()


@pytest.mark.parametrize("fault", ["np.nan * self.counts(cells)", "self.counts(cells[:1])"])
def test_features_that_a_model_cannot_use_are_blamed_on_the_type(fault):
    broken = BLOCKS["python"].replace("np.log1p(self.counts(cells))", fault)
    Path("sentences.py").write_text(broken)
    with pytest.raises(aezoo.AezooError, match='the type "sentences" must encode column "review"'):
        aezoo.fit("reviews.csv", "logistic")
