"""Frontiers, tables of several metrics, and what a paper needs of them."""

import csv
import io
import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from aezoo import AezooError, compare, figures, leaderboard, write_report
from aezoo.records import Measurement

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

COLLAPSED = Measurement(value=0.01, higher_is_better=False, task="code", warning="it has collapsed")
BEST = {"vae vae.beta=1", "vae vae.beta=4", "fsq fsq.levels=8"}
BOTH = ["knn_accuracy", "reconstruction_mse"]


@pytest.fixture(scope="module")
def store(module_runs):
    """Two sweeps that cross, a collapsed model whose code probes well, and one with no rate."""
    add = module_runs.coder
    for beta, rate, error in [(1, 20, 0.2), (4, 5, 0.5), (0.1, 60, 0.15)]:
        probe = {"knn_accuracy": np.arange(100) < 50}
        add("vae", rate, error, rows=probe, changes={"vae.beta": beta})
    for levels, rate, error in [(2, 10, 0.6), (8, 40, 0.1)]:
        add("fsq", rate, error, changes={"fsq.levels": levels})
    probe = {"knn_accuracy": np.arange(100) < 95}
    add("blur", None, 0.9, rows=probe, extra={"rate": COLLAPSED})
    add("pca", None, 0.05)
    return module_runs.store


def name(row):
    return f"{row['combination']} {row['variant']}".strip()


def printed(store, format="table", **options):
    return " ".join(leaderboard(store, format=format, **options).split())


@pytest.mark.parametrize("metric", [None, "reconstruction_mse", BOTH[::-1]])
def test_the_frontier_holds_the_sound_rows_that_none_betters_on_both(store, cli, metric):
    named = [metric] if isinstance(metric, str) else metric or []
    options = [f"--metric={one}" for one in named] + ["--store", store.root, "--format=json"]
    rows = json.loads(cli("leaderboard", "--against", "rate", *options).out)
    assert len(rows) == 7 and {name(row) for row in rows if row["on_frontier"]} == BEST
    frame = leaderboard(store, metric=metric, against="rate")
    assert frame["on_frontier"].tolist() == [row["on_frontier"] for row in rows]


def test_the_frontier_follows_each_metrics_direction_and_keeps_ties(runs):
    for combination, right, rate in [("a", 90, 8), ("twin", 90, 8), ("b", 90, 9), ("c", 50, 2)]:
        runs.coder(combination, rate, 1, rows={"knn_accuracy": np.arange(100) < right})
    for metric, against in [("knn_accuracy", "rate"), ("rate", "knn_accuracy")]:
        frame = leaderboard(runs.store, metric=metric, against=against)
        assert set(frame["combination"][frame["on_frontier"]]) == {"a", "twin", "c"}


def test_every_format_marks_the_frontier(store):
    options = {"metric": "reconstruction_mse", "against": "rate"}
    assert "1 40.00 yes" in printed(store, **options) and "1 60.00 no" in printed(store, **options)
    assert "| 40.00 | yes |" in printed(store, "markdown", **options)
    latex = printed(store, "latex", **options)
    assert r"fsq levels=8 \dag{} &" in latex and "fsq levels=2 &" in latex
    assert write_report(store, **options).read_text("utf-8").count('"best">yes<') == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"against": "rat"}, 'Did you mean "rate"'),
        ({"metric": ["rate", "knn"]}, 'no run has a metric named "knn"'),
        ({"metric": "rate", "against": "rate"}, "against itself"),
        ({"against": "rate", "summary": True}, "cannot go with --summary"),
    ],
)
def test_a_trade_off_that_cannot_be_shown_is_refused(store, options, message):
    with pytest.raises(AezooError, match=message):
        leaderboard(store, **options)


def test_compare_refuses_a_second_metric(store, cli):
    said = cli("compare", "pca", "blur", "--metric=a", "--metric=b", status=2)
    assert "Give --metric once" in said.err


def test_several_metrics_give_one_table_in_every_format(store, cli):
    def table(format):
        options = [f"--metric={metric}" for metric in BOTH]
        text = cli("leaderboard", *options, "--store", store.root, "--format", format).out
        assert text == leaderboard(store, metric=BOTH, format=format)
        return text

    rows = {row["name"]: row for row in csv.DictReader(io.StringIO(table("csv")))}
    assert list(rows)[3:] == ["blur", "pca", "fsq fsq.levels=8", "fsq fsq.levels=2"]
    assert (rows["pca"]["knn_accuracy"], rows["pca"]["reconstruction_mse_rank"]) == ("", "1")
    first = json.loads(table("json"))[0]["metrics"]
    wilson = stats.binomtest(50, 100).proportion_ci(method="wilson")
    assert list(first) == BOTH
    assert (first["knn_accuracy"]["low"], first["knn_accuracy"]["high"]) == pytest.approx(wilson)
    assert "vae vae.beta=1 0.5000+ 0.2000 " in " ".join(table("table").split())
    assert "| pca | - | **0.0500** (" in table("markdown")
    assert r"Method & knn\_accuracy & " in table("latex") and r"pca & - & \textbf" in table("latex")


def test_the_report_of_several_metrics_has_their_table(store):
    page = write_report(store, metric=BOTH, against="rate").read_text("utf-8")
    sheet = page.partition("<h3>Metrics</h3>")[2].partition("</table>")[0]
    assert sheet.count("<tr") == 1 + 7 and sheet.count(">0.9500<") == 1


def test_scores_that_cannot_be_compared_get_a_column_each(runs):
    for combination, size in [("small", 8), ("large", 64)]:
        task = f"reconstruct at {size}"
        error = Measurement(value=size, higher_is_better=False, task=task)
        runs.add(combination, extra={"error": error}, tasks=[task], rows={"rate": [1, 2]})
    header = printed(runs.store, "markdown", metric=["error", "fit_seconds"])
    assert "error, reconstruct at 64 | error, reconstruct at 8 | fit_seconds |" in header


def test_the_summary_of_several_metrics_has_a_table_for_each(store):
    frame = leaderboard(store, metric=BOTH, summary=True)
    assert frame["toy_metric"].value_counts().to_dict() == dict(zip(BOTH, [4, 7], strict=True))


def test_a_collapsed_model_is_flagged_and_last_on_every_board(store):
    text = printed(store)
    assert "4 blur (!) 0.9500" in text and text.count("(!) blur: it has collapsed") == 2
    assert "toy: code" not in text + printed(store, metric="fit_seconds")
    assert "toy: code" in printed(store, metric="rate")
    assert "blur (!) ranks last: it has collapsed" in printed(store, metric=BOTH)


def test_each_methods_sweep_is_one_line_with_its_intervals(store):
    (axes,) = figures(store, metric="reconstruction_mse", against="rate")["toy-frontier"].axes
    keys = [text.get_text() for text in axes.get_legend().get_texts()]
    assert keys == ["blur", "fsq (levels)", "vae (beta)", "frontier"]
    _, fsq, vae, best = (line.get_xydata() for line in axes.lines)
    assert fsq == pytest.approx(np.array([[10, 0.6], [40, 0.1]]))
    assert vae == pytest.approx(np.array([[60, 0.15], [20, 0.2], [5, 0.5]]))
    assert best[:, 0] == pytest.approx([5, 20, 40])
    bars = [bar for lines in axes.collections for bar in getattr(lines, "get_segments", list)()]
    low, high = stats.ttest_1samp(np.tile([0.9, 1.1], 50), 0).confidence_interval()
    for wanted in [[40 * low, 0.1], [40 * high, 0.1]], [[40, 0.1 * low], [40, 0.1 * high]]:
        assert any(np.allclose(bar, wanted, rtol=1e-4) for bar in bars)


def test_a_grid_has_its_lines_along_the_setting_that_moves_the_other_metric(runs):
    for active, width in product([4, 16, 64], [100, 200]):
        changes = {"sae.active": active, "sae.width": width}
        runs.coder("sae", active + width / 1000, 1 / (active * width), changes=changes)
    (axes,) = figures(runs.store, against="rate")["toy-frontier"].axes
    keys = {text.get_text() for text in axes.get_legend().get_texts()}
    assert keys == {"sae width=100 (active)", "sae width=200 (active)", "frontier"}


def test_methods_that_sweep_a_setting_of_one_name_share_a_panel(runs):
    for method, active in product(["topk", "jump"], [4, 16]):
        runs.coder(method, None, 1 / active, changes={f"{method}.active": active})
    (axes,) = figures(runs.store)["toy-sweep"].axes
    assert {text.get_text() for text in axes.texts} == {"topk", "jump"}


def test_only_figures_for_a_pdf_lack_a_title(store):
    def titles(format):
        figure = figures(store, combination="pca", format=format)
        return figure["toy-time"].get_suptitle() + figure["toy-time"].axes[0].get_title("left")

    assert "toy" in titles("png") and not titles("pdf")


def test_short_names_come_from_the_newest_run_and_never_make_two_rows_alike(runs):
    given = {"vae": "VAE", "vae.beta": "β", "vae vae.beta=0": "AE", "b": "a", "c": "50%_$"}
    runs.coder("vae", 9, 0.1, changes={"vae.beta": 0}, short_names={"vae": "old"})
    runs.coder("vae", 5, 0.2, changes={"vae.beta": 4}, short_names=given)
    for error, combination in enumerate("abc", 1):
        runs.coder(combination, 1, error, short_names=given)
    lines = leaderboard(runs.store, format="latex").partition("\\midrule\n")[2].splitlines()
    names = [line.partition(" & ")[0] for line in lines[:5]]
    assert names == ["AE", r"VAE \ensuremath{\beta}=4", "a", "b", r"50\%\_\$"]
    assert "vae vae.beta=0" in str(compare(runs.store, "AE", "VAE β=4"))


def test_a_suite_chooses_its_board_and_new_short_names_need_no_refit(cli, blobs):
    np.savez("rows.npz", x=blobs[0])
    suite = '[suites.mine]\ncombinations = "pca"\nsweep = { pca.components = [1, 2] }\n'
    Path("registry.toml").write_text(suite + 'against = "l0"')
    said = cli("run", "mine", "--data", "rows.npz", "--format", "json")
    assert [row["on_frontier"] for row in json.loads(said.out)] == [True, True]

    Path("registry.toml").write_text(suite + 'against = "rate"\n[short_names]\npca = "PCA"')
    said = cli("run", "mine", "--data", "rows.npz")
    assert "Fitted 0 new" in said.err and 'no run has a metric named "rate"' in said.err
    assert "rows: reconstruct" in said.out and "PCA components=2 &" in leaderboard(format="latex")
