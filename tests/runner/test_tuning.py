import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import aezoo
from aezoo.records import Store, clean
from aezoo.registry import Registry
from aezoo.registry.entries import parse_assignments
from aezoo.registry.search import Range, search_for
from aezoo.tuning import search as tuning
from aezoo.tuning import trials
from aezoo.tuning.proposals import Proposer

NEIGHBOURS = """
[models.knn]
recipe = "sklearn"
estimator = "sklearn.neighbors.KNeighborsClassifier"
parameters = { n_neighbors = 1 }
search.parameters.n_neighbors = "1..25"
search.parameters.p = [1, 2]

[combinations.knn]
classifier = "knn"

[combinations.pca-knn]
encoder = "pca2"
classifier = "knn"
"""


@pytest.fixture(autouse=True)
def _registry(_in_an_empty_folder):
    Path("registry.toml").write_text(NEIGHBOURS)


def overlapping(n, seed):
    """Two classes that overlap, so that one neighbour does far worse than many."""
    y = np.arange(n) % 2
    return np.random.default_rng(seed).normal(size=(n, 3)) + 1.4 * y[:, None] * [1, 0, 0], y


PARTS = {"train": overlapping(240, 0), "test": overlapping(600, 1)}


def only_record(store="aezoo-runs"):
    [record] = Store(Path(store)).records()
    return record


def space_of(name, given=(), settings=None, count=10):
    registry = Registry.load()
    [(combination, _)] = registry.variants([name], settings or {})
    return search_for(registry, combination, count, parse_assignments(given))


def proposed(search, seed=0):
    proposer, found = Proposer(search, seed), []
    while batch := proposer.batch():
        for proposal in batch:
            proposer.finish(proposal, 0.0)
            found.append(proposal.settings)
    return found


@pytest.fixture
def fits(monkeypatch):
    """The trials' fits, as (combination, number of rows)."""
    seen, fit = [], trials.fit_combination

    def counted(combination, train, *arguments):
        seen.append((combination, len(train.data.x)))
        return fit(combination, train, *arguments)

    monkeypatch.setattr(trials, "fit_combination", counted)
    return seen


def test_the_winner_is_refitted_on_all_training_rows_and_beats_the_default():
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    plain = aezoo.run("knn", data=PARTS, store="plain")
    board = aezoo.run("knn", data=PARTS, tune=8)

    chosen = {key.rpartition(".")[2]: value for key, value in only_record().tuning.chosen.items()}
    reference = make_pipeline(StandardScaler(), KNeighborsClassifier(**chosen))
    assert len(board) == 1
    assert board["accuracy"][0] == pytest.approx(
        reference.fit(*PARTS["train"]).score(*PARTS["test"])
    )
    assert board["accuracy"][0] > plain["accuracy"][0] + 0.03


def test_garbage_in_place_of_the_test_rows_changes_nothing_that_is_chosen():
    rng = np.random.default_rng(2)
    garbage = PARTS | {"test": (rng.normal(size=(50, 3)) * 1e3, rng.integers(2, size=50))}
    aezoo.run("knn", data=PARTS, tune=7, store="true")
    aezoo.run("knn", data=garbage, tune=7, store="garbage")

    first, second = (
        only_record(s).tuning.model_dump(exclude={"seconds"}) for s in ("true", "garbage")
    )
    assert first == second


def test_tuning_on_labels_of_pure_noise_scores_chance():
    """The best of ten settings on each fold's own 40 test rows would score about 0.6."""
    rng = np.random.default_rng(0)
    aezoo.run("knn", data=(rng.normal(size=(200, 5)), rng.permutation(200) % 2), tune=10, folds=5)

    records = Store(Path("aezoo-runs")).records()
    assert np.mean([record.metrics["accuracy"].value for record in records]) < 0.56


def test_poor_trials_are_stopped_after_one_fold(fits):
    aezoo.run("knn", data=PARTS, tune=10)

    found = only_record().tuning
    assert (found.trials, found.failed) == (10, 0)
    assert 2 <= found.stopped_early <= 7
    assert [rows for _, rows in fits] == [160] * (30 - 2 * found.stopped_early)


def test_large_data_is_tuned_on_one_validation_part_and_first_on_fewer_rows(fits, shrink):
    shrink(tuning, _LARGE=200)
    aezoo.run("knn", data=PARTS, tune=5)

    sizes = [rows for _, rows in fits]
    assert sizes == [48] * 5 + [192] * (5 - only_record().tuning.stopped_early)


def test_an_interrupted_search_resumes_and_ends_as_an_unbroken_one(fits, monkeypatch):
    aezoo.run("knn", data=PARTS, tune=8, store="unbroken")
    whole, counted = len(fits), trials.fit_combination

    def interrupted(*arguments):
        if len(fits) == whole + 7:
            raise KeyboardInterrupt
        return counted(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(trials, "fit_combination", interrupted)
        aezoo.run("knn", data=PARTS, tune=8)
    aezoo.run("knn", data=PARTS, tune=8)

    assert len(fits) == 2 * whole
    assert only_record().tuning.chosen == only_record("unbroken").tuning.chosen


def test_trials_outlast_clean_and_serve_a_longer_search(fits):
    aezoo.run("knn", data=PARTS, tune=5)
    first = {json.dumps(combination.changes) for combination, _ in fits}
    clean()
    fits.clear()
    aezoo.run("knn", data=PARTS, tune=10)

    assert fits
    assert not first & {json.dumps(combination.changes) for combination, _ in fits}


def test_a_damaged_trial_is_done_again(fits):
    aezoo.run("knn", data=PARTS, tune=2)
    shutil.rmtree("aezoo-runs/runs")
    next(Path("aezoo-runs").rglob("trial.json")).write_text("{")
    fits.clear()
    aezoo.run("knn", data=PARTS, tune=2)

    assert len(fits) == 1


def test_trials_share_the_stages_before_the_searched_one():
    aezoo.run("pca-knn", data=PARTS, tune=5)

    assert (
        len(list(Path("aezoo-runs").rglob("arrays.msgpack"))) == 3 + 1
    )  # the folds, and the refit


def test_a_trial_that_fails_costs_no_other(caplog):
    search = {"knn.parameters.n_neighbors": [9, 1000]}
    aezoo.run("knn", data=PARTS, tune=5, search=search)

    found = only_record().tuning
    assert (found.chosen, found.trials, found.failed) == ({"knn.parameters.n_neighbors": 9}, 2, 1)
    assert "1 of 2 trials failed" in caplog.text


def test_a_search_in_which_every_trial_fails_is_a_failed_run():
    with pytest.raises(aezoo.AezooError, match=r"no trial finished.*n_neighbors"):
        aezoo.run("knn", data=PARTS, tune=2, search={"knn.parameters.n_neighbors": [999, 1000]})


def test_a_metric_where_lower_is_better_is_lowered():
    aezoo.run("pca", data=PARTS, tune=2, search={"pca.components": [1, 2]})

    found = only_record().tuning
    assert (found.metric, found.chosen) == ("reconstruction_mse", {"pca.components": 2})
    assert 0.1 < found.validation_score < 0.5  # about one of three standardised columns is lost


def test_a_combination_with_nothing_to_tune_runs_as_it_is(cli, blobs):
    np.savez("rows.npz", x=blobs[0], y=blobs[1])
    finished = cli("run", "nearest-neighbour", "--data", "rows.npz", "--tune", 3)

    assert "has no settings to tune" in finished.err
    assert only_record().tuning is None


def test_a_detector_is_skipped_with_the_reason_and_the_other_combinations_go_ahead(fits):
    search = {"one-class-local.ridge": [0.1, 0.2], "knn.parameters.p": [1, 2]}
    aezoo.run("anomaly-local", "knn", data=PARTS, tune=2, search=search)

    found = {record.combination: record for record in Store(Path("aezoo-runs")).records()}
    assert (found["anomaly-local"].status, found["knn"].status) == ("skipped", "finished")
    assert "is a detector" in found["anomaly-local"].reason
    assert {combination.name for combination, _ in fits} == {"knn"}


def test_data_of_one_class_is_skipped_with_the_reason_and_the_other_data_goes_ahead(cli):
    x, y = PARTS["train"]
    np.savez("normal.npz", x=x, y=0 * y)
    np.savez("both.npz", x=x, y=y)
    search = ["--tune", 2, "--search", "pca.components=[1,2]"]
    cli("run", "pca", "--data", "normal.npz", "--data", "both.npz", *search)

    found = {record.dataset: record for record in Store(Path("aezoo-runs")).records()}
    assert (found["normal"].status, found["both"].status) == ("skipped", "finished")
    assert (
        "have one class" in found["normal"].reason and "Leave out --tune" in found["normal"].reason
    )


@pytest.mark.parametrize(
    ("name", "cause"), [("anomaly", "is a detector"), ("residual-svd", "have one class")]
)
def test_fit_declines_to_tune_a_detector(cli, name, cause):
    np.savez("rows.npz", x=PARTS["train"][0], y=np.zeros(240, int))
    error = cli(
        "fit", "rows.npz", "--combination", name, "--tune", 2, "-o", "m.aezoo", status=2
    ).err
    assert cause in error and "Leave out --tune" in error
    assert not Path("m.aezoo").exists()


def test_trials_get_pictures_of_the_size_that_their_recipe_asks_for(monkeypatch):
    kind, shapes = type(Registry.load().model("pca")), set()
    monkeypatch.setattr(kind, "picture_size", aezoo.PictureSize(4, channels=1), raising=False)

    def fit(combination, train, *arguments):
        shapes.add(tuple(train.preparation.shape))
        raise aezoo.Unsuitable("that is all.")

    monkeypatch.setattr(trials, "fit_combination", fit)
    pictures = np.random.default_rng(0).integers(256, size=(20, 12, 12), dtype=np.uint8)
    with pytest.raises(aezoo.Unsuitable, match="that is all"):
        aezoo.fit(pictures, "pca", tune=2, search={"pca.components": [1, 2]})
    assert shapes == {(4, 4, 1)}


def test_a_suite_can_ask_for_tuning_and_folds():
    suite = '[suites.s]\ncombinations = "knn"\ntune = 3\nfolds = 2\n'
    Path("registry.toml").write_text(NEIGHBOURS + suite + "search.knn.parameters.p = [1, 3]")
    aezoo.run("s", data=PARTS["train"])

    records = Store(Path("aezoo-runs")).records()
    assert sorted(record.fold for record in records) == [0, 1]
    assert all(list(record.tuning.chosen) == ["knn.parameters.p"] for record in records)


def test_the_first_trial_is_the_untuned_combination_and_none_is_repeated():
    found = proposed(space_of("mlp", settings={"mlp.learning_rate": 0.00123456}, count=9))
    assert found[0] == {"mlp.dropout": 0.2, "mlp.weight_decay": 0.0}
    assert len({json.dumps(each, sort_keys=True) for each in found}) == 9


def test_a_small_space_is_tried_whole():
    search = space_of("mlp", ["mlp.optimizer=[adam,sgd]", "mlp.epochs=2..4"], count=50)
    pairs = sorted((each["mlp.optimizer"], each["mlp.epochs"]) for each in proposed(search))
    assert pairs == [(name, epochs) for name in ("adam", "sgd") for epochs in (2, 3, 4)]


def test_proposals_depend_on_the_seed_alone():
    search = space_of("mlp")
    assert proposed(search, 3) == proposed(search, 3) != proposed(search, 4)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("mlp.sizes=[[8],[8,8]]", [[8], [8, 8]]),
        ("mlp.batch_size=16..256", Range(16, 256, integer=True)),
        ("mlp.weight_decay=0..1", Range(0.0, 1.0, integer=False)),
        ("mlp.learning_rate=1e-4..1e-2", Range(1e-4, 1e-2, integer=False)),
    ],
)
def test_search_replaces_the_default_space(given, expected):
    assert space_of("mlp", [given]).space == {given.partition("=")[0]: expected}


def test_the_default_space_reaches_inner_models_and_fine_tuning():
    assert "subspace.rank" in space_of("residual-svd").space
    assert "sae-classifier.fine_tune.learning_rate" in space_of("sae-classifier").space


def test_every_built_in_space_is_allowed_and_holds_the_untuned_settings():
    registry = Registry.load()
    for name in registry.entries["combinations"].keys() - {"knn", "pca-knn"}:
        if search := search_for(registry, registry.combination(name), 5, {}):
            assert search.start.keys() == search.space.keys(), name


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--search", "mlp.dropout=[0.1]"], "Add --tune N"),
        (["--tune", 0], "from 1 to 1,000"),
        (["--tune", 2, "--search", "mlp.dropout=0.5"], "a list of values"),
        (["--tune", 2, "--search", "mlp.dropout=[]"], "a list of values"),
        (["--tune", 2, "--search", "mlp.dropout=0.5..0.1"], "from low to high"),
        (["--tune", 2, "--search", "mlp.dropout=0.5..2.0"], "dropout = 2.0 is not allowed"),
        (["--tune", 2, "--search", "mlp.dropuot=[0.1]"], 'Did you mean "dropout"'),
        (["--tune", 2, "--search", "vae.beta=[1,2]"], "would change nothing in mlp"),
        (
            ["--tune", 2, "--search", "mlp.epochs=[1,2]", "--set", "mlp.epochs=1"],
            "set and searched",
        ),
    ],
)
def test_a_mistake_in_a_search_is_named_before_any_training(cli, arguments, message):
    assert message in cli("run", "mlp", *arguments, status=2).err
    assert not Path("aezoo-runs").exists()


def test_fit_saves_the_winner(cli):
    x, y = PARTS["train"]
    np.savez("rows.npz", x=x, y=y)
    search = ["--tune", 2, "--search", "pca.components=[1,2]"]
    finished = cli("fit", "rows.npz", "--combination", "pca", *search, "-o", "m.aezoo")

    assert "chose pca.components=2" in finished.err
    assert aezoo.load("m.aezoo").encode(x).shape == (240, 2)


def test_fit_scores_the_winner_on_rows_that_the_search_never_saw(monkeypatch, caplog):
    from aezoo.model import held_out

    searched, scored, cuts = [], [], tuning._cuts
    monkeypatch.setattr(
        tuning, "_cuts", lambda rows, seed: searched.append(rows) or cuts(rows, seed)
    )
    monkeypatch.setattr(held_out, "_say_cross_fitted", lambda _, held, __: scored.append(held))
    aezoo.fit(PARTS["train"], "residual-svd", tune=2, search={"subspace.rank": [1, 9]}, score=True)

    assert (len(searched[0]), len(scored[0].rows)) == (192, 48)
    assert not set(searched[0].rows) & set(scored[0].rows + 1)  # samples count from 1
    assert "capped" not in caplog.text  # only the losing trial had anything to remark on
