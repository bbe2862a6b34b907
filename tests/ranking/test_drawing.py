from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from aezoo import Diverged, figures, write_report
from aezoo.runner.measuring import given_up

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
    ],
)
def test_a_sweep_is_drawn_as_a_line(runs, conditions, name, line):
    for wrong, condition in zip((20, 80), conditions, strict=True):
        runs.classifier("a", range(wrong), **condition)
    assert figures(runs.store)[name].axes[0].lines[0].get_xydata().tolist() == line


def test_a_diverged_run_shows_its_loss_and_its_parts_while_they_were_finite(runs):
    error = Diverged("it diverged.")
    error.curves = [{"name": "vae", "loss": [3, 9, np.nan], "parts": {"kl": [1, np.inf, 2]}}]
    [result] = given_up([runs.add("wild")], error)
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
