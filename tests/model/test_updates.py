"""`update` with further rows of known classes. Confirmed faults have a file of their own."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

import aezoo
from aezoo import AezooError
from aezoo.training.local_pca import local_pca
from aezoo.training.merging import merged

RATE = 0.05


def spirals(count, seed, arms=(0, 1, 2)):
    """Arms that take many rows to learn, and a category that says nothing."""
    rng = np.random.default_rng(seed)
    arm, radius = np.resize(arms, count), rng.uniform(1, 9, count)
    point = radius * np.exp(1j * (1.5 * radius + arm * np.pi / 2))
    table = pd.DataFrame(np.c_[point.real, point.imag] + rng.normal(0, 0.2, (count, 2)))
    table = table.set_axis(["x", "y"], axis=1).assign(site=rng.choice(["north", "south"], count))
    return table.assign(label=np.array(list("abcd"))[arm])


def readings(count, seed, columns=6):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(count, columns))).add_prefix("c")


def rejected(model, rows):
    return model.predict(rows, false_reject_rate=RATE)["rejected"].mean()


def accuracy(model, rows):
    return (model.predict(rows)["prediction"] == rows["label"]).mean()


@pytest.fixture(scope="module")
def classifier():
    return aezoo.fit(spirals(150, 0))


@pytest.fixture(scope="module")
def improved(classifier):
    return classifier.update(spirals(900, 1))


@pytest.fixture(scope="module")
def detector():
    return aezoo.fit(readings(400, 0).assign(site="north"), "anomaly")


@pytest.fixture
def said(caplog):
    caplog.set_level(logging.INFO, "aezoo")
    return caplog


def test_further_rows_improve_a_classifier_and_leave_it_calibrated(classifier, improved):
    test = spirals(2000, 2)
    assert accuracy(improved, test) > accuracy(classifier, test) + 0.03
    found = improved.predict(test, false_reject_rate=RATE, probabilities=True)
    assert 0.025 < found["rejected"].mean() < 0.075
    confidence = found.filter(like="probability:").max(axis=1).mean()
    assert confidence == pytest.approx(accuracy(improved, test), abs=0.06)


def test_other_classes_keep_their_scores_and_thresholds_to_the_last_bit(classifier):
    test = spirals(200, 2).assign(site=["north", "south", "west", None] * 50)
    updated = classifier.update(spirals(80, 1, arms=(1, 3)).assign(site="west"))
    assert updated.classes == ("a", "b", "c", "d")
    before, after = classifier.predict(test), updated.predict(test)
    np.testing.assert_array_equal(before[["score:a", "score:c"]], after[["score:a", "score:c"]])
    assert (before["score:b"] != after["score:b"]).mean() > 0.9
    old, new = (each.fitted.calibration.thresholds(RATE, 4) for each in (classifier, updated))
    np.testing.assert_array_equal(old[[0, 2]], new[[0, 2]])


def test_the_reported_gain_is_that_on_unseen_rows(classifier, said):
    test, updated = spirals(2000, 2), classifier.update(spirals(300, 1))
    (line,) = (each.getMessage() for each in said.records if "held out in turn" in each.msg)
    before, after = (float(part.split("%")[0]) / 100 for part in line.split("(")[1:])
    assert before == pytest.approx(accuracy(classifier, test), abs=0.05)
    assert before + 0.03 < after < accuracy(updated, test) + 0.03  # a fold has fewer rows
    assert "learned nothing" not in said.text


def test_labels_of_noise_teach_nothing_and_it_says_so(improved, said):
    rows = spirals(90, 3)
    improved.update(rows.assign(label=np.random.default_rng(0).permutation(rows["label"])))
    assert "learned nothing" in said.text


def test_rows_given_again_do_not_tighten_the_threshold(detector, said):
    again = detector.update(readings(400, 0).assign(site="north"), name="normal")
    assert "learned some of them already" in said.text
    assert rejected(again, readings(2000, 1).assign(site="north")) < 0.09


def test_repeated_updates_keep_a_detector_honest_and_its_file_small(detector):
    batches = [readings(200, seed).assign(site="north") for seed in range(1, 4)]
    model = detector
    for rows in batches:
        model = model.update(rows, name="normal")
    assert 0.03 < rejected(model, readings(2000, 9).assign(site="north")) < 0.07
    model.save("updated.aezoo")
    aezoo.fit(readings(1000, 0).assign(site="north"), "anomaly").save("refitted.aezoo")
    assert Path("updated.aezoo").stat().st_size < 1.5 * Path("refitted.aezoo").stat().st_size


def test_a_harmless_mode_is_taught_away_and_other_strange_rows_are_not(detector):
    rows = readings(530, 1).assign(site="north")
    mode, strange = rows.assign(c0=rows["c0"] + 8), rows.assign(c1=rows["c1"] + 8)
    updated = detector.update(mode[:30], name="normal")
    assert rejected(detector, mode[30:]) == 1 and rejected(updated, mode[30:]) < 0.15
    assert rejected(updated, strange) > 0.98
    assert rejected(updated, mode.assign(c1=strange["c1"])) > 0.9
    assert 0.02 < rejected(updated, rows) < 0.08


@pytest.mark.parametrize("count", [2, 7, 15])
def test_scattered_false_alarms_pass_and_excuse_few_faults(count):
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(x))
    normal, faults = x[order][y[order] > 1], x[y == 0]
    model = aezoo.fit(normal[:400], "anomaly")
    alarms = normal[400:][model.predict(normal[400:], false_reject_rate=RATE)["rejected"]][:count]
    updated = model.update(alarms, name="normal")
    assert rejected(updated, alarms) < 0.2
    assert rejected(updated, faults) > rejected(model, faults) - 0.1 > 0.5


@pytest.mark.parametrize("kind", ["classifier", "detector"])
def test_a_category_that_an_update_brings_stops_being_strange(kind, request, said):
    model = request.getfixturevalue(kind)
    rows = spirals(360, 1) if kind == "classifier" else readings(360, 1).assign(label="normal")
    model.update(rows[:60].assign(site="west")).save("m.aezoo")
    assert 'in "site", no longer strange: "west"' in said.text
    updated, rows = aezoo.load("m.aezoo"), rows[60:]
    assert rejected(model, rows.assign(site="west")) == 1
    assert rejected(updated, rows.assign(site="east")) == 1
    said.clear()
    assert rejected(updated, rows.assign(site=" WEST")) < 0.12
    assert "unseen categories" not in said.text
    assert (updated.impute(rows.assign(site="west"))["site"] == "west").all()


def test_the_result_is_explained_and_exported_as_it_answers(detector, exported):
    rows = readings(60, 1).assign(site=["west", "north"] * 30)
    rows.loc[:39, "c0"] += 8
    updated = detector.update(rows[:30], name="normal")
    test = rows[30:].assign(c1=rows["c1"] + 9 * (rows.index == 30))
    test.loc[59, "site"] = "east"
    frame = updated.explain(test[:1]).frame()
    assert frame.loc[frame["contribution"].idxmax(), "column"] == "c1"
    found = exported(updated, false_reject_rate=RATE)(test)
    expected = updated.predict(test, false_reject_rate=RATE)
    np.testing.assert_allclose(found["anomaly_score"], expected["anomaly_score"], atol=1e-3)
    assert found["rejected"].tolist() == expected["rejected"].tolist()


def test_no_stored_mean_is_a_new_row(classifier, said):
    rows = spirals(18, 1)
    updated = classifier.update(rows)
    assert "too few to summarise" not in said.text + updated.info()
    x = updated.prepare(rows)
    for ensemble in updated.module().host_arrays[:2]:
        for index in range(ensemble.size):
            scaling = ensemble.member(index).scaling
            z = scaling.stretch(scaling.scale(ensemble.encoding(x)))
            means = ensemble.models.components["means"]
            assert np.abs(z[:, None] - means).max(axis=2).min() > 1e-3


def test_too_few_new_rows_are_named_by_update_and_by_info(classifier, cli):
    classifier.save("m.aezoo")
    copies = pd.concat([spirals(5, 1, arms=(1,))] * 3)
    pd.concat([copies, spirals(6, 2, arms=(2,))]).to_csv("new.csv", index=False)
    sentence = 'fewer than 6 distinct rows, too few to summarise, of: "b". '
    assert sentence in cli("update", "m.aezoo", "new.csv", "-o", "new.aezoo").err
    assert sentence in cli("info", "new.aezoo").out


def test_what_cannot_be_learned_is_refused_and_the_model_file_is_unharmed(classifier, cli):
    classifier.save("m.aezoo")
    stored, rows = Path("m.aezoo").read_bytes(), spirals(30, 1)
    for table, words in [
        (rows.drop(columns="x"), 'no column "x"'),
        (rows.drop(columns="label"), "give --name"),
    ]:
        table.to_csv("new.csv", index=False)
        assert words in cli("update", "m.aezoo", "new.csv", "-o", "m.aezoo", status=2).err
    rows.to_csv("new.csv", index=False)
    assert "use `update`" in cli("add-class", "m.aezoo", "new.csv", "-o", "n.aezoo", status=2).err
    assert Path("m.aezoo").read_bytes() == stored and not Path("n.aezoo").exists()
    with pytest.raises(AezooError, match="nearest-neighbour cannot be updated"):
        aezoo.fit(rows, "nearest-neighbour").update(rows)
    with pytest.raises(AezooError, match="residual-svd can gain classes, but cannot be updated"):
        aezoo.fit(rows, "residual-svd").update(rows)


def test_a_merged_component_has_the_mean_and_covariance_of_both_clusters():
    rng = np.random.default_rng(0)
    rows = np.float32(np.r_[rng.normal(size=(3000, 3)), rng.normal(2, [1, 2, 3], (1000, 3))])
    parts = [
        local_pca(each, [(np.arange(len(each)), np.full(len(each), 1 / len(each)))], rank=3)
        for each in (rows[:3000], rows[3000:])
    ]
    (mean,), (axes,), (variances,), _, _ = merged(*parts, share=0.25, most=1)
    np.testing.assert_allclose(mean, rows.mean(axis=0), atol=1e-4)
    np.testing.assert_allclose(axes.T * variances @ axes, np.cov(rows.T), atol=0.01)
