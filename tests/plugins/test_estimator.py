"""Outside models, through the recipe "sklearn"."""

import json
import pickle
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest, RandomForestClassifier
from sklearn.neighbors import LocalOutlierFactor
from sklearn.svm import SVC

import aezoo
from aezoo.data import read_dataset
from aezoo.data.rows import Rows
from aezoo.pipeline import fit_combination
from aezoo.pipeline.cache import recipe_digest
from aezoo.registry import Registry, sources
from aezoo.testing import check, checks_of
from aezoo_plugins.references import Pca

REGISTRY = """
models.axes.recipe = "sklearn"
models.axes.estimator = "sklearn.decomposition.PCA"
models.axes.parameters.n_components = 2
models.best = { recipe = "sklearn", estimator = "sklearn.neighbors.NeighborhoodComponentsAnalysis" }
combinations.axes = { encoder = "axes", decoder = "axes" }
combinations.best.encoder = "best"
combinations.behind = { encoder = "pca", classifier = "svm" }
combinations.before = { encoder = "axes", classifier = "logistic" }
"""

MAJORITY = """
import numpy as np

class Majority:
    def fit(self, x, y):
        self.label = np.bincount(y).argmax()

    def predict(self, x):
        return np.full(len(x), self.label)
"""

DETECTORS = """
import numpy as np
from sklearn.base import BaseEstimator, OutlierMixin

class LikePyod(OutlierMixin, BaseEstimator):
    def fit(self, x, y=None):
        self.decision_scores_ = self.decision_function(x)

    def decision_function(self, x):
        return np.abs(x).max(axis=1)

class LikeEcod(LikePyod):
    def fit(self, x, y=None):
        self.known = x[:, 0]
        return super().fit(x)

    def decision_function(self, x):
        return -np.log((np.append(self.known, x[:, 0]) >= x[:, :1]).mean(axis=1))


class OnlyPredicts(OutlierMixin, BaseEstimator):
    def fit(self, x, y=None):
        pass

    def predict(self, x):
        return np.where(np.abs(x).max(axis=1) > 5, -1, 1)
"""


@pytest.fixture(autouse=True)
def registry(_in_an_empty_folder):
    Path("registry.toml").write_text(REGISTRY)


def standard(x):
    return (x - x.mean(axis=0)) / x.std(axis=0)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_svm_has_scikit_learns_margins(blobs, classes):
    x, y = blobs[0], blobs[1] % classes
    scores = aezoo.fit((x, y), "svm", settings={"svm.parameters.gamma": 0.5}).class_scores(x)
    expected = SVC(C=10, gamma=0.5).fit(standard(x), y).decision_function(standard(x))
    found = scores[:, 1] - scores[:, 0] if classes == 2 else scores
    np.testing.assert_allclose(found, expected, atol=5e-3)


def test_the_forest_is_seeded_by_the_run_and_survives_pickling(blobs):
    x, y = blobs[0], np.arange(120) // 40
    model = aezoo.fit((x, y), "forest", seed=5, settings={"forest.parameters.n_estimators": 7})
    forest = RandomForestClassifier(7, random_state=5).fit(standard(x), y)
    found = pickle.loads(pickle.dumps(model)).predict_proba(x)
    np.testing.assert_allclose(found, forest.predict_proba(standard(x)), atol=1e-6)


def test_an_estimator_needs_only_fit_and_predict_and_is_keyed_by_its_code(blobs, monkeypatch):
    Path("majority.py").write_text(MAJORITY)
    monkeypatch.syspath_prepend(".")
    monkeypatch.delitem(sys.modules, "majority", raising=False)
    settings = {"svm.estimator": "majority.Majority", "svm.parameters": {}}
    model = aezoo.fit((blobs[0], np.minimum(blobs[1], 1)), "svm", settings=settings)
    assert set(model.predict(blobs[0])["prediction"]) == {1}
    before = recipe_digest(recipe := model.fitted.chain.stages["svm"].recipe)
    Path("majority.py").write_text(MAJORITY + "EDITED = True")
    del sys.modules["majority"]
    assert recipe_digest(recipe) != before


def test_the_key_holds_the_librarys_version(monkeypatch):
    before = recipe_digest(recipe := Registry.load().model("svm"))
    real = sources._version
    monkeypatch.setattr(
        sources, "_version", lambda file, at: "9" if "sklearn" in file.parts else real(file, at)
    )
    assert recipe_digest(recipe) != before


def test_the_reference_detectors_give_their_textbook_scores(blobs):
    x, new = blobs[0][:100], 2 * blobs[0][100:]
    train = Rows.of(read_dataset(x).train)
    z, asked = standard(x), ((new - x.mean(axis=0)) / x.std(axis=0)).astype(np.float32)
    expected = {
        "anomaly-neighbours": np.sort(cdist(asked, z))[:, :5].mean(axis=1),
        "lof": -LocalOutlierFactor(novelty=True).fit(z).score_samples(asked),
        "isolation-forest": -IsolationForest(random_state=3).fit(z).score_samples(asked),
    }
    for name, scores in expected.items():
        chain = fit_combination(Registry.load().combination(name), train, 3).chain
        np.testing.assert_allclose(chain.anomaly_scores(asked), scores, rtol=1e-4)


@pytest.mark.parametrize(
    "estimator",
    [
        "sklearn.svm.OneClassSVM",
        "sklearn.mixture.GaussianMixture",
        "sklearn.neighbors.KernelDensity",
        "detectors.LikePyod",
        "detectors.OnlyPredicts",
    ],
)
def test_any_outlier_detector_scores_a_far_row_highest(blobs, monkeypatch, estimator):
    Path("detectors.py").write_text(DETECTORS)
    monkeypatch.syspath_prepend(".")
    monkeypatch.delitem(sys.modules, "detectors", raising=False)
    model = aezoo.fit(blobs[0], "lof", settings={"lof.estimator": estimator})
    far, *near = model.anomaly_scores(np.vstack([np.full(6, 50), blobs[0]]))
    assert far > max(near)


def test_a_detector_that_cannot_score_new_rows_is_refused():
    with pytest.raises(aezoo.AezooError, match="novelty, leave that true"):
        aezoo.fit("no-such-file.csv", "lof", settings={"lof.parameters.novelty": False})


def test_a_neighbour_search_declines_fewer_rows_than_neighbours(blobs):
    with pytest.raises(aezoo.Unsuitable, match="needs 5 rows or more"):
        aezoo.fit(blobs[0][:4], "anomaly-neighbours")


def test_a_class_without_rows_never_wins(blobs):
    train = Rows.of(read_dataset(blobs).train)
    train = train.take(blobs[1] != 1)
    chain = fit_combination(Registry.load().combination("svm"), train, 0).chain
    np.testing.assert_array_equal(chain.class_scores(train.data.x).argmax(axis=1), train.data.y)


def test_a_transformer_encodes_and_decodes(blobs):
    x = blobs[0]
    pca = PCA(2).fit(standard(x))
    expected = pca.inverse_transform(pca.transform(standard(x))) * x.std(axis=0) + x.mean(axis=0)
    model = aezoo.fit(x, "axes")
    np.testing.assert_allclose(model.decode(model.encode(x)), expected, atol=1e-2)
    assert model.fitted.chain.parameters() == 2 * 6 + 6


def test_only_a_transformer_that_needs_labels_gets_them():
    names = Registry.load()
    assert [names.combination(name).uses_labels for name in ("axes", "best")] == [False, True]


def test_a_transformer_can_be_given_labels_that_it_does_not_ask_for(blobs):
    selector = "sklearn.feature_selection.SelectKBest"
    settings = {"best.estimator": selector, "best.parameters.k": 3, "best.give_labels": True}
    codes = aezoo.fit(blobs, "best", settings=settings).encode(blobs[0])
    np.testing.assert_allclose(codes, standard(blobs[0])[:, :3], atol=1e-5)


def test_results_are_stored_and_models_are_not(blobs, cli):
    np.savez("blobs.npz", x=blobs[0], y=blobs[1])
    command = "run", "behind", "before", "forest", "--data", "blobs.npz", "--store", "store"
    cli(*command)
    assert cli(*command).err.count("already stored") == 3
    assert not list(Path("store").rglob("*.aezoo"))
    assert aezoo.leaderboard(store="store")["accuracy"].min() > 0.9


def test_saving_is_refused_before_any_training(blobs, cli, monkeypatch):
    with pytest.raises(aezoo.AezooError, match='"svm" is an outside model'):
        aezoo.fit(blobs, "behind").save("m.aezoo")
    monkeypatch.setattr("aezoo.model.creation.fit_combination", None)
    refused = cli("fit", "digits", "--combination", "svm", "-o", "m.aezoo", status=2)
    assert "never a pickle" in refused.err and not Path("m.aezoo").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"svm.estimator": "sklearn.svm.SVX"}, 'cannot import the estimator "sklearn.svm.SVX"'),
        ({"svm.estimator": "math.sqrt"}, "not a class with a `fit`"),
        ({"svm.estimator": "sklearn.svm.SVR"}, "is no classifier"),
        ({"svm.parameters.c": 1}, "SVC takes: C, "),
        ({"svm.parameters.C": -1}, "'C' parameter of SVC must be"),
        ({"svm.fine_tune": True}, 'fine_tune needs a loss, and "svm" has none'),
    ],
)
def test_a_mistake_is_found_before_any_data_is_read(settings, message):
    with pytest.raises(aezoo.AezooError, match=message):
        aezoo.fit("no-such-file.csv", "svm", settings=settings)


def test_an_outside_model_is_no_member_of_a_bank():
    Path("registry.toml").write_text(REGISTRY + 'models.residual-bank.member = "axes"')
    with pytest.raises(aezoo.AezooError, match='member cannot be "axes", an outside model'):
        Registry.load()


def test_the_svm_declines_data_that_would_take_many_minutes():
    x = np.random.default_rng(0).normal(size=(70_000, 2))
    with pytest.raises(aezoo.Unsuitable, match="--train-size 62017 or less"):
        aezoo.fit((x, np.arange(len(x)) % 2), "svm")


def test_a_model_file_cannot_have_an_estimator_imported(blobs, monkeypatch):
    Path("trap.py").write_text("open('sprung', 'w').close()")
    monkeypatch.syspath_prepend(".")
    aezoo.fit(blobs, "logistic").save("good.aezoo")
    with zipfile.ZipFile("good.aezoo") as good, zipfile.ZipFile("bad.aezoo", "w") as bad:
        manifest = json.loads(good.read("manifest.json"))
        manifest["stages"][0] |= {"recipe": "sklearn", "settings": {"estimator": "trap.Trap"}}
        for name in good.namelist():
            bad.writestr(name, json.dumps(manifest) if name == "manifest.json" else good.read(name))
    with pytest.raises(aezoo.AezooError, match="outside model"):
        aezoo.load("bad.aezoo")
    assert not Path("sprung").exists()


def test_the_references_conform_and_a_bare_check_skips_what_needs_settings():
    check("svm", "boosting", "forest", "axes")
    bare = [each for each in checks_of() if each.recipe in ("sklearn", "saved")]
    assert [each.result().status for each in bare] == ["skipped", "skipped"]


@pytest.mark.parametrize(
    "own",
    [
        'suites.forest.combinations = ["logistic"]',
        'combinations.forest.classifier = "logistic"',
        'models.forest.recipe = "pca"',
    ],
)
def test_a_users_name_wins_over_a_later_built_in_one(own, cli):
    Path("registry.toml").write_text(own)
    assert 'Your "forest" takes the place' in cli("list").err
    earlier = ["nearest-neighbour", "logistic", "svm", "boosting", "pca", "pca-2d"]
    assert Registry.load().suite("references").combinations == earlier


@pytest.mark.parametrize("name", ["svm", "sklearn", "saved"])
def test_a_plugins_recipe_wins_over_a_later_built_in_name(name):
    Path("registry.toml").write_text(f"models.{name}.components = 3")
    aezoo.register(recipes={name: Pca})
    names = Registry.load()
    assert names.model(name) == Pca(3)
    assert ("svm" in names.suite("references").combinations) == (name == "saved")


def test_a_users_recipe_named_sklearn_is_never_run_as_a_built_in_model(cli):
    Path("registry.toml").write_text("")
    aezoo.register(recipes={"sklearn": Pca})
    assert "isolation-forest, lof, svm are left out: they need a recipe" in cli("list").err
    names = Registry.load()
    assert not {"svm", "boosting", "forest"} & {
        *names.model_names(),
        *names.entries["combinations"],
    }


@pytest.mark.parametrize(("rows", "threads"), [(120, 1), (24_000, 2)])
def test_only_small_data_is_held_to_one_openmp_thread(monkeypatch, rows, threads):
    from sklearn.ensemble import HistGradientBoostingClassifier as Boosting
    from threadpoolctl import ThreadpoolController

    openmp, seen, fit = ThreadpoolController().select(user_api="openmp"), set(), Boosting.fit

    def watched(self, x, y):
        seen.update(library["num_threads"] for library in openmp.info())
        return fit(self, x, y)

    monkeypatch.setattr(Boosting, "fit", watched)
    data = np.random.default_rng(0).normal(size=(rows, 6)), np.arange(rows) % 2
    with openmp.limit(limits=2):
        aezoo.fit(data, "boosting", settings={"boosting.parameters.max_iter": 1})
    assert seen == {threads}


def test_a_detector_that_scores_a_row_by_its_batch_gets_no_threshold(blobs, monkeypatch):
    Path("detectors.py").write_text(DETECTORS)
    monkeypatch.syspath_prepend(".")
    monkeypatch.delitem(sys.modules, "detectors", raising=False)
    with pytest.raises(aezoo.AezooError, match="one score alone and another among other rows"):
        aezoo.fit(blobs[0], "lof", settings={"lof.estimator": "detectors.LikeEcod"})
