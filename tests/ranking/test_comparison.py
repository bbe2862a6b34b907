import json

import numpy as np
import pytest

from aezoo.errors import AezooError
from aezoo.ranking import compare


def test_the_difference_is_given_in_all_by_class_and_by_row(runs):
    runs.classifier("a", [1])
    runs.classifier("b", range(0, 80, 4))
    (result,) = json.loads(compare(runs.store, "a", "b").render("json"))
    accuracy = result["metrics"]["accuracy"]
    assert 0 < accuracy["low"] < accuracy["difference"] == pytest.approx(19 / 200)
    assert result["better"] == "a"
    by_class = {row["class"]: row["difference"] for row in result["by_class"]}
    assert by_class == pytest.approx({"a": 20 / 50, "b": -1 / 50, "c": 0, "d": 0})
    assert result["disagreements"][:2] == [
        {"row": 1, "label": "a", "a": "a", "b": "b"},
        {"row": 2, "label": "b", "a": "c", "b": "b"},
    ]
    assert "A is right on 20, B on 1, and neither on 0." in compare(runs.store, "a", "b").render()


def test_a_small_gap_names_no_winner(runs):
    runs.classifier("a", [1])
    runs.classifier("b", [2, 3])
    assert "cannot be told apart by accuracy" in compare(runs.store, "a", "b").render()


def test_repeats_vote_on_each_row(runs):
    for seed, wrong in enumerate([[0], [7], [7]]):
        runs.classifier("a", wrong, seed=seed)
    runs.classifier("b", [])
    (result,) = compare(runs.store, "a", "b").objects()
    assert [one["row"] for one in result["disagreements"]] == [8]


def test_the_lower_error_wins_without_labels(runs):
    errors = np.linspace(0.1, 0.2, 50)
    runs.add("a", {"reconstruction_mse": 2 * errors})
    runs.add("b", {"reconstruction_mse": errors})
    (result,) = compare(runs.store, "a", "b").objects()
    assert (result["better"], result["by_class"], result["disagreements"]) == ("b", [], None)


def test_a_leader_with_failed_seeds_does_not_win(runs):
    runs.classifier("a", [])
    runs.add("a", status="failed", seed=1)
    runs.classifier("b", range(90))
    assert "No verdict" in compare(runs.store, "a", "b").render()


def test_a_part_of_a_variant_picks_it(runs):
    for variant in ("sae.width=8", "sae.width=80", "sae.depth=2"):
        runs.classifier("sae", [], variant=variant)
    (result,) = compare(runs.store, "sae sae.width=8", "sae depth").objects()
    assert (result["a"], result["b"]) == ("sae sae.width=8", "sae sae.depth=2")
    with pytest.raises(AezooError, match=r'could be any of "sae sae\.width=8", '):
        compare(runs.store, "sae width", "sae depth")


def test_each_shared_condition_is_compared_unless_one_is_picked(runs, monkeypatch, tmp_path):
    for noise in (0, 0.5):
        runs.classifier("a", [], test_noise=noise)
        runs.classifier("b", [], test_noise=noise)
    runs.store.root.rename(tmp_path / "aezoo-runs")
    monkeypatch.chdir(tmp_path)
    assert [one["test_noise"] for one in compare("a", "b").objects()] == [0, 0.5]
    assert [one["test_noise"] for one in compare("a", "b", test_noise=0).objects()] == [0]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("mlp", "both sides"),
        ("elsewere", 'Did you mean "elsewhere"'),
        ("elsewhere", "no finished runs on the same data"),
        ("pca", "do not both have a score"),
    ],
)
def test_an_impossible_comparison_says_why(runs, other, message):
    runs.classifier("mlp", [])
    runs.classifier("elsewhere", [], data_hash="other rows")
    runs.add("pca", {"reconstruction_mse": np.ones(200)})
    with pytest.raises(AezooError, match=message):
        compare(runs.store, "mlp", other)


def test_many_classes_with_awkward_names_fit_a_terminal(runs):
    classes = [f"\x1b[31m a rather long name for class number {i}" for i in range(100)]
    runs.classifier("a", [], classes=classes)
    runs.classifier("b", range(60), classes=classes)
    text = compare(runs.store, "a", "b").render()
    assert "\x1b" not in text
    assert max(map(len, text.splitlines())) <= 80
    assert "the 30 widest gaps of 100" in text
