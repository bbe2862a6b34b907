import json
import re
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import aezoo
from aezoo import files
from aezoo.pipeline import cache as recipe_files
from aezoo.pipeline.cache import recipe_digest
from aezoo.registry import Registry
from aezoo.runner.measuring import Evaluation, Pending

PLUGIN = """
from dataclasses import dataclass
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from flax import nnx

import aezoo


class Projection(nnx.Module):
    def __init__(self, matrix):
        self.matrix = nnx.Variable(jnp.asarray(matrix, jnp.float32))

    def class_scores(self, x):
        return x @ self.matrix[...]


@dataclass(frozen=True)
class Loaded:
    model = Projection
    weights: Path = Path("default.npy")

    def build(self, spec, rngs):
        return Projection(jnp.zeros((spec.features, spec.classes)))

    def fit(self, data, ctx):
        return Projection(np.load(self.weights))


@aezoo.hookimpl
def aezoo_recipes():
    return {"loaded": Loaded}
"""
REGISTRY = """
plugins = ["loading.py"]
[models.loaded]
weights = "w.npy"
[combinations.loaded]
classifier = "loaded"
"""
OWN = ("--registry", "project/registry.toml")


@pytest.fixture
def weights(blobs):
    """The file that the model of project/registry.toml loads. It classifies rows.npz perfectly."""
    Path("project").mkdir()
    Path("project/loading.py").write_text(PLUGIN)
    Path("project/registry.toml").write_text(REGISTRY)
    np.savez("rows.npz", x=blobs[0], y=blobs[1])
    np.save("project/w.npy", np.eye(6, 3))
    return Path("project/w.npy")


@dataclass(frozen=True)
class Reader:
    model = dict
    source: object = None

    def build(self, spec, rngs): ...

    def fit(self, data, ctx): ...


class Declaring(Reader):
    loaded_files = ("folder/w.npy",)


@pytest.mark.parametrize(
    "recipe",
    [
        Reader(Path("folder/w.npy")),
        Reader("folder/w.npy"),
        Reader((Path("other.npy"), Path("folder/w.npy"))),
        Reader({"first": ["folder/w.npy"]}),
        Reader(Path("folder")),
        Reader(Reader(Path("folder/w.npy"))),
        Declaring(),
        Reader(Declaring()),
    ],
    ids=repr,
)
def test_a_recipes_key_follows_the_contents_of_its_files(recipe):
    Path("folder").mkdir()
    keys = []
    for contents in (b"one", b"two", b"one"):
        Path("new").write_bytes(contents)
        Path("new").replace("folder/w.npy")
        keys.append(recipe_digest(recipe))
    assert keys[0] == keys[2] != keys[1]


def test_a_file_keeps_its_key_when_it_moves():
    Path("a.npy").write_bytes(b"one")
    before = recipe_digest(Reader(Path("a.npy")))
    assert recipe_digest(Reader(Path("a.npy").rename("b.npy").absolute())) == before


@pytest.mark.parametrize("text", ["", ".", "x" * 5000, "nul\0"])
def test_text_that_names_no_file_is_only_text(text):
    before = recipe_digest(Reader(text))
    Path("new.txt").touch()
    assert recipe_digest(Reader(text)) == before


def test_an_unchanged_file_is_read_once(monkeypatch):
    read = []
    monkeypatch.setattr(files, "sha256", lambda path: read.append(path.name) or "")
    Path("w.npy").write_bytes(b"one")
    for _ in range(3):
        recipe_digest(Reader(Reader(Path("w.npy"))))
    assert read == ["w.npy"]


def test_a_changed_file_is_fitted_again_and_an_unchanged_one_is_not(cli, weights):
    def run():
        finished = cli("run", "loaded", "--data", "rows.npz", "--format", "json", *OWN)
        [row] = json.loads(finished.out)
        return row["metrics"]["accuracy"]["mean"], int(re.search(r"Fitted (\d)", finished.err)[1])

    assert run() == (1, 1)
    np.save(weights, -np.eye(6, 3))
    assert run() == (0, 1)
    np.save(weights, np.eye(6, 3))
    assert run() == (1, 0)


def test_a_path_from_python_starts_at_the_working_folder(weights, blobs):
    np.save("w.npy", -np.eye(6, 3))
    settings = {"loaded.weights": Path("w.npy")}
    [row] = aezoo.run("loaded", data=blobs, settings=settings, registry=OWN[1]).itertuples()
    assert (row.variant, row.accuracy) == ("loaded.weights=w.npy", 0)


def test_without_its_file_a_model_loads_and_is_listed_but_is_not_fitted(cli, weights, blobs):
    fit = ("fit", "rows.npz", "--combination", "loaded", "-o", "m.aezoo", *OWN)
    cli(*fit)
    weights.unlink()
    model = aezoo.load("m.aezoo", registry=OWN[1])
    np.testing.assert_array_equal(model.class_scores(blobs[0]).argmax(axis=1), blobs[1])
    assert '"default": "default.npy"' in cli("list", "--format", "json", *OWN).out
    for command in (fit, ("run", "logistic", "loaded", "--data", "rows.npz", *OWN)):
        assert f"{weights.absolute()}, which does not exist" in cli(*command, status=2).err
    assert not Path("aezoo-runs").exists()


def test_a_worker_with_another_version_of_the_file_refuses_the_job(weights, blobs):
    worker = pytest.importorskip("aezoo.runner.cluster.worker")
    combination = Registry.load(OWN[1]).combination("loaded")
    files = {"loaded": recipe_files.file_hashes(combination.recipes["loaded"])}
    blank = SimpleNamespace(combination="loaded", model_copy=lambda update: update)
    packed = pytest.importorskip("cloudpickle").dumps(
        (Evaluation(combination, [Pending(blank, None, {})]), files)
    )
    np.save(weights, np.eye(7, 3))
    [result] = worker.do_job(0, packed, None, "", {})
    assert result.record["status"] == "failed"
    assert 'a file that model "loaded" loads' in result.record["reason"]
