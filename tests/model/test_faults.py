"""A detector that is told of confirmed faults."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import aezoo
from aezoo import AezooError

SHIFTS = {
    "normal": {},
    "worn": {"a": 1.6, "b": -1.6},
    "hot": {"c": 6},
    "leak": {"d": -7},
    "summer": {"c": 10, "e": 4},
}


def rows(label, count, seed):
    rng = np.random.default_rng([seed, list(SHIFTS).index(label)])
    frame = pd.DataFrame(rng.normal(size=(count, 8)), columns=[*"abcdefgh"])
    frame = frame.assign(**{name: frame[name] + by for name, by in SHIFTS[label].items()})
    return frame.assign(site=rng.choice(["north", "south"], count), label=label)


def auroc(model, label):
    good, bad = (model.anomaly_scores(rows(each, 400, 9)) for each in ("normal", label))
    return roc_auc_score(np.arange(800) >= 400, np.append(good, bad))


def named(model, label, rate=0.05):
    """The share of new rows of this label that get each prediction."""
    answers = model.predict(rows(label, 500, 9), false_reject_rate=rate)
    assert (answers["rejected"] == (answers["prediction"] != "normal")).all()
    return answers["prediction"].value_counts(normalize=True)


@pytest.fixture(scope="module")
def model():
    return aezoo.fit(rows("normal", 500, 0))


@pytest.fixture(scope="module")
def taught(model):
    return model.update(pd.concat([rows("worn", 10, 1), rows("hot", 10, 1)]))


def test_ten_faults_rank_their_kind_better_and_leave_another_as_it_was(model):
    worn, hot = (model.add_class(rows(label, 10, 1)) for label in ("worn", "hot"))
    # The best possible is Φ(1.6) = 0.945.
    assert auroc(model, "worn") < 0.8 and auroc(worn, "worn") > 0.84
    assert auroc(worn, "leak") > auroc(model, "leak") - 0.02
    assert auroc(hot, "worn") > auroc(model, "worn") - 0.02


def test_kinds_that_lift_many_normal_rows_do_not_hide_a_clear_fault_of_another(model):
    alike = [rows("normal", 2, seed).assign(label=f"kind {seed}") for seed in range(1, 9)]
    assert named(model.update(pd.concat(alike)), "leak").get("normal", 0) < 0.02


def test_a_tight_kind_among_the_normal_rows_is_caught(model):
    def stuck(count, seed):
        frame = rows("normal", count, seed)
        return frame.assign(**{name: 1 + frame[name] / 10 for name in "abcd"}, label="stuck")

    before, after = (
        each.predict(stuck(200, 9), false_reject_rate=0.05)
        for each in (model, model.update(stuck(40, 1)))
    )
    assert before["rejected"].mean() < 0.1 and np.mean(after["prediction"] == "stuck") > 0.7


def test_a_rejected_row_is_given_its_kind_or_unknown(taught):
    assert taught.classes == ("normal",)
    assert named(taught, "hot")["hot"] > 0.9 and named(taught, "worn")["worn"] > 0.35
    assert named(taught, "leak")["unknown"] > 0.85
    assert set(taught.predict(rows("hot", 5, 9))["prediction"]) == {"normal"}


@pytest.mark.parametrize(("rate", "least", "most"), [(0.05, 0.025, 0.075), (0.2, 0.14, 0.26)])
def test_good_rows_are_rejected_at_the_rate(taught, rate, least, most):
    assert least < 1 - named(taught, "normal", rate)["normal"] < most


def test_the_gain_is_that_on_rows_that_were_not_given(model, caplog):
    caplog.set_level("INFO", "aezoo")
    faults = rows("worn", 200, 2)
    worn = model.update(faults)
    [line] = (text for text in caplog.messages if text.startswith("Of 200 new faults"))
    before, after = (float(part.rpartition("(")[2]) / 100 for part in line.split("%)")[:2])
    assert before == pytest.approx(model.predict(faults, false_reject_rate=0.05).rejected.mean())
    assert after == pytest.approx(1 - named(worn, "worn")["normal"], abs=0.08)
    assert after > before + 0.15 and "learned nothing" not in caplog.text


def test_normal_rows_under_another_label_teach_nothing_and_it_says_so(model, caplog):
    model.update(rows("normal", 40, 3).assign(label="ok"))
    assert "learned nothing" in caplog.text and "give it as --normal" in caplog.text


def test_updates_accumulate_even_a_row_at_a_time(model):
    faults, step = rows("worn", 10, 1), model
    for part in faults[:1], faults[1:3], faults[3:]:
        step = step.update(part)
    assert auroc(step, "worn") == pytest.approx(auroc(model.update(faults), "worn"), abs=0.005)
    step = step.update(rows("hot", 8, 1)).update(rows("worn", 20, 2).assign(label="WORN"))
    assert "confirmed faults: worn (30), hot (8)\n" in step.info()


@pytest.mark.parametrize("mode_first", [False, True])
def test_a_harmless_mode_passes_though_it_lies_beyond_a_fault(model, taught, mode_first, caplog):
    caplog.set_level("INFO", "aezoo")
    summer = rows("summer", 30, 1).assign(label="normal")
    both = model.update(summer).update(rows("hot", 10, 1)) if mode_first else taught.update(summer)
    assert named(taught, "summer").get("normal", 0) == 0
    assert named(both, "summer")["normal"] >= 0.85 and named(both, "hot")["hot"] > 0.85
    assert 0.92 < named(both, "normal")["normal"] < 0.98
    assert "30 (100.0%) were rejected before" in caplog.text


def test_the_gain_on_normal_rows_counts_those_that_only_resemble_a_fault(taught, caplog):
    caplog.set_level("INFO", "aezoo")
    harmless = rows("worn", 40, 4).assign(label="normal")
    rejected = taught.predict(harmless, false_reject_rate=0.05)["rejected"].sum()
    taught.update(harmless)
    assert f"40 new normal rows, each held out in turn, {rejected} (" in caplog.text


def nearest_to_the_file(model, faults):
    """How near any of the rows lies to a cluster's plane, or to any other vector that is stored."""
    model.save("m.aezoo")
    held = aezoo.load("m.aezoo").fitted.chain.faults
    x = model.prepare(faults)
    u, distances = held.scale(x), []
    for mean, axes in zip(held.clusters.means, held.clusters.axes, strict=True):
        distances.append(np.linalg.norm((u - mean) - (u - mean) @ axes.T @ axes, axis=1))
    for array in held.arrays().values():
        if array.shape[-1] == x.shape[1]:
            stored = array.reshape(-1, 1, x.shape[1])
            distances += [np.linalg.norm(stored - each, axis=2).ravel() for each in (x, u)]
    return np.concatenate(distances).min()


def test_the_file_keeps_no_fault_unless_there_are_under_six_and_it_says_so(model, caplog):
    faults = rows("hot", 6, 1)
    assert nearest_to_the_file(six := model.update(faults), faults) > 0.1
    assert "recover" not in caplog.text + six.info()
    five = model.update(pd.concat([faults[:5]] * 4))
    assert nearest_to_the_file(five, faults) < 1e-4
    assert "of: " in caplog.text and "may recover those rows" in aezoo.load("m.aezoo").info()
    assert nearest_to_the_file(five.update(faults[5:]), faults) > 0.1


def test_a_kind_can_be_dropped(model, taught):
    new, fewer = rows("worn", 50, 9), taught.drop_class("worn")
    assert set(named(fewer, "worn").index) <= {"normal", "hot", "unknown"}
    assert named(fewer, "hot")["hot"] > 0.9
    pd.testing.assert_frame_equal(
        *(each.predict(new, false_reject_rate=0.05) for each in (fewer.drop_class("hot"), model))
    )


def test_labels_keep_their_type():
    x, hot, leak = (rows(name, 60, 0).iloc[:, :8].to_numpy() for name in ("normal", "hot", "leak"))
    aezoo.fit((x, np.zeros(60, int))).update((hot, np.full(60, 7))).save("m.aezoo")
    new = np.vstack([x.mean(axis=0), hot.mean(axis=0), 3 * leak.mean(axis=0)])
    answers = aezoo.load("m.aezoo").predict(new, false_reject_rate=0.05)
    assert answers["prediction"].tolist() == [0, 7, "unknown"]


def test_explain_adds_up_to_the_new_score_and_blames_the_kinds_columns(taught):
    row = rows("normal", 1, 0).assign(**dict.fromkeys("cdefgh", 0.0), a=2.0, b=-2.0)
    [record] = taught.explain(row, [1]).records()
    assert record["anomaly_score"] == pytest.approx(taught.anomaly_scores(row)[0], rel=1e-4)
    assert set(list(record["contributions"])[:2]) == {"a", "b"}


def test_the_export_names_faults_as_predict_does(taught, exported):
    model = taught.update(rows("summer", 30, 1).assign(label="normal"))
    new = pd.concat([rows(label, 12, 9) for label in SHIFTS], ignore_index=True)
    new.loc[::7, "f"], new.loc[::11, "site"] = np.nan, "west"
    predicted = model.predict(new, false_reject_rate=0.05)
    found = exported(model, false_reject_rate=0.05).check(new, predicted)
    assert set(found["prediction"]) == {"normal", "worn", "hot", "unknown"}


def test_a_fault_in_small_pictures_is_learned(digits):
    x, y = digits
    good, eights = x[np.isin(y, [1, 3, 9])], x[y == 8]
    model = aezoo.fit((good[:300], np.full(300, "good")))
    before, after = (
        each.predict(eights[10:], false_reject_rate=0.05)["prediction"]
        for each in (model, model.update(eights[:10], name="eight"))
    )
    assert set(before) == {"good"} and np.mean(after == "eight") > 0.5


def test_what_cannot_be_confirmed_is_refused_by_name(model):
    with pytest.raises(AezooError, match='"unknown" is what a detector predicts'):
        model.update(rows("hot", 10, 1), name="unknown")
    with pytest.raises(AezooError, match="anomaly-local holds no summary"):
        aezoo.fit(rows("normal", 5, 0), "anomaly-local").update(rows("hot", 10, 1))


def test_a_file_whose_faults_do_not_agree_is_refused(taught):
    chain = taught.fitted.chain
    faults = replace(chain.faults, kinds={"worn": "worn"})
    aezoo.Model(replace(taught.fitted, chain=replace(chain, faults=faults))).save("m.aezoo")
    with pytest.raises(AezooError, match="confirmed faults do not agree"):
        aezoo.load("m.aezoo")
