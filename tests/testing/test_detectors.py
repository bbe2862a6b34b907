"""The checks of detectors, of answers in NumPy, and of recipes with sizes or weights."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import aezoo
from aezoo.testing import checks_of


class Distance(nnx.Module):
    def __init__(self, mean):
        self.mean = nnx.Variable(mean)

    def errors(self, x):
        return (x - x.__array_namespace__().asarray(self.mean[...])[None]) ** 2

    def anomaly_scores(self, x):
        return self.errors(x).reshape(len(x), -1).mean(axis=1)

    def anomaly_map(self, x):
        return self.errors(x).mean(axis=3)[:, ::2, ::2]

    def runs_in_numpy(self, method, x):
        return method == "anomaly_scores"


@dataclass(frozen=True)
class Sound:
    model = Distance

    def build(self, spec, rngs):
        return self.model(jnp.zeros(spec.input_shape))

    def fit(self, data, ctx):
        return self.model(data.x.mean(axis=0))


def variant(recipe=None, **methods):
    model = type("Model", (Distance,), methods)
    return dataclass(frozen=True)(type("Recipe", (Sound,), {"model": model, **(recipe or {})}))


def results(recipe):
    return {check.name: check.result() for check in checks_of(recipe)}


def scoring(change):
    return variant(anomaly_scores=lambda self, x: change(Distance.anomaly_scores(self, x)))


def mapping(change):
    return variant(anomaly_map=lambda self, x: change(Distance.anomaly_map(self, x)))


def forgetful(self, data, ctx):
    model = Sound.fit(self, data, ctx)
    model.scales = (2.0, 3.0)
    return model


def unseeded(self, data, ctx):
    return self.model(data.x.mean(axis=0) + np.float32(np.random.default_rng().normal(0, 0.01)))


def test_a_sound_detector_passes_every_check():
    found = results(Sound)
    assert {result.status for result in found.values()} == {"passed"} and len(found) == 11


BROKEN = {
    "a column of scores": (scoring(lambda s: s[:, None]), "roles-and-shapes", "here (32,)"),
    "upside down": (scoring(lambda s: -s), "outliers-score-higher", "in 0% of pairs"),
    "all alike": (scoring(lambda s: 0 * s), "outliers-score-higher", "in 50% of pairs"),
    "scaled by its batch": (scoring(lambda s: s / s.max()), "rows-are-independent", "other rows"),
    "log of zero": (scoring(lambda s: -1 / s), "finite-on-constant-and-tiny-data", "not finite"),
    "unseeded": (variant({"fit": unseeded}), "same-seed-same-model", "one seed"),
    "unsaved": (
        variant(
            {"fit": forgetful},
            errors=lambda self, x: Distance.errors(self, x) * sum(getattr(self, "scales", [1])),
        ),
        *("save-and-load", "saved and loaded"),
    ),
    "a map with channels": (mapping(lambda m: m[..., None]), "flat-and-pictures", "rows, columns"),
    "a transposed map": (mapping(lambda m: m.mT), "maps-point-at-the-defect", "rise most"),
    "a flipped map": (mapping(lambda m: m[:, ::-1]), "maps-point-at-the-defect", "rise most"),
    "a negated map": (mapping(lambda m: -m), "maps-point-at-the-defect", "rise most"),
    "another answer in NumPy": (
        scoring(lambda s: 1.1 * s if isinstance(s, np.ndarray) else s),
        *("numpy-answers-match", "`anomaly_scores`"),
    ),
    "JAX behind a claim of NumPy": (scoring(jnp.asarray), "numpy-answers-match", "NumPy array"),
}


@pytest.mark.parametrize(("recipe", "name", "words"), BROKEN.values(), ids=BROKEN)
def test_a_faulty_detector_is_caught(recipe, name, words):
    status, message = next(check for check in checks_of(recipe) if check.name == name).result()
    assert status == "failed" and words in message


@pytest.mark.parametrize(("sign", "status"), [(1, "passed"), (-1, "failed")])
def test_a_classifier_with_maps_must_find_outliers_and_need_not_tell_the_classes(sign, status):
    def class_novelty(self, x):
        return sign * jnp.tile(Distance.anomaly_scores(self, x)[:, None], (1, 3))

    methods = {name: vars(Distance)[name] for name in ("errors", "anomaly_map")}
    methods |= {"class_novelty": class_novelty, "class_scores": class_novelty}
    methods["__init__"] = lambda self, mean: setattr(self, "mean", nnx.Variable(mean))
    found = {c.name: c for c in checks_of(variant({"model": type("M", (nnx.Module,), methods)}))}
    assert found["learns-something"].result().status == "passed"
    assert found["outliers-score-higher"].result().status == status


def test_an_outside_detector_must_be_the_right_way_up_too():
    model = type(
        "Outside", (), {"anomaly_scores": lambda _, x: -np.abs(x).reshape(len(x), -1).sum(1)}
    )
    recipe = dataclass(type("Recipe", (), {"model": model, "fit": lambda *_: model()}))
    assert results(recipe)["outliers-score-higher"].status == "failed"


@pytest.mark.parametrize(
    ("size", "needed", "shape"),
    [
        (aezoo.PictureSize(448, 14, keeps_shape=True), None, (28, 42, 3)),
        (aezoo.PictureSize(20, channels=1), 20, (20, 20, 1)),
    ],
)
def test_a_recipe_gets_its_own_picture_size_only_if_a_small_one_will_not_do(size, needed, shape):
    seen = []

    def fit(self, data, ctx):
        assert data.x.ndim == 2 or needed in (None, data.x.shape[1])
        seen.append(data.x.shape[1:])
        return Sound.fit(self, data, ctx)

    assert checks_of(variant({"fit": fit, "picture_size": size}))[0].result().status == "passed"
    assert seen == [shape, (13,)]


def test_weights_are_fetched_only_for_a_recipe_that_is_named():
    asked = []

    def opened(self, plugins):
        asked.append(self)
        raise aezoo.Unavailable("its weights cannot be fetched.")

    aezoo.register(recipes={"heavy": variant({"opened": opened})})
    [bare] = [check for check in checks_of() if check.recipe == "heavy"]
    assert bare.result().status == "skipped" and "aezoo check heavy" in bare.skipped and not asked
    assert [*results("heavy").values()] == [("skipped", "its weights cannot be fetched.")]
