"""Times as people have them, and rows in any order."""

import numpy as np
import pandas as pd
import pytest

import aezoo
from aezoo import AezooError


def scores(model, rows):
    rows.to_csv("new.csv", index=False)
    return model.anomaly_scores("new.csv")


def written(form):
    return lambda when: when.dt.strftime(form)


def since_1970(unit):
    return lambda when: (when - pd.Timestamp(0)) // pd.Timedelta(1, unit)


SPELLINGS = {
    "iso": written("%Y-%m-%dT%H:%M:%S"),
    "zulu": written("%Y-%m-%dT%H:%M:%S.000Z"),
    "offset": lambda when: when.dt.tz_localize("UTC").dt.tz_convert("Asia/Kolkata").astype(str),
    "zone name": written("%Y-%m-%d %H:%M CEST"),
    "slashes": written("%Y/%m/%d %H:%M"),
    "day first": written("%d/%m/%Y %H:%M"),
    "month first": written("%m/%d/%Y %I:%M %p"),
    "dots": written("%d.%m.%y %H:%M:%S"),
    "month name": written("%d %b %Y %H:%M"),
    "run together": written("%Y%m%d%H%M%S"),
    "time of day": written("%H:%M:%S"),
    "seconds": since_1970("s"),
    "milliseconds": since_1970("ms"),
    "nanoseconds": since_1970("ns"),
    "spreadsheet": lambda when: ((when - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")).round(6),
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_of_the_times_gives_the_same_scores(on_windows, faulty, spell):
    rows = faulty.drop(index=[50, 51, *range(500, 540)])  # so that the intervals matter
    spelled = rows.assign(when=spell(rows["when"]))
    np.testing.assert_allclose(scores(on_windows, spelled), on_windows.anomaly_scores(rows), 1e-4)


def test_a_date_and_a_time_may_be_in_two_columns(on_windows, faulty):
    when = faulty["when"].dt
    rows = faulty.assign(when=when.strftime("%d/%m/%Y"), clock=when.strftime("%H:%M:%S"))
    found = scores(on_windows, rows.sample(frac=1, random_state=0))
    np.testing.assert_allclose(np.sort(found), np.sort(on_windows.anomaly_scores(faulty)), 1e-4)


def test_an_index_of_dates_is_the_time_and_comes_back(log, faulty, on_windows):
    settings = {"pca.components": 6}
    rows = log(3000).set_index("when").rename_axis(None)
    model = aezoo.fit(rows, "pca", kind="series", window=24, settings=settings)
    new = faulty.set_index("when")[::-1]
    found = model.predict(new)
    assert found.index.equals(new.index)
    assert (found["time"] == new.index).all()
    np.testing.assert_allclose(
        found["anomaly_score"][::-1], on_windows.anomaly_scores(faulty), 1e-4
    )


@pytest.mark.parametrize("order", [np.arange(700)[::-1], np.random.default_rng(0).permutation(700)])
def test_answers_come_back_in_the_order_of_the_input(watcher, faulty, order):
    found, usual = watcher.predict(faulty.iloc[order]), watcher.predict(faulty).iloc[order]
    assert found["when"].equals(usual["when"])
    np.testing.assert_allclose(found["anomaly_score"], usual["anomaly_score"], 1e-4)


@pytest.mark.parametrize("form", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M"])
def test_midnight_shows_whether_the_day_comes_first(log, form):
    rows = log(start="2024-03-02")
    rows.assign(when=rows["when"].dt.strftime(form)).to_csv("log.csv", index=False)
    model = aezoo.fit("log.csv", "pca", time_column="when")
    assert model.fitted.preparation.clock.day_first == form.startswith("%d")


def test_dates_that_could_be_either_are_refused_unless_the_model_knows(log):
    days = log(400, every="1D", start="2023-01-01")
    days["when"] = days["when"].dt.strftime("%m/%d/%Y")
    unclear = days[days["when"].str[3:5].astype(int) <= 12]
    with pytest.raises(AezooError, match='"01/01/2023" may have its day or its month first'):
        aezoo.fit(unclear, "pca", time_column="when", window=4)
    model = aezoo.fit(days, "pca", time_column="when", window=4, settings={"pca.components": 3})
    clear = unclear.assign(when=pd.to_datetime(unclear["when"], format="%m/%d/%Y"))
    np.testing.assert_array_equal(model.anomaly_scores(unclear), model.anomaly_scores(clear))


@pytest.mark.parametrize(
    ("cell", "fault"),
    [("", "is empty"), ("soon", 'holds "soon"'), ("2024-14-01 00:00", "holds"), ("7", "holds")],
)
def test_a_row_without_a_time_is_named(on_windows, faulty, cell, fault):
    rows = faulty.astype({"when": str})
    rows.loc[90, "when"] = cell
    with pytest.raises(AezooError, match=f'data row 91, column "when" {fault}'):
        scores(on_windows, rows)


@pytest.mark.parametrize("newest_first", [False, True])
def test_the_hour_that_the_clocks_go_back_stays_in_order(watcher, log, newest_first):
    rows = log(700, start="2024-10-26")[:: -1 if newest_first else 1]
    local = rows["when"].dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin").dt.tz_localize(None)
    assert local.duplicated().sum() == 12
    found = watcher.anomaly_scores(rows.assign(when=local))
    np.testing.assert_allclose(found, watcher.anomaly_scores(rows), 1e-4)


@pytest.mark.parametrize("overlap", [12, 100])
def test_rows_that_two_exports_share_count_once(watcher, faulty, overlap):
    joined = pd.concat([faulty[: 200 + overlap], faulty[200:]])
    usual = watcher.anomaly_scores(faulty)[joined.index]
    np.testing.assert_allclose(watcher.anomaly_scores(joined), usual, 1e-4)


def test_times_that_are_rounded_keep_the_order_of_the_file(log):
    exact = log(every="100ms")
    rounded = exact.assign(when=exact["when"].dt.floor("s"))
    one, other = (aezoo.fit(rows, "pca", time_column="when") for rows in (exact, rounded))
    np.testing.assert_allclose(other.anomaly_scores(rounded), one.anomaly_scores(exact), 1e-4)


def test_jitter_changes_nothing_and_a_skipped_row_is_an_empty_one(watcher, faulty):
    jitter = pd.to_timedelta(np.random.default_rng(0).integers(-40, 40, 700), "s")
    blank = faulty.copy()
    blank.iloc[[100, 101, 450], 1:] = np.nan
    skipped = faulty.assign(when=faulty["when"] + jitter).drop(index=[100, 101, 450])
    found = watcher.anomaly_scores(blank)[skipped.index]
    np.testing.assert_allclose(watcher.anomaly_scores(skipped), found, 1e-4)


def test_an_empty_row_is_no_alarm(default, log):
    rows = log(600, seed=2)
    rows.iloc[[100, 300], 1:] = np.nan
    found = default.predict(rows, false_reject_rate=0.01, mark_imputed=True)
    assert found.index[found["imputed"]].tolist() == [100, 300]
    assert not found["rejected"][[100, 300]].any()


def test_no_window_spans_an_outage(watcher, faulty):
    before, after = faulty[:200], faulty[211:]
    apart = np.concatenate([watcher.anomaly_scores(before), watcher.anomaly_scores(after)])
    np.testing.assert_allclose(watcher.anomaly_scores(pd.concat([before, after])), apart, 1e-3)


@pytest.mark.parametrize(("every", "said"), [("1min", "0:01:00"), ("10min", "0:10:00")])
def test_another_sampling_rate_is_refused(watcher, log, every, said):
    with pytest.raises(AezooError, match=f"a row every {said}, and .* a row every 0:05:00"):
        watcher.predict(log(every=every))


def test_data_shorter_than_a_window_is_refused(watcher, log):
    with pytest.raises(AezooError, match="shorter than a window: it has at most 9 rows"):
        watcher.predict(log(9))
