"""The sparse dictionaries' losses beside dense ones in NumPy, and what training then gives."""

import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy.special import expit

import aezoo
from aezoo import Batch, Spec
from aezoo.pipeline.cache import StageCache
from aezoo.pipeline.fitter import Fitter
from aezoo_plugins.dictionaries import BatchTopkAe, JumpreluAe, MatryoshkaAe, TopkAe

FAMILIES = ["topk-ae", "batch-topk-ae", "matryoshka-ae", "jumprelu-ae"]
SMALL = {"width": 48, "active": 3, "batch_size": 128}
ROWS, FEATURES, WIDTH, ACTIVE = 16, 6, 60, 3


def keeping(drive, count, axis):
    least = np.take(np.sort(drive, axis=axis), [-count], axis=axis)
    return np.where((drive >= least) & (drive > 0), drive, 0)


class ByHand:
    """A model with random arrays, of whose latents the odd ones are dead, and its dense pieces."""

    def __init__(self, kind, **settings):
        rng, spec = np.random.default_rng(0), Spec((FEATURES,), (FEATURES,))
        model = kind(width=WIDTH, active=ACTIVE, revival=0.5, **settings).build(spec, nnx.Rngs(0))
        for _, array in nnx.to_flat_state(nnx.state(model, nnx.Param)):
            array[...] = jnp.float32(rng.normal(size=array.shape))
        self.rows = rng.normal(3, 2, (ROWS, FEATURES)).astype(np.float32)
        model.mean[...], model.scale[...] = jnp.full(FEATURES, 3.0), jnp.float32(2)
        model.idle_rows[...] = jnp.arange(WIDTH) % 2 * 1e6
        self.model, self.x = model, (self.rows - 3.0) / 2
        detectors, atoms = np.array(model.detectors[...]), np.array(model.atoms[...])
        self.drive = self.x @ detectors[:, :-1].T + 2 * detectors[:, -1]
        self.atoms = atoms / np.linalg.norm(atoms, axis=1, keepdims=True)

    def residual(self, codes):
        return self.x - codes @ self.atoms - np.array(self.model.bias[...])

    def error(self, codes):
        return np.mean(self.residual(codes) ** 2)

    def shared_parts(self, codes):
        """The first eighth of the rows stand for all in the auxiliary loss."""
        spare = keeping(self.drive * (np.arange(WIDTH) % 2), ACTIVE, axis=1)[: ROWS // 8]
        assert spare.any()
        left = self.residual(codes)[: ROWS // 8] - spare @ self.atoms / 16
        return {"reconstruction": self.error(codes), "revival": 0.5 * np.mean(left**2)}

    def parts(self, model=None):
        loss = (model or self.model).loss(Batch(self.rows, None, self.rows), nnx.Rngs(0))
        return {name: part.mean() for name, part in loss.items()}

    def measured(self):
        return {name: float(part) for name, part in nnx.jit(self.parts)(self.model).items()}


def test_topks_loss():
    case = ByHand(TopkAe)
    expected = case.shared_parts(keeping(case.drive, ACTIVE, axis=1))
    assert case.measured() == pytest.approx(expected, rel=1e-4)


def test_batch_topks_loss_and_its_threshold_after_one_batch():
    case = ByHand(BatchTopkAe)
    codes = keeping(case.drive, ROWS * ACTIVE, axis=None)
    assert case.measured() == pytest.approx(case.shared_parts(codes), rel=1e-4)
    assert case.model.threshold[...] == pytest.approx(codes[codes > 0].min(), rel=1e-4)


def test_matryoshkas_loss():
    case = ByHand(MatryoshkaAe, prefixes=(0.5, 0.2))
    codes = keeping(case.drive, ROWS * ACTIVE, axis=None)
    inner = sum(case.error(codes * (np.arange(WIDTH) < end)) for end in (12, 30))
    expected = case.shared_parts(codes) | {"prefixes": inner}
    assert case.measured() == pytest.approx(expected, rel=1e-4)


def test_jumprelus_loss_and_the_gradient_that_its_penalty_gives_the_thresholds():
    case = ByHand(JumpreluAe, penalty=3.0, bandwidth=0.05)
    thresholds = np.linspace(4.5, 6.5, WIDTH)
    case.model.log_thresholds[...] = jnp.float32(np.log(thresholds)[:, None])
    ratios = case.drive / thresholds
    miss = (ratios > 1).sum() / ROWS / ACTIVE - 1
    expected = case.shared_parts(case.drive * (ratios > 1)) | {"sparsity": 3 * miss**2}
    assert case.measured() == pytest.approx(expected, rel=1e-4)

    smooth = expit((ratios - 1) / 0.05) * (keeping(ratios, 2 * ROWS * ACTIVE, axis=None) > 0)
    slopes = np.sum(smooth * (1 - smooth) * -ratios / 0.05, axis=0) / ROWS / ACTIVE
    found = nnx.jit(nnx.grad(lambda model: case.parts(model)["sparsity"]))(case.model)
    np.testing.assert_allclose(found.log_thresholds[:, 0], 3 * 2 * miss * slopes, atol=1e-3)


def planted():
    """Rows that are far from the origin and from unit size, each of about two of twenty atoms."""
    rng = np.random.default_rng(0)
    atoms = rng.normal(size=(20, 12))
    codes = (rng.random((1500, 20)) < 0.1) * rng.uniform(1, 2, (1500, 20))
    return np.split(np.float32(40 * codes @ atoms + 500), [1000])


@pytest.mark.parametrize("family", FAMILIES)
def test_a_fit_is_sparse_and_faithful_with_unit_atoms_and_codes_that_ignore_their_batch(family):
    train, x = planted()
    model = aezoo.fit(train, family, settings={f"{family}.{key}": SMALL[key] for key in SMALL})
    codes = model.encode(x)
    assert codes.nnz / len(x) == pytest.approx(3, rel=0.2)
    assert np.var(model.decode(codes) - x) < 0.15 * x.var(axis=0).mean()
    np.testing.assert_allclose(model.encode(x[:5]).toarray(), codes[:5].toarray(), atol=1e-4)
    lengths = np.linalg.norm(model.module().linear_decoder().atoms, axis=1)
    np.testing.assert_allclose(lengths, 1, rtol=1e-5)


def test_the_auxiliary_loss_brings_back_latents_that_have_died():
    def alive(revival):
        class Crippled(TopkAe):
            def initial_model(self, data, ctx):
                model = super().initial_model(data, ctx)
                model.detectors[8:] *= 0.01
                return model

        recipe = Crippled(**SMALL, revival=revival)
        x, spec = planted()[0], Spec((12,), (12,))
        blueprint, fit = Fitter(StageCache(), 0).fit("ae", recipe, spec, Batch(x, None, x), None)
        return aezoo.apply(blueprint.restore(fit.weights).encode, x).any(axis=0).sum()

    assert alive(2.0) > alive(0.0) + 10


def test_a_code_that_is_not_sparse_is_refused():
    with pytest.raises(ValueError, match="more than active"):
        TopkAe(width=8, active=8)
