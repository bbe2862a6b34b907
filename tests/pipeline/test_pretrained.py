"""A pretrained encoder's weights are held once, and it encodes each picture once."""

import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import aezoo
from aezoo import files, records
from aezoo.data import read_dataset
from aezoo.data.rows import Rows
from aezoo.lazy_rows import LazyRows
from aezoo.pipeline import StageCache, fit_combination, timing
from aezoo.pipeline.codes import CodeCache
from aezoo.records import Store
from aezoo.registry import Registry
from aezoo.training.inference import batched

X = np.random.default_rng(0).integers(0, 256, (24, 8, 8, 3), dtype=np.uint8)
X[:, 0, 0, 0] = np.arange(24)
Y = np.arange(24) % 2
WEIGHTS = np.random.default_rng(1).normal(size=(192, 100)).astype(np.float32)
ONCE = Counter(range(24))
pytestmark = pytest.mark.usefixtures("as_on_a_cpu")
REGISTRY = """
[models.frozen]
weights = "w.npy"
[models.narrow]
recipe = "frozen"
weights = "w.npy"
width = 3
[combinations]
a = { encoder = "frozen", classifier = "centres" }
b = { encoder = "frozen", classifier = "centres", validation = 0.2 }
detect = { encoder = "frozen", detector = "centres" }
c = { encoder = "narrow", classifier = "centres" }
"""

encoded = []
"""The numbers of the pictures in each call of the network."""
given = []
"""The rows of each fit of the classifier."""


class Network(nnx.Module):
    def __init__(self, matrix, mean, width):
        self.matrix, self.mean, self.width = nnx.Variable(matrix), nnx.Variable(mean), width

    def encode(self, x):
        jax.debug.callback(encoded.append, jnp.rint(255 * x[:, 0, 0, 0]))
        codes = x.reshape(len(x), -1) @ self.matrix[...]
        return jnp.resize(codes, (len(x), self.width))


@dataclass(frozen=True)
class Frozen:
    """It also learns something from the rows, which `encode` does not use."""

    model: ClassVar = Network
    pretrained: ClassVar = True
    reads_in_batches: ClassVar = True
    picture_size: ClassVar = aezoo.PictureSize(8)
    weights: Path = Path("w.npy")
    width: int = 5

    def build(self, spec, rngs):
        return Network(jnp.zeros(WEIGHTS.shape), jnp.zeros(self.width), self.width)

    def fit(self, data, ctx):
        model = Network(jnp.asarray(np.load(self.weights)), jnp.zeros(self.width), self.width)
        model.mean[...] = np.full(self.width, np.asarray(data.x).mean())
        return model


class Means(nnx.Module):
    def __init__(self, means):
        self.means = nnx.Variable(jnp.asarray(means))

    def class_novelty(self, x):
        return jnp.square(x[:, None] - self.means[...][None]).sum(axis=2)

    def class_scores(self, x):
        return -self.class_novelty(x)


@dataclass(frozen=True)
class Centres:
    model: ClassVar = Means
    reads_in_batches: ClassVar = True
    unused: int = 0

    def build(self, spec, rngs):
        return Means(jnp.zeros((spec.classes, spec.features)))

    def fit(self, data, ctx):
        given.append(data.x)
        classes = (data.x[data.y == label] for label in range(ctx.spec.classes))
        return Means(np.stack([np.asarray(rows).mean(axis=0) for rows in classes]))


@pytest.fixture(autouse=True)
def _project(_in_an_empty_folder):
    aezoo.register(recipes={"frozen": Frozen, "centres": Centres})
    Path("registry.toml").write_text(REGISTRY)
    np.save("w.npy", WEIGHTS)
    encoded.clear()


def counts():
    """How often each picture has been encoded since this was last asked."""
    jax.effects_barrier()
    found = Counter(int(number) for call in encoded for number in call)
    encoded.clear()
    return found


def fit(cache, rows=slice(None), seed=0, **changes):
    combination = Registry.load(None).variants(["a"], changes)[0][0]
    train = Rows.of(read_dataset((X[rows], Y[rows])).train, combination.needs)
    return fit_combination(combination, train, seed, cache, calibrate=True)


def run(*names, **options):
    aezoo.run(*names, data=(X, Y), **options)
    return Store(Path("aezoo-runs"))


def test_fits_that_share_a_cache_encode_each_picture_once_and_hold_the_weights_once():
    cache = StageCache()
    whole, twin = fit(cache), fit(cache, slice(12), seed=1)
    x = X / np.float32(255)
    expected = x.reshape(24, -1) @ WEIGHTS[:, :5]
    np.testing.assert_allclose(twin.chain.encode(x), expected, atol=1e-4)
    assert {len(call) for call in encoded} == {1}
    assert counts() == ONCE
    one, other = (each.chain.stages["frozen"].weights for each in (whole, twin))
    assert one["matrix"] is other["matrix"]


def test_a_search_a_score_and_the_folds_of_outliers_encode_nothing_again():
    aezoo.fit((X, Y), "a", score=True, tune=2, search={"centres.unused": [0, 1]})
    assert counts() == ONCE
    aezoo.outliers(X, "detect")
    assert counts() == ONCE


def test_a_chain_whose_pretrained_stage_was_fine_tuned_does_not_use_the_remembered_codes():
    class Tunable(Network):
        def __init__(self):
            self.matrix, self.width = nnx.Param(jnp.asarray(WEIGHTS)), 5

        def loss(self, batch, rngs):
            return jnp.square(self.encode(batch.x)).mean(axis=1)

    @dataclass(frozen=True)
    class Thawed(Frozen):
        model: ClassVar = Tunable

        def build(self, spec, rngs):
            return Tunable()

        def fit(self, data, ctx):
            return Tunable()

    tuned = {"encoder": "thawed", "classifier": "softmax", "fine_tune": {"epochs": 1}}
    aezoo.register(recipes={"thawed": Thawed}, combinations={"tuned": tuned})
    combination, cache = Registry.load(None).combination("tuned"), StageCache()
    train = Rows.of(read_dataset((X, Y)).train, combination.needs)
    chain, x = fit_combination(combination, train, 0, cache).chain, X / np.float32(255)
    moved = chain.stages["thawed"].weights["matrix"]
    assert np.abs(moved - WEIGHTS).max() > 1e-4
    np.testing.assert_allclose(chain.encode(x), x.reshape(24, -1) @ moved[:, :5], atol=1e-4)


def test_a_fitted_file_holds_its_weights_and_its_model_remembers_no_codes():
    model = aezoo.fit((X, Y), "a")
    assert counts() == ONCE
    model.save("m.aezoo")
    Path("w.npy").unlink()
    assert aezoo.load("m.aezoo").predict(X).equals(model.predict(X))
    assert counts() == ONCE + ONCE


def test_a_store_encodes_each_picture_once_until_the_weights_change_or_it_is_forced():
    run("a", "b", repeats=2)
    run("a", train_size=10, seed=5)
    run("a", folds=2)
    assert counts() == ONCE
    run("a", force=True)
    assert counts() == ONCE
    np.save("w.npy", -WEIGHTS)
    run("a")
    assert counts() == ONCE


def test_a_damaged_code_is_made_again():
    path = run("a").codes.paths()[0]
    content = bytearray(path.read_bytes())
    content[190] ^= 1
    path.write_bytes(content)
    counts()
    run("b")
    assert counts().total() == 1


def test_remembered_codes_count_at_the_time_that_they_first_took(monkeypatch):
    now = [0.0]
    clock = SimpleNamespace(perf_counter=lambda: now[0], time=lambda: now[0])
    monkeypatch.setattr(timing, "time", clock)

    def slow(x):
        now[0] += 3 * len(x)
        return x

    for rows, really in (4, 12), (5, 15):
        with timing.Stopwatch() as watch:
            CodeCache(Store(Path("store"))).encoded("key", slow, X[:rows])
            assert (watch.elapsed().seconds, now[0]) == pytest.approx((3 * rows, really))


def copies_of_the_weights(store):
    """Random floats hardly compress, so a smaller file cannot hold them."""
    files = (path for path in store.root.rglob("*") if path.is_file())
    large = (path for path in files if path.name != "samples.npz")
    return sum(path.stat().st_size > 0.8 * WEIGHTS.nbytes for path in large)


def test_a_store_holds_the_weights_once_and_its_models_open_only_there():
    store = run("a", "c", repeats=2)
    assert copies_of_the_weights(store) == 1
    path = store.model_file(store.records()[0])
    shutil.copy(path, "copy.aezoo")
    with pytest.raises(aezoo.AezooError, match=r"stay in its run store.*\.save\("):
        aezoo.load("copy.aezoo")
    model = aezoo.load(path)
    model.save("copy.aezoo")
    shutil.rmtree(store.root)
    assert aezoo.load("copy.aezoo").predict(X).equals(model.predict(X))


def test_clean_removes_all_codes_and_only_the_weights_that_nothing_needs():
    run("a")
    np.save("w.npy", -WEIGHTS)
    store = run("a")
    assert records.clean(store.root, dry_run=True).codes == 48
    assert copies_of_the_weights(store) == 2
    assert records.clean(store.root).freed_bytes > WEIGHTS.nbytes
    assert (copies_of_the_weights(store), store.codes.paths()) == (1, [])
    shutil.rmtree(store.root / "stages")
    records.clean(store.root)
    [record] = store.records()
    stage = aezoo.load(store.model_file(record)).fitted.chain.stages["frozen"]
    np.testing.assert_array_equal(stage.weights["matrix"], -WEIGHTS)


def test_damaged_weights_are_refused_and_the_next_run_mends_them():
    store = run("a")
    [path], model = store.shared.folder.iterdir(), store.model_file(store.records()[0])
    np.save(path, -WEIGHTS)
    with pytest.raises(aezoo.AezooError, match="is missing or has changed"):
        aezoo.load(model)
    run("a")
    stage = aezoo.load(model).fitted.chain.stages["frozen"]
    np.testing.assert_array_equal(stage.weights["matrix"], WEIGHTS)


def test_large_codes_reach_the_next_stage_in_a_mapped_file(shrink):
    shrink(files, _MOST_BYTES_IN_MEMORY=2**20)
    given.clear()
    fit(StageCache(), **{"frozen.width": 2**16})
    assert isinstance(given[0], LazyRows)
    assert isinstance(np.asarray(given[0]).base, np.memmap)


def test_large_rows_go_one_a_call_and_come_back_in_order():
    class First(nnx.Module):
        def __call__(self, x):
            assert len(x) == 1
            return x[:, 0, 0]

    x = np.arange(11, dtype=np.float32)[:, None, None] * np.ones((512, 256), np.float32)
    run = batched(First().__call__)
    assert run(x).tolist() == run(x).tolist() == list(range(11))
