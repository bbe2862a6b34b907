"""How windows are cut and held out, and a series on the board."""

import numpy as np
import pandas as pd
import pytest

import aezoo
from aezoo import AezooError
from aezoo.data import read_dataset
from aezoo.data.rows import Rows, splitter_of
from aezoo.metrics.series import tolerance, vus_pr
from aezoo.series import Series, Windows
from aezoo.table_options import TableOptions


def test_a_window_is_centred_or_ends_at_its_row_and_never_leaves_its_stretch():
    series, steps = Series.of(np.arange(8.0)[:, None], starts=[0, 6]), np.array([0, 3, 5, 7])
    centred, live = (Windows(series, steps, 3, live) for live in (False, True))
    assert np.asarray(centred)[..., 0].tolist() == [[0, 1, 2], [2, 3, 4], [3, 4, 5], [6, 6, 7]]
    assert np.asarray(live)[..., 0].tolist() == [[0, 0, 0], [1, 2, 3], [3, 4, 5], [6, 6, 7]]
    assert live.whole.tolist() == [False, True, True, False]


def counting_rows(machines, rows):
    """Each reading is its own row's number, so a window shows which rows it holds."""
    frame = pd.DataFrame({"t": np.tile(np.arange(rows), machines), "v": np.arange(rows * machines)})
    frame = frame.assign(unit=frame["v"] // rows, v=frame["v"] + 0.5).sample(frac=1, random_state=0)
    options = TableOptions(time_column="t", group_column="unit", window=10)
    return frame, read_dataset(frame, options).train


@pytest.mark.parametrize(("machines", "rows"), [(1, 300), (3, 1500)])
def test_training_windows_of_two_blocks_share_no_step(machines, rows):
    frame, samples = counting_rows(machines, rows)
    train = Rows.of(samples)
    usable = train.x.trainable(train.groups)
    assert usable.mean() > 0.8
    windows, blocks = np.asarray(train.x[usable])[..., 0], train.groups[usable]
    steps = [set(windows[blocks == block].ravel()) for block in np.unique(blocks)]
    assert len(steps) >= 5
    assert sum(map(len, steps)) == len(set().union(*steps)) == len(frame)
    assert frame.groupby(train.groups)["unit"].nunique().min() == machines


def test_the_later_part_of_each_machine_is_held_out_after_a_gap():
    frame, samples = counting_rows(3, 400)
    splitter = splitter_of(samples)
    held = splitter.held_out(0.25, seed=0)
    assert sorted(frame["t"].iloc[held]) == sorted([*range(300, 400)] * 3)
    assert sorted(frame["t"].iloc[splitter.rest(held)]) == sorted([*range(290)] * 3)
    for fold in splitter.folds(5, seed=0):
        tested, trained = (np.unique(frame["t"].iloc[x]) for x in (fold, splitter.rest(fold)))
        assert np.abs(tested[:, None] - trained[None]).min() == 11


def states(order, length=150, seed=0):
    """Slow and quick swings between the same values, so that no single row tells them apart."""
    label, rng = np.repeat(order, length), np.random.default_rng(seed)
    speed = pd.Series(label).map({"slow": 0.25, "quick": 0.9, "racing": 2.0})
    wave = np.sin(speed.cumsum()) + 0.1 * rng.normal(size=len(label))
    return pd.DataFrame({"wave": wave, "label": label})


def test_a_log_of_several_classes_is_classified_and_learns_another():
    model = aezoo.fit(states(["slow", "quick"] * 5), kind="series", window=24)
    assert model.fitted.combination == "residual-series"
    new = states(["quick", "slow", "racing"], seed=1)
    found = model.predict(new, false_reject_rate=0.05)
    assert (found["prediction"] == new["label"])[:280].mean() > 0.9
    assert found["rejected"][320:].mean() > 0.9
    grown = model.add_class(states(["racing"] * 4, seed=2))
    assert (grown.predict(new)["prediction"] == new["label"]).mean() > 0.9
    assert grown.explain(new, [400]).classes[0, 0] == "racing"


def test_labels_in_runs_that_owe_nothing_to_the_series_score_as_chance(caplog):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"v": rng.normal(size=3000), "label": rng.choice([*"ab"], 60).repeat(50)})
    caplog.set_level("INFO", "aezoo")
    aezoo.fit(rows, kind="series", score=True)
    assert float(caplog.text.split("held-out accuracy ")[1][:6]) < 0.68


def test_ready_cut_windows_are_no_pictures():
    rng = np.random.default_rng(0)
    phase = rng.uniform(0, 7, (460, 1, 1)) + np.arange(30)[None, :, None] / 2
    windows = np.sin(phase + np.arange(2)[None, None]) + 0.05 * rng.normal(size=(460, 30, 2))
    windows[-10:, 12:20, 1] *= -1
    model = aezoo.fit(windows[:250], kind="series")
    assert "ready-cut windows of 30 steps and 2 channels" in model.info()
    rejected = model.predict(windows[250:], false_reject_rate=0.05)["rejected"]
    assert rejected[-10:].all()
    assert 0 < rejected[:-10].mean() < 0.12
    with pytest.raises(AezooError, match=r"must be an array of shape \(samples, 30, 2\)"):
        model.predict(windows[:, :20])
    with pytest.raises(AezooError, match="--live is for the rows of a series"):
        model.predict(windows, live=True)


def test_a_flat_array_is_a_series_of_one_channel():
    wave = np.sin(np.arange(900) / 4) + 0.05 * np.random.default_rng(0).normal(size=900)
    wave[750] += 2
    model = aezoo.fit(wave[:600], kind="series")
    assert abs(model.anomaly_scores(wave[600:]).argmax() - 150) < 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_column": "wen"}, 'no column "wen". Did you mean "when"'),
        ({"time_column": "when", "kind": "table"}, "--time-column is for the rows of a series"),
        ({"window": 8}, "--window is for the rows of a series"),
        ({"time_column": "when", "order": "none"}, "leave out --order"),
        ({"time_column": "when", "window": 400}, "too short to train on windows of 400 steps"),
    ],
)
def test_options_that_cannot_hold_are_refused(log, options, message):
    with pytest.raises(AezooError, match=message):
        aezoo.fit(log(), "pca", **options)


def test_the_board_tests_the_later_part_by_vus_pr_and_the_report_draws_it(log, tmp_path):
    rows = log(1600).assign(label="good")
    for start in (100, 1400):
        rows.loc[start : start + 29, ["flow", "label"]] = 80, "stuck"
    rows[::-1].to_csv("log.csv", index=False)
    names = ["anomaly-series", "nearest-window"]
    aezoo.run(*names, data="log.csv", time_column="when", normal="good", store="runs")
    found = aezoo.leaderboard("runs", metric="vus_pr").set_index("combination")
    assert set(found["train_size"]) == {1200 - 64 - 30}

    later, model = rows[1200:], aezoo.load_run("runs", "anomaly-series")
    width, scores = tolerance(later["pressure"]), model.anomaly_scores(later)
    expected = vus_pr(later["label"] != "good", scores, width).value
    assert expected > 0.7
    assert found["vus_pr"]["anomaly-series"] == pytest.approx(expected)
    assert model.evaluate(later).metrics["vus_pr"].mean == pytest.approx(expected)
    aezoo.write_report("runs", "report.html")
    assert "The series and its alarms" in (tmp_path / "report.html").read_text()
