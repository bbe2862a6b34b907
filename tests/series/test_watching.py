"""Live scores, streams, alarms and explanations."""

import io
import json
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import aezoo
from aezoo import AezooError


def two_pumps(log, rows=700, seed=0):
    """Their rows take turns, and the second is a third of a period ahead."""
    one, other = log(rows, seed), log(rows + 8, seed + 1)[8:]
    both = [one.assign(pump="A"), other.assign(pump="B", when=one["when"].to_numpy())]
    return pd.concat(both).sort_values("when", kind="stable").reset_index(drop=True)


@pytest.fixture(scope="module")
def of_pumps(log):
    return aezoo.fit(two_pumps(log), time_column="when", group_column="pump")


def test_an_alarm_has_its_times_and_the_column_to_blame(watcher, faulty):
    alarms = watcher.predict(faulty, episodes=True)
    assert alarms.columns.tolist() == ["start", "end", "rows", "peak_score", "columns"]
    worst, when = alarms.loc[alarms["peak_score"].idxmax()], faulty["when"]
    assert when[220] < worst["start"] <= when[305]
    assert when[335] <= worst["end"] < when[420]
    assert worst["rows"] == when.between(worst["start"], worst["end"]).sum()
    assert worst["columns"].split(";")[0] == "flow"
    rows = watcher.predict(faulty, false_reject_rate=0.01)
    assert worst["peak_score"] == rows["anomaly_score"].max()
    assert rows["rejected"][when.isin([*alarms["start"], *alarms["end"]])].all()


def test_a_live_score_owes_nothing_to_later_rows(watcher, faulty, log):
    sound = log(700, seed=1, start="2024-04-20")
    with_fault, without = (watcher.predict(x, live=True)["anomaly_score"] for x in (faulty, sound))
    np.testing.assert_allclose(with_fault[:301], without[:301], 1e-4)
    assert with_fault[301:340].max() > 3 * without[30:].max()
    assert watcher.anomaly_scores(faulty)[300] > 1.1 * watcher.anomaly_scores(sound)[300]


@pytest.mark.parametrize("live", [False, True])
def test_about_the_asked_share_of_good_rows_is_rejected(watcher, log, live):
    found = watcher.predict(log(6000, seed=5), false_reject_rate=0.05, live=live)
    assert 0.01 < found["rejected"].mean() < 0.12


def test_a_stream_gives_the_live_answers_whatever_its_pieces(watcher, log):
    rows = log(2500, seed=3, start="2024-10-26")
    rows.loc[900:930, "flow"] = 70
    rows.loc[[0, 41, 42, 1500], "heat"] = np.nan
    local = rows["when"].dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin").dt.tz_localize(None)
    rows = rows.assign(when=local).drop(index=[400, 401, *range(600, 640)])
    rows = pd.concat([rows[:700], rows[699:]], ignore_index=True)
    stream = watcher.stream(false_reject_rate=0.01)
    cuts = [0, 1, 2, 41, 300, 301, 400, 598, 700, 701, 1458, 1459, 2400, len(rows)]
    pieces = pd.concat(stream.predict(rows[a:b]) for a, b in pairwise(cuts))
    whole = watcher.predict(rows, false_reject_rate=0.01, live=True)
    assert whole["rejected"].sum() > 20
    pd.testing.assert_frame_equal(pieces, whole, rtol=1e-3)


def test_a_stream_follows_each_machine_and_takes_a_row_as_a_dict(of_pumps, log):
    rows, stream = two_pumps(log, 60, seed=4), of_pumps.stream()
    found = [stream.predict(rows[:101]), *map(stream.predict, rows[101:].to_dict("records"))]
    whole = of_pumps.predict(rows, live=True)
    pd.testing.assert_frame_equal(pd.concat(found, ignore_index=True), whole, rtol=1e-3)


def test_a_stream_refuses_old_rows_and_another_rate_and_goes_on(on_windows, log):
    rows, stream = log(200), on_windows.stream()
    stream.predict(rows[:100])
    with pytest.raises(AezooError, match="earlier than a row that the stream has had"):
        stream.predict(rows[50:60])
    with pytest.raises(AezooError, match="a row every 0:10:00"):
        stream.predict(rows[100::2])
    usual = on_windows.predict(rows, live=True)[100:]
    pd.testing.assert_frame_equal(stream.predict(rows[100:]), usual, rtol=1e-3)


def test_each_machine_is_a_series_of_its_own(of_pumps, log):
    rows = two_pumps(log, seed=4)
    rows.loc[(rows["pump"] == "B") & rows.index.isin(range(600, 680)), "heat"] += 3
    alone = of_pumps.anomaly_scores(rows[rows["pump"] == "A"])
    np.testing.assert_allclose(of_pumps.anomaly_scores(rows)[::2], alone, 1e-3)
    alarms = of_pumps.predict(rows, episodes=True)
    worst = alarms.loc[alarms["peak_score"].idxmax()]
    assert (worst["group"], worst["columns"].split(";")[0]) == ("B", "heat")


@pytest.mark.parametrize("offset", ["0s", "70s"])
def test_machines_that_take_turns_are_not_read_as_one(log, offset):
    rows = two_pumps(log)
    rows.loc[rows["pump"] == "B", "when"] += pd.Timedelta(offset)
    with pytest.raises(AezooError, match=r'column "pump"\. If so, name that with --group-column'):
        aezoo.fit(rows, time_column="when")


def test_a_weekday_is_no_machine(log):
    rows = log(400, every="1D")
    model = aezoo.fit(rows.assign(day=rows["when"].dt.day_name()), "pca", time_column="when")
    assert 'category column "day"' in model.info()


def test_outliers_finds_the_odd_stretch_of_one_file(log):
    rows = log(1500)
    rows.loc[800:829, "pressure"] = 5
    alarms = aezoo.outliers(rows, time_column="when", episodes=True, false_reject_rate=0.02)
    worst = alarms.loc[alarms["peak_score"].idxmax()]
    assert rows["when"][770] < worst["start"] < worst["end"] < rows["when"][860]
    assert worst["columns"].split(";")[0] == "pressure"


def test_from_a_csv_to_alarms_and_their_picture(cli, log, faulty, tmp_path):
    log().to_csv("good.csv", index=False)
    faulty.to_csv("new.csv", index=False)
    fitted = cli("fit", "good.csv", "--time-column", "When", "-o", "m.aezoo").err
    assert "fitting anomaly-series" in fitted
    assert 'a series by "when", with a row every 0:05:00' in cli("info", "m.aezoo").out
    rows = pd.read_csv(io.StringIO(cli("predict", "m.aezoo", "new.csv", "--live").out))
    assert rows.columns.tolist() == ["sample", "when", "prediction", "rejected", "anomaly_score"]
    assert rows["when"][1] == "2024-04-20 00:05:00"
    alarms = pd.read_csv(io.StringIO(cli("predict", "m.aezoo", "new.csv", "--episodes").out))
    said = json.loads(cli("explain", "m.aezoo", "new.csv", "--format", "json").out)
    assert [each["start"] for each in said] == alarms["start"].tolist()
    assert ", in flow" in cli("explain", "m.aezoo", "new.csv").out
    cli("explain", "m.aezoo", "new.csv", "--sample", "320", "-o", "why.svg")
    assert "Around sample 320" in (tmp_path / "why.svg").read_text()


def test_a_quiet_log_gives_a_header_and_no_alarms(on_windows, log):
    rows = log(100)
    smooth = rows.assign(**{c: rows[c].rolling(2).mean() for c in rows.columns[1:]})[1:]
    alarms = on_windows.predict(smooth, episodes=True)
    assert (len(alarms), alarms.columns[0]) == (0, "start")
    assert on_windows.explain(smooth).text() == "0 alarms at a false-reject rate of 0.01\n"


def test_the_picture_shows_what_was_expected_in_place_of_the_fault(watcher, faulty, log):
    _, (_, close_up, _), *_ = watcher.explain(faulty, [320]).views
    assert close_up["trace_names"][0] == "flow"
    sound = log(700, seed=1)["flow"].to_numpy()[169:470]
    truth = ((sound - sound.mean()) / sound.std())[131:171]
    shown, expected = (close_up[f"trace_{k}"][::2, 0][131:171] for k in ("values", "expected"))
    assert np.abs(expected - truth).mean() < 0.8 * np.abs(shown - truth).mean()


@pytest.mark.parametrize(
    ("command", "verb"),
    [
        (["export", "-o", "m.onnx"], "exported"),
        (["impute", "new.csv", "-o", "out.csv"], "imputed"),
        (["reconstruct", "new.csv", "-o", "out.csv"], "written back"),
        (["sample", "-o", "out.csv"], "written back"),
    ],
)
def test_what_does_not_apply_is_declined_by_name(cli, watcher, faulty, command, verb):
    watcher.save("m.aezoo")
    faulty.to_csv("new.csv", index=False)
    said = cli(command[0], "m.aezoo", *command[1:], status=2).err
    assert f'data of the kind "series" cannot be {verb}' in said


def test_a_table_has_no_live_scores_and_is_told_of_the_option(log, caplog):
    caplog.set_level("INFO", "aezoo")
    model = aezoo.fit(log(), "pca")
    assert 'try --time-column "when"' in caplog.text
    for asked in ({"live": True}, {"episodes": True}):
        with pytest.raises(AezooError, match="--live, --episodes and streams need a series"):
            model.predict(log(), **asked)


def test_a_saved_model_answers_the_same(watcher, faulty):
    watcher.save("m.aezoo")
    for live in (False, True):
        asked = {"false_reject_rate": 0.02, "live": live}
        found = aezoo.load("m.aezoo").predict(faulty, **asked)
        pd.testing.assert_frame_equal(found, watcher.predict(faulty, **asked))
