"""What `anomaly-series` sees, what it puts up with, and what it keeps."""

import jax
import numpy as np
import pandas as pd
import pytest
from flax import nnx
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import lfilter
from scipy.spatial import KDTree

import aezoo

START, END = 400, 459


def worst_alarm(model, rows):
    """Its first row, its last, and the columns that it blames."""
    alarms = model.predict(rows, episodes=True)
    worst = alarms.loc[alarms["peak_score"].idxmax()]
    return *rows["when"].searchsorted([worst["start"], worst["end"]]), worst["columns"].split(";")


def sawtooth(heat):
    """Of the same period, level and range as the sound wave."""
    return 40 + np.interp(heat.index % 60, [0, 3, 57, 60], [0, 1, -1, 0])


@pytest.mark.parametrize(
    ("column", "last", "fault"),
    [
        pytest.param("pressure", START, lambda sound: sound + 1, id="spike"),
        pytest.param("pressure", START, lambda sound: sound + 1000, id="vast spike"),
        pytest.param("heat", END, sawtooth, id="changed shape"),
        pytest.param("flow", END, lambda sound: sound[START], id="stuck"),
    ],
)
def test_an_alarm_is_about_as_wide_as_its_fault(default, log, column, last, fault):
    rows = log(900, seed=2)
    rows.loc[START:last, column] = fault(rows.loc[START:last, column])
    first_row, last_row, blamed = worst_alarm(default, rows)
    assert (first_row, last_row) == pytest.approx((START, last), abs=16)
    assert blamed[0] == column


def twins(log, rows, seed):
    """Two more sensors, which follow one wandering load."""
    noise = np.random.default_rng(seed).normal(size=(3, rows))
    load = lfilter([0.3], [1, -0.95], noise[0])
    return log(rows, seed).assign(inlet=load + 0.05 * noise[1], outlet=load + 0.05 * noise[2])


def test_it_sees_two_sensors_stop_agreeing_while_each_looks_sound(log):
    model, rows = aezoo.fit(twins(log, 1200, 0), time_column="when"), twins(log, 900, 2)
    # The outlet goes over to another load, of the same kind, with no jump.
    share = np.clip((np.arange(900) - START) / 40, 0, 1)
    other = twins(log, 900, 3)["outlet"]
    rows["outlet"] = np.sqrt(1 - share) * rows["outlet"] + np.sqrt(share) * other
    rejected = model.predict(rows, false_reject_rate=0.01)["rejected"]
    assert rejected[START + 40 :].mean() > 0.8
    assert set(worst_alarm(model, rows)[2]) == {"inlet", "outlet"}
    in_step = model.predict(rows.assign(inlet=rows["outlet"]), false_reject_rate=0.01)
    assert in_step["rejected"].mean() < 0.1


def test_two_cycles_that_are_slowly_parting_are_not_taken_to_agree():
    phases = 2 * np.pi * np.arange(4000)[:, None] / [60, 60.2]
    values = np.sin(phases) + 0.1 * np.random.default_rng(0).normal(size=phases.shape)
    found = aezoo.fit(values[:2000], kind="series").predict(values[2000:], false_reject_rate=0.01)
    assert found["rejected"].mean() < 0.05


def test_faults_among_the_training_rows_are_still_faults(log):
    train, rows = log(3000), log(1500, seed=2)
    train.loc[[500, 1400, 2600], "pressure"] += 4
    train.loc[1900:1929, "flow"] = 80
    rows.loc[START:END, "flow"] = 80
    rows.loc[1200, "pressure"] += 4
    found = aezoo.fit(train, time_column="when").predict(rows, false_reject_rate=0.01)
    assert found["rejected"][[*range(START, END), 1200]].all()
    assert found["rejected"][700:950].mean() < 0.05
    scores = found["anomaly_score"]
    assert scores[[START + 30, 1200]].min() > 5 * scores[700:950].max()


def test_gross_faults_in_training_do_not_hide_a_mild_one():
    values = np.random.default_rng(0).normal(size=(9000, 1))
    values[[500, 1400, 2600]] += 15
    values[3500:3560] += 1.5
    rejected = aezoo.fit(values[:3000], kind="series").predict(
        values[3000:], false_reject_rate=0.01
    )["rejected"]
    assert rejected[500:560].mean() > 0.8 and rejected[1000:].mean() < 0.03


def test_a_log_that_often_skips_rows_still_shows_a_fault_among_them():
    rng, steps = np.random.default_rng(0), np.arange(5000)
    faulty = (steps >= 3200) & (steps < 3300)
    rows = pd.DataFrame({"step": steps, "speed": rng.normal(size=5000) + 1.5 * faulty})
    rows = rows[rng.random(5000) > np.where(steps % 1000 < 500, 0.6, 0.05)]
    model = aezoo.fit(rows.loc[:2999], time_column="step")
    rejected = model.predict(rows.loc[3000:], false_reject_rate=0.01)["rejected"]
    assert rejected.loc[3200:3299].mean() > 0.7
    assert rejected.loc[3600:].mean() < 0.05


@pytest.mark.parametrize("rows", [100, 1500])
def test_the_model_holds_no_row_and_no_window(rows):
    values = np.random.default_rng(0).normal(size=(rows, 3))
    model = aezoo.fit(values, kind="series")
    scaled = (values - values.mean(axis=0)) / values.std(axis=0)
    # Noise has no pattern to learn, so eight stored numbers in a row match it only by copying.
    runs = [each for own in (values, scaled) for each in (own.ravel(), *own.T)]
    known = np.concatenate([sliding_window_view(each, 8) for each in runs])
    stored = np.concatenate([np.ravel(each) for each in jax.tree.leaves(nnx.state(model.module()))])
    distances, _ = KDTree(known).query(
        sliding_window_view(stored, 8), p=np.inf, distance_upper_bound=0.02
    )
    assert np.isinf(distances).all()
