"""A repeated row is normal if it is common, and is not stored if it may be one person's."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import aezoo
from aezoo_plugins.mixture.class_rows import ClassRows

DETECTORS = ["anomaly", "anomaly-robust", "anomaly-local"]
STORED = Path(__file__).parents[2] / "stored"


def pump(count, shares, noise=0.0, seed=0):
    """A log with these shares of rows in two idle states, and which rows are idle."""
    rng = np.random.default_rng(seed)
    load = rng.uniform(40, 90, count)
    x = np.c_[load, 30 + load / 4, load / 20] + rng.normal(size=(count, 3)) * [0, 1.5, 0.2]
    state = rng.choice(len(shares) + 1, count, p=[*shares, 1 - sum(shares)])
    idle = state < len(shares)
    x[idle] = np.array([[0, 21, 0], [5, 25, 0]])[state[idle]]
    x[idle, 1] += noise * rng.normal(size=idle.sum())
    return x, idle


FAULTS = np.array([[0, 21, 5], [0, 70, 0], [50, 42, 0], [50, 42, 6], [50, 70, 2.5], [95, 35, 3]])


@pytest.mark.parametrize("noise", [0, 0.3])
@pytest.mark.parametrize("way", ["outliers", *DETECTORS])
def test_an_idle_pump_is_normal_and_its_faults_are_caught(cases, rng, way, noise):
    def read(name):
        rows = pd.read_csv(cases / "outliers_plateau" / name)
        idle = (rows[["load", "temperature", "flow"]] == [0, 21, 0]).all(axis=1)
        rows.loc[idle, "temperature"] += (noise * rng.normal(size=idle.sum())).round(1)
        return rows

    rows = read("pump.csv")
    kind = rows.pop("label")
    if way == "outliers":
        found = aezoo.outliers(rows)
    else:
        found = aezoo.fit(read("normal.csv"), way).predict(rows, false_reject_rate=0.05)
    assert found["rejected"][kind == "fault"].all()
    assert found["rejected"][kind != "fault"].sum() <= 30
    scores = found["anomaly_score"]
    assert scores[kind == "idle"].max() < scores[kind == "fault"].median()


@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize("shares", [[0.15], [0.9], [0.3, 0.3]], ids=str)
def test_plateaus_of_any_share_are_normal_and_hide_no_fault(shares, noise):
    model = aezoo.fit(pump(800, shares, noise)[0], "anomaly")
    new, idle = pump(1000, shares, noise, seed=1)
    rejected = model.predict(np.vstack([new, FAULTS]), false_reject_rate=0.05)["rejected"]
    assert rejected[1000:].all()
    assert 0.02 < rejected[:1000].mean() < 0.09 and rejected[:1000][idle].mean() < 0.02


def test_a_classifier_gives_a_shared_plateau_to_the_class_that_idles_most():
    def two_pumps(seed):
        (first, idle), (second, also) = pump(300, [0.1], seed=seed), pump(300, [0.7], seed=seed + 1)
        second[~also, 1] += 12
        return np.vstack([first, second]), np.repeat([0, 1], 300), np.append(idle, also)

    model, (x, y, idle) = aezoo.fit(two_pumps(0)[:2]), two_pumps(2)
    found = model.predict(np.vstack([x, FAULTS[[0, 1, 3]]]), false_reject_rate=0.05)
    new = found[:600]
    assert (new["prediction"][idle] == 1).all() and not new["rejected"][idle].any()
    assert (new["prediction"] == y)[~idle].mean() > 0.97
    assert found["rejected"][600:].all()


def patients(count=60, seed=0):
    """A row for each patient, whose six columns have few values."""
    values = np.random.default_rng(seed).integers(0, 8, (count, 6))
    return pd.DataFrame(values.astype(float)).add_prefix("x")


def visits(rows, times, ids=True):
    rows = rows.assign(patient_id=[f"P{i}" for i in rows.index]) if ids else rows
    return rows.loc[rows.index.repeat(times)].sample(frac=1, random_state=0)


def distances_to_means(model, rows):
    """For each row, how far the nearest cluster's mean is, in its most different column."""
    [stage] = model.fitted.chain.stages.values()
    ensemble, means = stage.model.host_arrays.for_novelty, []
    for index, (start, stop) in enumerate(ensemble.models.offsets):
        scaling = ensemble.member(index % ensemble.size).scaling
        own = ensemble.models.components["means"][start:stop]
        means.append(scaling.unscale(scaling.stretch.inverse(own)))
    prepared = np.concatenate([chunk.x for chunk in model.chunks(rows)])
    return cdist(prepared, np.vstack(means), "chebyshev").min(axis=1)


@pytest.mark.parametrize("ids", [True, False])
@pytest.mark.parametrize("name", DETECTORS[:2])
def test_a_row_that_a_patient_repeats_at_each_visit_is_not_stored(name, ids):
    model = aezoo.fit(visits(patients(), 12, ids), name)
    assert distances_to_means(model, patients()).min() > 0.1
    assert "whole" not in model.info()


def test_nor_is_it_stored_by_an_update():
    added = patients(seed=1) + 4
    model = aezoo.fit(patients(720), "anomaly").update(visits(added, 12), name="normal")
    assert distances_to_means(model, added).min() > 0.1


def test_patients_whose_rows_could_match_by_chance_are_told_apart_by_their_ids():
    """Without ids, each row would pass for a pattern that twelve people share."""
    every = pd.DataFrame(np.ndindex(4, 4, 4), dtype=float).add_prefix("x")
    rows = every.sample(40, random_state=0)
    anonymous, known = (aezoo.fit(visits(rows, 12, ids), "anomaly") for ids in (False, True))
    assert np.mean(distances_to_means(anonymous, rows) < 1e-3) > 0.5
    assert "may hold whole a row" in anonymous.info()
    assert distances_to_means(known, rows).min() > 1e-2 and "whole" not in known.info()
    new = known.predict(every.drop(rows.index), false_reject_rate=0.2)
    assert 0 < new["rejected"].mean() < 0.5


@pytest.mark.parametrize(("holders", "weight"), [(1, 2), (20, 20)])
def test_a_row_outweighs_its_clusters_sixth_heaviest_only_by_its_subjects(holders, weight):
    counts = np.float32([50, 2, 2, 2, 2, 2, 1])
    own = ClassRows(np.eye(7), counts, np.array([holders, 1, 1, 1, 1, 1, 1]))
    weights = own.weights_in(np.arange(7))
    np.testing.assert_allclose(weights / weights[-1], [weight, 2, 2, 2, 2, 2, 1], rtol=1e-6)
    assert weights.sum() == pytest.approx(61)


@pytest.mark.parametrize("name", ["anomaly", "residual-mixture"])
def test_one_patient_of_very_many_visits_is_not_stored(rng, name):
    rows = pd.DataFrame(rng.normal(size=(1200, 6))).add_prefix("x")
    labelled = rows.assign(label=np.arange(1200) % 2 if name != "anomaly" else 0)
    model = aezoo.fit(visits(labelled, [1000] + [1] * 1199), name)
    assert distances_to_means(model, rows[:1]).item() > 0.15


def test_a_column_in_which_one_patient_differs_does_not_give_that_patient(rng):
    rows = pd.DataFrame(rng.normal(size=(60, 5))).add_prefix("x").assign(flag=np.eye(60)[0])
    settings = {"one-class-mixture.trim": 0, "one-class-mixture.scalings": ["whitened"]}
    [stage] = aezoo.fit(visits(rows, 8), "anomaly", settings=settings).fitted.chain.stages.values()
    stretch = stage.model.host_arrays.blend.member(0).scaling.stretch
    np.testing.assert_allclose(stretch(np.eye(6))[5, :5], 0, atol=1e-5)


def test_info_warns_of_an_older_detector_also_once_it_has_confirmed_faults():
    old, warning = aezoo.load(STORED / "format-2/detector.aezoo"), "one subject repeated"
    old.add_class(patients(seed=1) + 20, name="other").save("grown.aezoo")
    grown = aezoo.load("grown.aezoo")
    assert warning in old.info() and warning in grown.info()
    for name in ("format-2/mixture", "format-2/pictures", "format-2/bank", "format-1/mixture"):
        assert warning not in aezoo.load(STORED / f"{name}.aezoo").info()
