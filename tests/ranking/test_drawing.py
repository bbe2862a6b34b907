from itertools import product
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from scipy import stats

from aezoo import Diverged, figures, write_report
from aezoo.ranking import Leaderboard
from aezoo.registry import Combination
from aezoo.report.canvas import FigureSpec
from aezoo.report.scores import critical_difference
from aezoo.runner.measuring import Evaluation, Pending

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

UNLABELLED = {"time", "positions", "reconstructions", "training"}
LABELLED = UNLABELLED | {"class-residuals", "by-class", "confusion", "mistakes"}


@pytest.mark.parametrize(
    ("shape", "classes", "kinds"),
    [
        ((70, 90, 3), [f"class {i}" for i in range(300)], LABELLED),
        ((40,), "ABCDEFGHIJKLMNOPQRSTUVWXYZ", LABELLED),
        ((8, 8, 1), "", UNLABELLED),
    ],
    ids=["colour", "table", "unlabelled"],
)
def test_each_kind_of_data_gets_the_figures_that_its_arrays_allow(runs, shape, classes, kinds):
    runs.all_rounder("any name", shape, classes=classes)
    found = figures(runs.store)
    assert set(found) == {f"toy-{kind}" for kind in kinds}
    for figure in found.values():
        figure.draw_without_rendering()


def test_the_confusion_matrix_counts_true_by_predicted(runs):
    runs.classifier("a", [0, 2, 4], n=20, classes="xy")
    (axes,) = figures(runs.store)["toy-confusion"].axes
    counts = {text.get_position(): text.get_text() for text in axes.texts}
    assert counts == {(0, 0): "7", (1, 0): "3", (1, 1): "10"}


def test_the_confusion_matrix_pools_folds_that_number_their_classes_differently(runs):
    runs.cross_validated("a", [0, 4, 8], n=40)
    (axes,) = figures(runs.store)["toy-4-folds-confusion"].axes
    counts = {text.get_position(): text.get_text() for text in axes.texts}
    assert counts == {(0, 0): "7", (1, 0): "3", (1, 1): "10", (2, 2): "10", (3, 3): "10"}


def test_variants_are_drawn_against_their_setting_beside_the_unchanged_one(runs):
    usual = {"models": {"m": {"settings": {"width": 16}}}}
    runs.classifier("a", range(40), settings=usual)
    for width, wrong in [(64, 20), (4, 80)]:
        runs.classifier("a", range(wrong), variant=f"m.width={width}", changes={"m.width": width})
    (axes,) = figures(runs.store)["toy-sweep"].axes
    assert axes.lines[0].get_xydata().tolist() == [[4, 0.6], [16, 0.8], [64, 0.9]]
    assert axes.get_xlabel() == "width"
    bar = axes.collections[0].get_segments()[0][:, 1]
    assert bar == pytest.approx(stats.binomtest(120, 200).proportion_ci(method="wilson"))


def test_a_sweep_of_two_settings_has_a_panel_for_each_and_a_line_for_the_others_values(runs):
    for sizes, kind in product([[16], [8, 4]], ["relu", "tanh"]):
        changes = {"m.sizes": sizes, "m.kind": kind}
        runs.classifier("a", [], variant=str(changes), changes=changes)
    by_kind, by_sizes = figures(runs.store)["toy-sweep"].axes
    assert [label.get_text() for label in by_sizes.get_xticklabels()] == ["[8,4]", "[16]"]
    assert {text.get_text() for text in by_kind.texts} == {"a sizes=[16]", "a sizes=[8,4]"}


def test_long_variant_names_keep_what_tells_them_apart(runs):
    names = [
        f"encoder.activation=relu encoder.learning_rate={r} encoder.width=512"
        for r in (0.01, 0.001)
    ]
    for name in names:
        runs.classifier("sae", [], variant=name)
    found = figures(runs.store)
    labels = {"".join(text.get_text().split()) for text in found["toy-time"].axes[0].texts}
    assert labels == {"sae…learning_rate=0.01", "sae…learning_rate=0.001"}
    titles = {" ".join(axes.get_title("left").split()) for axes in found["toy-confusion"].axes}
    assert titles == {f"sae {name}".replace("encoder.", "") for name in names}


def test_the_critical_difference_diagram_joins_only_rows_that_are_close(runs):
    for dataset, (name, wrong) in product("pqrs", [("a", 0.9), ("b", 0.8), ("c", 0.7)]):
        runs.add(name, {"accuracy": np.arange(10) < 10 * wrong}, dataset=dataset)
    (overall,) = Leaderboard.of(runs.store).overall
    figure = FigureSpec("", "", "", [critical_difference(overall)]).figure()
    # With three methods on four datasets, the critical difference is 1.66.
    bars = [line.get_xdata() for line in figure.axes[0].lines if len(line.get_xdata()) == 2]
    assert np.round(bars).tolist() == [[1, 2], [2, 3]]


def test_a_table_shows_the_residual_of_each_column_worst_first(runs):
    arrays = {"example_clean": np.zeros((2, 2)), "example_reconstructed": [[1, 3], [-1, -3]]}
    runs.add("a", {"reconstruction_mse": [5, 5]}, arrays=arrays, feature_names=["age", "mass"])
    (axes,) = figures(runs.store)["toy-reconstructions"].axes
    assert [label.get_text() for label in axes.get_yticklabels()] == ["mass", "age"]
    assert [bar.get_width() for bar in axes.patches] == [3, 1]


@pytest.mark.parametrize(
    ("conditions", "name", "line"),
    [
        ([{}, {"test_noise": 0.5}], "toy-noise", [[0, 0.9], [0.5, 0.6]]),
        (
            [{}, {"train_limit": 50, "train_size": 50}],
            "toy-size",
            [[50, 0.6], [1000, 0.9]],
        ),
        ([{}, {"label_limit": 50}], "toy-labels", [[50, 0.6], [1000, 0.9]]),
    ],
)
def test_a_sweep_is_drawn_as_a_line(runs, conditions, name, line):
    for wrong, condition in zip((20, 80), conditions, strict=True):
        runs.classifier("a", range(wrong), **condition)
    assert figures(runs.store)[name].axes[0].lines[0].get_xydata().tolist() == line


def test_a_diverged_run_shows_its_loss_and_its_parts_while_they_were_finite(runs):
    error = Diverged("it diverged.")
    error.curves = [{"name": "vae", "loss": [3, 9, np.nan], "parts": {"kl": [1, np.inf, 2]}}]
    [result] = Evaluation(Combination("wild", {}), [Pending(runs.add("wild"), None, {})]).given_up(
        error
    )
    runs.store.add(result.record)
    (axes,) = figures(runs.store)["toy-diverged"].axes
    assert [list(line.get_ydata()) for line in axes.lines] == [[3, 9], [], [1]]
    assert 'id="toy-diverged"' in write_report(runs.store).read_text("utf-8")


def test_names_are_neither_mathematics_nor_paths(runs, tmp_path):
    runs.classifier(r"$\oops$", [1], classes=["$1 to $2", "<b>"], dataset="../../up")
    figures(runs.store, folder=tmp_path / "out", format="svg")
    names = sorted(path.name for path in (tmp_path / "out").iterdir())
    assert names == ["up-confusion.svg", "up-time.svg"]
    texts = set(ElementTree.parse(tmp_path / "out" / names[0]).getroot().itertext())
    assert texts >= {r"$\oops$", "$1 to $2", "<b>"}


def test_datasets_whose_names_make_one_file_name_keep_their_own_figures(runs, tmp_path):
    runs.add("a", {"reconstruction_mse": [1, 2]}, dataset="my data")
    runs.add("a", {"reconstruction_mse": [1, 2]}, dataset="My-Data")
    figures(runs.store, folder=tmp_path / "out")
    formats = []
    for path in (tmp_path / "out").iterdir():
        with Image.open(path) as picture:
            formats.append(picture.format)
    assert formats == ["PNG", "PNG"]
