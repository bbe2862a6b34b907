"""Rows in time order are told from rows that are shuffled or merely sorted."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.signal import lfilter

from aezoo import AezooError
from aezoo.data import learn_preparation, read_dataset
from aezoo.data.order import with_order
from aezoo.splits import time_blocks
from aezoo.table_options import TableOptions


def sensors(rows, correlation, count=8, seed=0):
    noise = np.random.default_rng(seed).normal(size=(rows + 500, count))
    values = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise, axis=0)[500:]
    return pd.DataFrame(values).add_prefix("s")


def times(data, order=None):
    return with_order(read_dataset(data, keep_unlabelled=True), order).train.times


@pytest.fixture
def people():
    """Independent rows, whose columns depend on each other and on the class."""
    rng = np.random.default_rng(0)
    label, town, height = (
        rng.integers(3, size=900),
        rng.integers(12, size=900),
        rng.normal(size=900),
    )
    return pd.DataFrame({
        "height": height + label,
        "weight": (height + label) ** 3 + rng.normal(0, 0.3, 900),
        "age": rng.integers(20, 60, 900),
        "town": [f"town {chr(97 + each)}" for each in town],
        "rent": rng.normal(0, 3, 12)[town] + rng.normal(size=900),
        "label": label,
    })  # fmt: skip


@pytest.mark.parametrize("rows", [200, 3000, 20_000])
@pytest.mark.parametrize(("correlation", "ordered"), [(0, False), (0.5, True), (0.99, True)])
def test_a_log_is_in_time_order_where_consecutive_rows_correlate(rows, correlation, ordered):
    log = sensors(rows, correlation)
    assert (times(log) is not None) == (times(log.to_numpy()) is not None) == ordered


@pytest.mark.parametrize(
    "by", ["label", "height", "age", "town", ["label", "weight"], ["town", "height"]], ids=str
)
@pytest.mark.parametrize("ascending", [True, False])
def test_a_sorted_table_is_not_in_time_order(people, by, ascending):
    assert times(people.sort_values(by, ascending=ascending, ignore_index=True)) is None


def test_a_table_sorted_by_class_with_few_labels_is_not_in_time_order(people):
    table = people.sort_values("label", ignore_index=True)
    assert times(table.assign(label=table["label"].where(table.index % 10 == 0))) is None


def test_independent_rows_are_in_no_order_for_having_dates(people):
    days = pd.date_range("2020-01-01", periods=900)
    assert times(people.assign(date=days)) is None
    assert times(people.assign(born=days[people["height"].rank().astype(int) - 1])) is None


def test_adjacent_copies_and_visits_are_no_time_order(people):
    repeated = people.loc[people.index.repeat(3)].reset_index(drop=True)
    assert times(repeated) is None
    visits = repeated.assign(
        patient_id=repeated.index // 3, rent=repeated["rent"] + sensors(2700, 0)["s0"] / 9
    )
    assert times(visits) is None


def test_a_short_log_is_in_time_order_only_if_neighbours_are_very_alike():
    assert times(sensors(120, 0.4)) is None and times(sensors(120, 0.95)) is not None


def test_a_column_that_only_rises_does_not_hide_a_log():
    odometer = np.random.default_rng(1).exponential(size=2000).cumsum()
    assert times(sensors(2000, 0.9).assign(odometer=odometer)) is not None


def test_machines_that_take_turns_in_one_log_are_in_time_order():
    machines = [sensors(400, 0.95, seed=seed).assign(machine="abcdefg"[seed]) for seed in range(7)]
    assert times(pd.concat(machines).sort_index(kind="stable").reset_index(drop=True)) is not None


@pytest.mark.parametrize("spelling", ["%Y-%m-%dT%H:%M", "%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M", "unix"])
def test_a_shuffled_log_gets_its_order_from_its_timestamps(spelling):
    moments = pd.date_range("2024-03-01", periods=1000, freq="h", unit="s")
    written = moments.astype(int) if spelling == "unix" else moments.strftime(spelling)
    log = sensors(1000, 0.9).assign(timestamp=written).sample(frac=1, random_state=0)
    assert times(log.reset_index(drop=True)).tolist() == log.index.tolist()


def test_the_frames_of_a_film_are_in_time_order(tmp_path):
    for number, frame in enumerate(sensors(120, 0.8, 64).to_numpy()):
        pixels = (128 + 40 * frame).clip(0, 255).astype(np.uint8).reshape(8, 8)
        Image.fromarray(pixels).save(tmp_path / f"{number:03}.png")
    assert times(tmp_path) is not None


def test_the_option_overrules_the_test():
    assert times(sensors(300, 0.99), "none") is None
    assert times(sensors(300, 0), "time").tolist() == list(range(300))
    with pytest.raises(AezooError, match='--order must be "time" or "none"'):
        TableOptions.of(order="date")


def test_blocks_are_equal_runs_of_time_that_keep_groups_whole():
    backwards = np.arange(100)[::-1]
    assert time_blocks(backwards, None, None).tolist() == (backwards // 10).tolist()
    groups = np.append(np.arange(99), 0)
    blocks = time_blocks(np.arange(100), None, groups)
    assert blocks[0] == blocks[99] and len(set(blocks)) == 10


def test_a_class_that_is_one_recording_is_cut_into_blocks_of_its_own():
    blocks = time_blocks(np.arange(1000), np.arange(1000) // 50, None)
    assert blocks.tolist() == (np.arange(1000) // 10).tolist()


@pytest.mark.parametrize("count", [3, 10, 25])
@pytest.mark.parametrize("dated", [True, False])
def test_machines_that_answer_in_any_order_within_a_tick_are_in_time_order(count, dated):
    rows = 3000 // count
    logs = [(sensors(rows, 0.98, seed=n) + n).assign(machine=f"m{n}") for n in range(count)]
    log = pd.concat(logs).sample(frac=1, random_state=0).sort_index(kind="stable")
    log = log.assign(date=pd.to_datetime(log.index, unit="h")) if dated else log
    assert times(log.reset_index(drop=True)) is not None


def test_a_log_that_is_sorted_by_machine_is_cut_by_its_timestamps():
    logs = [sensors(300, 0.9, seed=n).assign(machine=f"m{n}") for n in range(10)]
    log = pd.concat(logs).pipe(lambda log: log.assign(date=pd.to_datetime(log.index, unit="h")))
    assert (times(log.reset_index(drop=True)) // 10).tolist() == log.index.tolist()


def test_a_date_and_a_time_in_two_columns_give_one_order():
    moments = pd.date_range("2024-03-13", periods=1000, freq="10min")
    columns = {"Date": moments.strftime("%d/%m/%Y"), "Time": moments.strftime("%H:%M")}
    log = sensors(1000, 0.9).assign(**columns).sample(frac=1, random_state=0)
    assert times(log.reset_index(drop=True)).tolist() == log.index.tolist()


@pytest.mark.parametrize("spelling", ["%Y%m%d%H%M", "%Y%m%d%H%M%S"])
def test_a_timestamp_without_separators_is_no_feature(spelling):
    written = pd.date_range("2024-03-01", periods=200, freq="37min").strftime(spelling).astype(int)
    train = read_dataset(sensors(200, 0).assign(timestamp=written)).train
    assert "timestamp" in learn_preparation(train).left_out


@pytest.mark.parametrize("towns", [15, 40])
def test_a_table_sorted_by_one_of_many_towns_and_then_a_number_is_not_in_time_order(towns):
    rng = np.random.default_rng(0)
    age, town = rng.uniform(20, 70, 2000), rng.integers(towns, size=2000)
    table = pd.DataFrame({"town": [f"town {n}" for n in town], "age": age})
    table = table.assign(pay=age + rng.normal(0, 4, 2000), debt=rng.normal(age**2, 300))
    assert times(table.sort_values(["town", "age"], ignore_index=True)) is None


def test_a_table_sorted_by_a_date_that_its_columns_follow_is_not_in_time_order():
    days = np.sort(np.random.default_rng(0).integers(5000, size=2000))
    table = sensors(2000, 0, 3).add(days / 500, axis=0)
    assert times(table.assign(hired=pd.to_datetime(days, unit="D"))) is None
