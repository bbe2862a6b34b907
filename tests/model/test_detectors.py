import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

import aezoo
from aezoo import AezooError


def machines(count, seed, faults=0):
    """Power follows speed. A fault breaks that, and leaves each column within its usual range."""
    rng = np.random.default_rng(seed)
    speed = rng.normal(100, 10, count)
    frame = pd.DataFrame(
        {
            "speed": speed,
            "power": 2 * speed + rng.normal(0, 1, count),
            "heat": rng.normal(40, 3, count),
            "shift": rng.choice(["day", "night"], count),
            "label": "fine",
        }
    )
    frame.loc[: faults - 1, "power"] += 20
    frame.loc[: faults - 1, "label"] = np.resize(["worn", "slipping"], faults)
    return frame.round(3)


@pytest.fixture(scope="module")
def model():
    return aezoo.fit(machines(400, 0))


@pytest.fixture
def files(model):
    model.save("m.aezoo")
    machines(220, 1, faults=20).to_csv("new.csv", index=False)


@pytest.fixture
def stranger():
    shutil.copy(Path(__file__).with_name("distance.py"), ".")
    Path("registry.toml").write_text('plugins = ["distance.py"]')


def test_a_table_of_one_class_gets_a_detector_that_keeps_the_columns_of_predict(model):
    assert model.fitted.combination == "anomaly"
    answers = model.predict(machines(30, 1, faults=5), false_reject_rate=0.05)
    assert list(answers) == ["sample", "prediction", "rejected", "score:fine", "anomaly_score"]
    assert answers["rejected"][:5].all()
    assert answers["anomaly_score"][:5].min() > answers["anomaly_score"][5:].max()


def test_a_rare_but_normal_mode_is_not_all_rejected_at_a_lower_rate():
    rng = np.random.default_rng(4)
    fitted, new = (
        pd.DataFrame(rng.normal(size=(count, 5)), columns=list("abcde")).assign(
            flag=(rng.random(count) < 0.03).astype(int)
        )
        for count in (600, 3000)
    )
    answers = aezoo.fit(fitted, "anomaly").predict(new, false_reject_rate=0.01)
    assert np.mean(answers["rejected"]) < 0.02


def test_predict_counts_what_it_caught_and_never_says_accuracy(cli, files):
    finished = cli("predict", "m.aezoo", "new.csv", "--false-reject-rate", 0.05)
    lost = pd.read_csv(io.StringIO(finished.out))["rejected"][20:].sum()
    counts = f"caught 20 of 20 anomalies (100.0%), and wrongly rejected {lost} of 200 normal"
    assert counts in finished.err and "accuracy" not in finished.err
    unasked = cli("predict", "m.aezoo", "new.csv")
    assert f"would have {counts}" in unasked.err and ",true," not in unasked.out


def test_evaluate_agrees_with_predict_and_with_scikit_learn(cli, files, model):
    found = json.loads(
        cli("evaluate", "m.aezoo", "new.csv", "--format", "json", "--false-reject-rate", 0.1).out
    )
    answers, odd = model.predict("new.csv", false_reject_rate=0.1), np.arange(220) < 20
    assert "accuracy" not in found["metrics"]
    for name, metric in ("anomaly_auroc", roc_auc_score), ("anomaly_ap", average_precision_score):
        expected = metric(odd, answers["anomaly_score"])
        assert found["metrics"][name]["mean"] == pytest.approx(expected)
    rejection = found["rejection"]
    assert rejection["wrongly_rejected"]["rejected"] == answers["rejected"][20:].sum() > 0
    assert rejection["caught"]["rows"] == 20 and rejection["by_class"]["worn"]["rows"] == 10
    assert "anomalies caught" in cli("evaluate", "m.aezoo", "new.csv").out


def test_evaluate_takes_another_word_for_normal(model, caplog):
    rows = machines(60, 1, faults=10)
    rows["label"] = (rows["label"] != "fine").astype(float)
    assert "anomaly_auroc" not in model.evaluate(rows).metrics and "--normal" in caplog.text
    assert model.evaluate(rows, normal=0).metrics["anomaly_auroc"].mean > 0.99


def test_fit_reports_the_test_part_as_caught_and_wrongly_rejected(cli):
    Path("data").mkdir()
    machines(100, 0).to_csv("data/train.csv", index=False)
    machines(50, 1, faults=10).to_csv("data/test.csv", index=False)
    said = cli("fit", "data", "-o", "m.aezoo").err
    assert "held-out anomaly_auroc" in said and "caught 10 of 10 anomalies" in said
    assert "accuracy" not in said


def test_normal_fits_one_class_as_if_the_others_were_not_there():
    mixed = machines(130, 0, faults=30)
    chosen, alone = aezoo.fit(mixed, normal="fine"), aezoo.fit(mixed[30:])
    assert chosen.classes == ("fine",)
    np.testing.assert_array_equal(chosen.anomaly_scores(mixed), alone.anomaly_scores(mixed))


def test_a_detector_needs_no_labels_and_the_error_about_them_says_so():
    rows = machines(60, 0).drop(columns="label")
    with pytest.raises(AezooError, match="--combination anomaly"):
        aezoo.fit(rows)
    assert aezoo.fit(rows, "anomaly").classes == ("normal",)
    assert aezoo.fit(rows, normal="ok").classes == ("ok",)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"combination": "anomaly"}, "3 classes. Name the normal one with --normal"),
        ({"normal": "fin"}, 'no class "fin". Did you mean "fine"'),
        ({"normal": "fine", "tune": 3}, "anomal"),
    ],
)
def test_a_detector_refuses_what_it_cannot_do(options, message):
    with pytest.raises(AezooError, match=message):
        aezoo.fit(machines(60, 0, faults=10), **options)


def test_a_setting_of_the_classifier_still_chooses_it_for_one_class():
    model = aezoo.fit(machines(40, 0), settings={"mixture.members": 1})
    assert model.fitted.combination == "residual-mixture"


def test_explain_names_the_column_and_what_the_others_lead_it_to_expect(model):
    row = pd.DataFrame({"speed": [100.0], "power": [200.0], "heat": [58.0], "shift": ["day"]})
    explained = model.explain(row, [1])
    [record] = explained.records()
    assert next(iter(record["contributions"])) == "heat" and record["contributions"]["heat"] > 0
    [usual] = model.explain(row.assign(heat=43), [1]).records()
    assert list(usual["contributions"].values()) == sorted(usual["contributions"].values())[::-1]
    assert record["anomaly_score"] == pytest.approx(model.anomaly_scores(row)[0], abs=1e-3)
    assert explained.frame().set_index("column")["expected"]["heat"] == pytest.approx(40, abs=6)
    held_out = len(model.fitted.calibration.labels)
    assert f"stranger than {held_out} of {held_out} normal rows" in explained.text()


def test_a_strangers_detector_is_calibrated_saved_and_explained(stranger):
    rng = np.random.default_rng(0)
    aezoo.fit(rng.normal(size=(3000, 4)), "distance").save("m.aezoo")
    model, new = aezoo.load("m.aezoo"), rng.normal(size=(4000, 4))
    new[0] = [0, 0, 9, 0]
    answers = model.predict(new, false_reject_rate=0.1)
    assert list(answers) == ["sample", "prediction", "rejected", "anomaly_score"]
    np.testing.assert_allclose(answers["anomaly_score"], (new**2).sum(axis=1), rtol=0.15, atol=0.2)
    assert answers["rejected"][0] and 0.06 < answers["rejected"].mean() < 0.14
    assert np.argmax(model.explain(new, [1]).frame()["contribution"]) == 2
    assert "distance: detector" in model.info()
    with pytest.raises(AezooError, match="only gives anomaly scores"):
        model.predict(new, probabilities=True)


def test_sixty_rows_give_a_strangers_detector_a_threshold(stranger):
    model = aezoo.fit(np.random.default_rng(0).normal(size=(60, 2)), "distance")
    answers = model.predict([[0, 0], [7, 7]], false_reject_rate=0.05)
    assert answers["rejected"].tolist() == [False, True]


def test_a_combination_cannot_have_both_a_classifier_and_a_detector():
    Path("registry.toml").write_text('[combinations.a]\nclassifier = "mlp"\ndetector = "mixture"')
    with pytest.raises(AezooError, match="both a classifier and a detector"):
        aezoo.fit(machines(20, 0), "a")


def test_a_decoder_scores_by_its_error_and_rejects_once_it_knows_its_rows_are_normal():
    rng, settings = np.random.default_rng(0), {"pca.components": 1}
    rows = rng.normal(size=(2500, 1)) * [1, 1, 1] + rng.normal(0, 0.1, (2500, 3))
    train, new = rows[:1000], rows[1000:]
    plain = aezoo.fit(train, "pca", settings=settings)
    errors = (np.asarray(plain.reconstruct(new)) - new) / train.std(axis=0)
    answers = plain.predict(new)
    assert list(answers) == ["sample", "rejected", "anomaly_score"]
    np.testing.assert_allclose(answers["anomaly_score"], (errors**2).mean(axis=1), atol=1e-4)
    assert plain.explain(new, [1]).frame()["expected"].notna().all()
    with pytest.raises(AezooError, match="--normal"):
        plain.predict(new, false_reject_rate=0.1)
    aezoo.fit(train, "pca", settings=settings, normal="ok").save("m.aezoo")
    rejected = aezoo.load("m.aezoo").predict(new, false_reject_rate=0.1)["rejected"]
    assert 0.05 < rejected.mean() < 0.16


def test_outliers_scores_no_row_by_a_model_that_saw_it_or_its_copies():
    rows = machines(150, 0, faults=1).drop(columns="label")
    rows = pd.concat([rows, *[rows[:1]] * 5]).set_axis(range(1000, 1155))
    # This detector gives any row that it has seen the least score that there is.
    found = aezoo.outliers(rows, "anomaly-local")
    assert list(found) == ["sample", "anomaly_score", "rejected"]
    assert set(found["anomaly_score"].nlargest(6).index) == {1000, *range(1150, 1155)}
    assert found["rejected"].sum() == 7


def test_outliers_writes_ids_ignores_labels_and_may_replace_only_its_own_output(cli):
    rows = machines(100, 0, faults=2).assign(tag=[f"=m{i}" for i in range(100)])
    rows.to_csv("a.csv", index=False)
    rows.assign(label=np.arange(100) % 2).to_csv("b.csv", index=False)
    options = "--id-column", "tag", "--false-reject-rate", 0.02
    cli("outliers", "a.csv", "-o", "odd.csv", *options)
    found = pd.read_csv("odd.csv")
    assert found["tag"][found["rejected"]].tolist() == ["'=m0", "'=m1"]
    assert cli("outliers", "b.csv", *options).out == Path("odd.csv").read_text()
    assert "a.csv" in cli("outliers", "a.csv", "-o", "a.csv", status=2).err


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (4, {}, "too few samples"),
        (50, {"combination": "mlp"}, "is no detector"),
        (50, {"false_reject_rate": 5}, "between 0 and 1"),
    ],
)
def test_outliers_refuses_by_name(rows, options, message):
    with pytest.raises(AezooError, match=message):
        aezoo.outliers(machines(rows, 0), **options)


def test_the_mvtec_case_catches_every_scratch(cli, cases):
    part = cases / "mvtec_layout/part"
    fitting = cli("fit", part, "-o", "m.aezoo")
    predicting = cli("predict", "m.aezoo", part, "--false-reject-rate", 0.05)
    answers = pd.read_csv(io.StringIO(predicting.out))
    scratched = answers["sample"].str.contains("scratch")
    assert answers["rejected"][scratched].sum() == 6 and answers["rejected"][~scratched].sum() <= 1
    assert "accuracy" not in fitting.err + predicting.err


def test_outliers_finds_the_scratched_picture_in_a_folder(cases):
    part = cases / "mvtec_layout/part"
    shutil.copytree(part / "train/good", "pictures")
    shutil.copy(min((part / "test/scratch").iterdir()), "pictures/odd.png")
    found = aezoo.outliers("pictures")
    assert found["sample"][found["anomaly_score"].argmax()].endswith("odd.png")


@pytest.mark.optimised
@pytest.mark.parametrize("combination", ["anomaly", "residual-svd"])
def test_one_class_predict_gives_the_same_bits_as_each_score_asked_for_alone(combination):
    x = np.random.default_rng(0).normal(size=(700, 6))
    model = aezoo.fit((x[:60], ["fine"] * 60), combination)
    answers = model.predict(x)
    np.testing.assert_array_equal(answers["score:fine"], model.class_scores(x)[:, 0])
    np.testing.assert_array_equal(answers["anomaly_score"], model.anomaly_scores(x))
