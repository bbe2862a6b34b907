import csv
import io
import json
import subprocess
import sys

import numpy as np
import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len

from aezoo.errors import AezooError
from aezoo.metrics import Score
from aezoo.ranking import Leaderboard, leaderboard
from aezoo.records import Measurement
from aezoo.records.record import Tuning


def listed(runs, **options):
    return json.loads(Leaderboard.of(runs.store, **options).render("json"))


def column(runs, key, **options):
    return {row["combination"]: row[key] for row in listed(runs, **options)}


def text(runs, **options):
    return " ".join(Leaderboard.of(runs.store, **options).render().split())


def test_close_rows_share_a_rank_and_the_next_counts_them_both(runs):
    runs.classifier("poor", range(60))
    runs.classifier("good", range(10))
    runs.classifier("as-good", range(3, 14))
    assert list(column(runs, "rank").items()) == [("good", 1), ("as-good", 1), ("poor", 3)]


def test_pairing_splits_rows_whose_intervals_overlap(runs):
    runs.classifier("a", range(40))
    runs.classifier("b", range(52))
    a, b = listed(runs)
    assert a["metrics"]["accuracy"]["low"] < b["metrics"]["accuracy"]["mean"]
    assert (a["rank"], b["rank"]) == (1, 2)


def test_a_lead_on_one_subjects_rows_splits_no_rank_even_from_a_run_that_knows_no_groups(runs):
    runs.classifier("a", range(40), arrays={"groups": np.arange(200) // 10})
    runs.classifier("b", range(50))
    assert column(runs, "rank") == {"a": 1, "b": 1}
    assert "200 test rows in 20 groups" in text(runs)


def test_json_pools_the_repeats_of_a_configuration(runs):
    for seed, (wrong, seconds) in enumerate([(10, 1), (20, 2), (30, 6)]):
        runs.classifier("a", range(wrong), seed=seed, seconds=seconds)
    (row,) = listed(runs)
    expected = {"combination": "a", "variant": "", "dataset": "toy", "test_noise": 0.0}
    expected |= {"unknown": [], "train_size": 1000, "test_size": 200, "repeats": 3, "rank": 1}
    assert row.items() >= (expected | {"ranked_by": "accuracy", "uses_labels": True}).items()
    assert row["metrics"]["fit_seconds"] == {"mean": 3}
    accuracy = row["metrics"]["accuracy"]
    assert accuracy["low"] < 0.85 < accuracy["mean"] == pytest.approx(0.9)


def test_an_interval_does_not_depend_on_the_other_runs(runs):
    runs.classifier("b", range(20))
    alone = column(runs, "metrics")["b"]
    runs.classifier("a", range(5))
    assert column(runs, "metrics")["b"] == alone


def test_only_the_newest_configuration_is_shown(runs):
    runs.classifier("a", [], configuration="old", seed=1)
    runs.classifier("a", range(100), configuration="new")
    (row,) = listed(runs)
    assert (row["repeats"], row["metrics"]["accuracy"]["mean"]) == (1, 0.5)


@pytest.mark.parametrize(
    ("difference", "title"),
    [
        ({"test_noise": 0.5}, "toy, test noise 0.5: classify"),
        ({"train_limit": 100}, "toy, train size 100: classify"),
        ({"label_limit": 100}, "toy, 100 labels: classify"),
        ({"unknown": ["e"]}, "toy, unknown e: classify"),
        ({"data_hash": "edited"}, "toy (data edited): classify"),
        ({"data_hash": "other", "source": "b/toy.csv"}, "toy (b/toy.csv): classify"),
    ],
)
def test_other_data_or_conditions_get_a_board_of_their_own(runs, difference, title):
    runs.classifier("good", [], source="a/toy.csv")
    runs.classifier("poor", range(100), **{"source": "a/toy.csv"} | difference)
    assert column(runs, "rank") == {"good": 1, "poor": 1}
    assert title in text(runs)


def test_a_row_is_on_each_tasks_board_and_listed_by_its_first(runs):
    errors = np.linspace(0.1, 0.2, 200)
    runs.classifier("both", [], rows={"reconstruction_mse": 2 * errors})
    runs.add("rebuilder", {"reconstruction_mse": errors})
    runs.add("mapper", {"trustworthiness": errors})
    assert list(column(runs, "ranked_by").values()) == [
        "accuracy",
        "reconstruction_mse",
        "trustworthiness",
    ]
    assert column(runs, "rank", metrics=["reconstruction_mse"]) == {"rebuilder": 1, "both": 2}
    assert "mapper on toy: not measured" in text(runs, metrics=["reconstruction_mse"])


def test_a_plugins_metric_ranks_in_its_own_direction_and_says_what_it_lacks(runs):
    for name, value in [("a", 0.9), ("b", 0.1)]:
        regret = Measurement(value=value, higher_is_better=False, task="classify")
        runs.classifier(name, [], extra={"regret": regret})
    assert column(runs, "rank", metrics=["regret"]) == {"b": 1, "a": 2}
    assert "from repeats alone" in text(runs, metrics=["regret"])


def test_rows_that_nothing_beats_on_time_and_quality_are_marked(runs):
    runs.classifier("best", [], seconds=9)
    runs.classifier("quickest", range(50), seconds=1)
    runs.classifier("neither", range(60), seconds=2)
    assert column(runs, "pareto") == {"best": True, "quickest": True, "neither": False}


@pytest.mark.parametrize("first", ["good", "poor"])
def test_the_mark_does_not_depend_on_which_row_paid_for_compiling(runs, first):
    for name, wrong, seconds in [("good", range(5), 0.04), ("poor", range(50), 0.08)]:
        compiling = Measurement(value=3.6 if name == first else 0, higher_is_better=False)
        extra = {"compile_seconds": compiling}
        runs.classifier(name, wrong, seconds=seconds + compiling.value, extra=extra)
    ranked = Leaderboard.of(runs.store)
    assert [row["pareto"] for row in ranked.objects()] == [True, False]
    assert "0.04 s*" in ranked.render()


def test_skipping_a_hard_dataset_earns_no_overall_rank(runs):
    for dataset in ("easy", "hard"):
        runs.classifier("good", range(20), dataset=dataset)
        runs.classifier("poor", range(90), dataset=dataset)
    runs.classifier("picky", [], dataset="easy")
    assert column(runs, "overall_rank") == {"picky": None, "good": 1, "poor": 2}
    rows = "1 good 1.00 2/2 0.9000 0.9000+ 2 poor 2.00 2/2 0.5500 0.5500 - picky - 1/2 1.0000+ -"
    assert rows in text(runs)


def test_a_featured_metric_gets_ranks_and_intervals_under_the_board(runs):
    for name, wrong, rejects in [("a", range(5), 100), ("b", range(60), 190)]:
        score = Score.mean(np.arange(200) < rejects)
        extra = {
            "rejection": Measurement(value=score.value, higher_is_better=True, task="classify")
        }
        arrays = score.arrays("rejection")
        runs.classifier(name, wrong, extra=extra, arrays=arrays, featured=["rejection"])
    runs.classifier("plain", [])
    shown = text(runs).partition("rejection, higher is better")[2]
    assert "1 b 0.9500 0.9104 to 0.9726 2 a 0.5000 0.4314 to 0.5686 Rank:" in shown


@pytest.mark.parametrize(("widths", "chosen"), [((8, 16, 16), 16), ((8, 16, 32), 8)])
def test_a_tuned_row_says_what_was_most_often_chosen_and_what_that_cost(runs, widths, chosen):
    for fold, width in enumerate(widths):
        costs = {"trials": 10, "stopped_early": 0, "failed": 0, "seconds": 1.5}
        tuning = Tuning(chosen={"a.width": width}, metric="accuracy", validation_score=1, **costs)
        runs.cross_validated("a", [], folds=3, only=[fold], variant="tune=10", tuning=tuning)
    runs.cross_validated("b", range(90), folds=3)
    tuned, plain = listed(runs)
    assert (tuned["chosen"], plain["chosen"], plain["tuning"]) == ({"a.width": chosen}, None, None)
    assert (tuned["tuning"]["trials"], tuned["tuning"]["seconds"]) == (10, 4.5)
    assert tuple(fit["chosen"]["a.width"] for fit in tuned["tuning"]["fits"]) == widths
    sentence = f"a tune=10 was tuned on accuracy, and chose a.width={chosen} in "
    sentence += f"{widths.count(chosen)} of 3 fits; 10 trials a fit, 4.5 s in all."
    assert sentence in text(runs) and tuned["tuning"]["metric"] == "accuracy"
    assert "Tuning optimised accuracy" in leaderboard(runs.store, format="latex")
    row, _ = csv.DictReader(io.StringIO(leaderboard(runs.store, format="csv")))
    assert (json.loads(row["chosen"]), row["tuning_seconds"]) == (tuned["chosen"], "4.5")
    assert leaderboard(runs.store)["chosen"][0] == tuned["chosen"]


def test_failed_and_skipped_runs_are_explained_but_not_ranked(runs):
    runs.add("wild", status="failed", reason="the loss diverged")
    runs.add("conv", status="skipped", reason="it needs pictures")
    assert listed(runs) == []
    assert "wild on toy: failed (seed 0): the loss diverged" in text(runs)
    assert "conv on toy: skipped: it needs pictures" in text(runs)


def test_surviving_seeds_do_not_flatter_a_configuration(runs):
    runs.classifier("lucky", [], seconds=0.1)
    runs.add("lucky", status="failed", reason="diverged", seed=1)
    runs.classifier("steady", range(40))
    assert column(runs, "rank") == {"steady": 1, "lucky": 2}
    assert column(runs, "pareto") == {"steady": True, "lucky": False}
    assert " 1/2 " in text(runs)


def test_damaged_samples_are_named_and_cost_nothing_else(runs, caplog):
    runs.classifier("a", range(10))
    path = runs.store.folder(runs.classifier("a", range(12), seed=1).id) / "samples.npz"
    path.write_bytes(path.read_bytes()[:100])
    runs.classifier("b", range(90))
    assert column(runs, "rank") == {"a": 1, "b": 2}
    assert str(path) in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": ["acuracy"]}, 'Did you mean "accuracy"'),
        ({"datasets": ["Toy"]}, 'Did you mean "toy"'),
        ({"combinations": ["mpl"]}, 'Did you mean "mlp"'),
        ({"combinations": ["mlp"], "datasets": ["other"]}, "mlp never ran on other"),
    ],
)
def test_a_wrong_name_gets_a_way_out(runs, options, message):
    runs.classifier("mlp", [])
    runs.classifier("svd", [], dataset="other")
    with pytest.raises(AezooError, match=message):
        Leaderboard.of(runs.store, **options)


def test_a_missing_or_empty_store_says_what_to_do(tmp_path):
    with pytest.raises(AezooError, match=r"no run store at .*nowhere.*aezoo run"):
        leaderboard(tmp_path / "nowhere")
    with pytest.raises(AezooError, match="holds no runs"):
        leaderboard(tmp_path)


def test_the_frame_and_the_csv_hold_what_the_json_does(runs):
    runs.classifier("a", range(10))
    runs.classifier("b", range(90))
    low = column(runs, "metrics")["a"]["accuracy"]["low"]
    frame = leaderboard(str(runs.store.root), combination="a")
    assert frame[["combination", "accuracy", "accuracy_low"]].values.tolist() == [["a", 0.95, low]]
    first, _ = csv.DictReader(io.StringIO(Leaderboard.of(runs.store).render("csv")))
    assert float(first["accuracy_low"]) == low


def test_a_table_fits_80_columns_and_cuts_nothing(runs):
    variant = " ".join(f"encoder.setting_{i}={i}" for i in range(9))
    runs.classifier("a-combination-with-a-very-long-name", [], variant=variant)
    runs.classifier("自己符号化器", range(90), seconds=12_345)
    assert max(map(cell_len, Leaderboard.of(runs.store).render().splitlines())) <= 80
    assert f"a-combination-with-a-very-long-name {variant} 1.0000" in text(runs)


@pytest.mark.parametrize("length", range(14, 29))
def test_no_length_of_name_pushes_a_table_past_80_columns(runs, length):
    runs.classifier("x" * length, [])
    lines = Leaderboard.of(runs.store).render().splitlines()
    assert max(map(len, lines)) <= 80
    assert any("x" * length in line and "1.0000" in line for line in lines) == (length <= 25)


def test_names_stay_text_in_every_format(runs):
    name = "=1+1|<b>[red]*x*_y_`z`&amp;[a](b)\\"
    runs.classifier(name, [], dataset="@data\x1b[2J\n")
    board = Leaderboard.of(runs.store)
    assert name in board.render("table")
    assert "\x1b" not in "".join(map(board.render, ["table", "csv", "markdown", "json"]))
    (row,) = csv.DictReader(io.StringIO(board.render("csv")))
    assert (row["combination"], row["dataset"][:2]) == (f"'{name}", "'@")
    tokens = MarkdownIt().enable("table").parse(board.render("markdown"))
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text"}
    assert name in [child.content for child in inline]


def test_the_leaderboard_and_compare_import_nothing_heavy_and_the_report_no_jax(runs):
    runs.classifier("a", [])
    runs.classifier("b", [1])
    script = f"""
import pathlib, sys
from aezoo.cli import runs
assert "numpy" not in sys.modules
store = pathlib.Path({str(runs.store.root)!r})
runs.leaderboard(store), runs.compare("a", "b", store)
runs.leaderboard(store, metric=["accuracy", "parameters"], against="fit_seconds")
assert not {{"jax", "matplotlib", "pandas", "scipy.stats", "sklearn"}} & set(sys.modules)
runs.report(store=store, against="parameters")
assert "jax" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
