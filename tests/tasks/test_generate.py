"""The `generate` board, on cases whose order is known."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import aezoo
from aezoo.records import Store
from aezoo.registry import plugins
from aezoo.tasks import Generate, generate


@pytest.fixture(scope="module")
def store(tmp_path_factory, digits):
    folder, (x, y) = tmp_path_factory.mktemp("planted"), digits
    order = np.random.default_rng(0).permutation(len(x))
    train, test = order[:1400], order[1400:]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plugins, "_from_python", {})
        patch.syspath_prepend(Path(__file__).parents[2] / "tools" / "figures")
        import planted_samplers

        planted_samplers.run(x[train], y[train], (x[test], y[test]), "pca", store=folder)
    del sys.modules["planted_samplers"]
    return folder


@pytest.fixture(scope="module")
def board(store):
    return aezoo.leaderboard(store, metric="frechet_distance").set_index("combination")


def test_real_rows_come_first_then_a_model_then_blur_one_class_and_noise(board):
    distance = board["frechet_distance"]
    assert board.index[0] == "held-out" and distance["held-out"] < distance["pca"]
    for case in ("blurred", "one-class", "noise"):
        assert board["rank"]["pca"] < board["rank"][case]
        assert board["frechet_distance_high"]["pca"] < board["frechet_distance_low"][case]


def test_one_class_has_precision_without_recall_and_noise_has_no_precision(board):
    precision, recall = board["sample_precision"], board["sample_recall"]
    assert precision["one-class"] > 0.6 and recall["one-class"] < 0.3 and precision["noise"] < 0.05


def test_copiers_rank_last_and_every_view_says_why(board, store, cli):
    assert set(board.index[-2:]) == {"copier", "noisy-copier"}
    assert board["frechet_distance"]["copier"] < board["frechet_distance"]["pca"]
    assert (board["copied_share"][-2:] > 0.9).all() and (board["copied_share"][:-2] < 0.1).all()
    shown = cli("leaderboard", "--store", store).out
    assert "(!) copier: it copies its training rows" in shown and shown.count("it copies") == 2
    assert "copier (!) ranks last" in cli("leaderboard", "--store", store, "--format", "latex").out
    options = ("--store", store, "--metric", "frechet_distance")
    assert "copier is flagged" in cli("compare", "copier", "noise", *options).out


def test_the_report_shows_samples_and_interpolations_that_end_at_reconstructions(store):
    figures = aezoo.figures(store, combination=["pca", "copier"])
    assert [len(figures[f"data-{kind}"].axes) for kind in ("samples", "interpolations")] == [2, 1]
    page = aezoo.write_report(store, combination="copier").read_text(encoding="utf-8")
    assert "New samples" in page and "it copies its training rows" in page
    [record] = [one for one in Store(store).records() if one.combination == "pca"]
    kept = Store(store).samples(record)
    ends = kept["interpolations"][:, [0, -1]].reshape(8, 8, 8, 1)
    np.testing.assert_allclose(ends, kept["example_reconstructed"][:8], atol=1e-5)


def test_a_runs_model_can_sample_once_generate_was_asked_for_and_ever_after(blobs, cli):
    x, y = blobs
    table = pd.DataFrame(x).add_prefix("c").assign(kind=np.array(list("abc"))[y], label=y)
    table.to_csv("t.csv", index=False)
    command, runs = ("run", "pca", "--data", "t.csv", "--format", "json"), Store(Path("aezoo-runs"))
    assert "frechet_distance" not in json.loads(cli(*command).out)[0]["metrics"]
    [path] = map(runs.model_file, runs.records())
    assert "--task generate" in cli("sample", path, "-o", "new.csv", status=2).err
    found = json.loads(cli(*command, "--task", "generate").out)[0]["metrics"]["frechet_distance"]
    cli(*command, "--task", "embed")
    cli("sample", path, "-o", "new.csv")
    assert found["low"] < found["mean"] < found["high"]
    figure = aezoo.figures()["t-samples"]
    assert "kind=a" in [label.get_text() for label in figure.axes[0].get_yticklabels()]
    evaluation = aezoo.load(path).evaluate(table, tasks="generate")
    assert "needs the training rows" in evaluation.not_measured["copied_share"]
    assert evaluation.metrics["frechet_distance"].interval


def test_rows_that_arrive_in_order_are_thinned_evenly_and_anomalies_are_left_out(blobs, shrink):
    shrink(generate, _MOST_TEST_ROWS=100)
    x = np.float32(blobs[0][:50])
    experiment = aezoo.Experiment(aezoo.fit((x, ["normal"] * 50), "pca").fitted)
    labels = (np.arange(50) >= 40).astype(int)
    batches = [aezoo.Outputs(experiment, x, x, labels, start=50 * i) for i in range(100)]
    parts = [Generate().per_row(batch) for batch in batches]
    rows = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    used = np.flatnonzero(Generate().scores(experiment, rows)["frechet_distance"].influence)
    assert len(rows["rows"]) < 500 and len(used) > 80 and (used % 50 < 40).all()
    assert 0.3 < (used < 2500).mean() < 0.7


def test_a_copier_of_the_unlabelled_training_rows_is_flagged_too(monkeypatch):
    x = np.random.default_rng(0).normal(size=(230, 8)).astype(np.float32)
    labelled, unlabelled = (aezoo.Batch(rows, None, rows) for rows in (x[:20], x[20:200]))
    experiment = aezoo.Experiment(aezoo.fit(x, "pca").fitted, labelled, unlabelled=unlabelled)
    monkeypatch.setattr(generate, "generated", lambda *_: [np.tile(unlabelled.x, (6, 1))])
    test = x[200:]
    found = Generate().scores(experiment, Generate().per_row(aezoo.Outputs(experiment, test, test)))
    assert found["copied_share"].warning == "it copies its training rows"
