from dataclasses import replace

import jax
import numpy as np
import pytest
from flax import nnx
from sklearn.datasets import load_digits

from aezoo import Batch, Spec, apply
from aezoo.pipeline.cache import StageCache
from aezoo.pipeline.fitter import Fitter
from aezoo.training import keep_largest, total_loss
from aezoo_plugins.regularised import ContractiveAe, Rae, SparseAe

DIGITS = (load_digits().images[..., None] / 16).astype(np.float32)
SPEC = Spec((8, 8, 1), (8, 8, 1), bounded=True)


def fitted(recipe):
    blueprint, fit = Fitter(StageCache(), 0).fit(
        "ae", recipe, SPEC, Batch(DIGITS, None, DIGITS), None
    )
    return blueprint.restore(fit.weights)


def squared_jacobians(model, x):
    jacobians = jax.jit(jax.vmap(jax.jacobian(lambda row: model.encode(row[None]))))(x)
    return np.sum(np.reshape(jacobians, (len(x), -1)) ** 2, axis=1)


def test_the_contractive_penalty_is_the_squared_norm_of_the_jacobian():
    x, recipe = DIGITS[:6], ContractiveAe(width=7, penalty=3.0)
    penalised, free = (r.build(SPEC, nnx.Rngs(0)) for r in (recipe, replace(recipe, penalty=0.0)))
    with_it, without = (
        total_loss(model.loss(Batch(x, None, x), nnx.Rngs(0))) for model in (penalised, free)
    )
    np.testing.assert_allclose((with_it - without) * 64, 3 * squared_jacobians(free, x), rtol=1e-3)


def test_training_with_the_penalty_gives_a_steadier_code():
    free, penalised = (fitted(ContractiveAe(width=32, penalty=p, epochs=30)) for p in (0.0, 1.0))
    x = DIGITS[:50]
    assert squared_jacobians(penalised, x).mean() < squared_jacobians(free, x).mean() / 2


def test_only_the_largest_positive_values_are_kept_and_ties_add_none():
    x = np.array([[3, 1, 4, 2], [-1, 5, -2, -3], [7, 7, 7, 7]], np.float32)
    np.testing.assert_array_equal(keep_largest(x, 2), [[3, 0, 4, 0], [0, 5, 0, 0], [0, 0, 0, 0]])


def test_a_sparse_code_has_few_units_on_at_once_and_most_in_use():
    on = apply(fitted(SparseAe(width=96, active=8, epochs=30)).encode, DIGITS) != 0
    assert on.sum(axis=1).max() == 8
    assert on.any(axis=0).mean() > 0.9


def test_a_code_with_every_unit_active_is_refused():
    with pytest.raises(ValueError, match="more than active"):
        SparseAe(width=8, active=8)


def test_a_deep_contractive_penalty_estimates_the_squared_norm_of_the_jacobian(losses):
    model = ContractiveAe(sizes=(6,), width=7, penalty=3.0).build(SPEC, nnx.Rngs(0))
    found = losses(model, DIGITS[:1], 4000)["contraction"].mean()
    assert found == pytest.approx(3 * squared_jacobians(model, DIGITS[:1]).item(), rel=0.05)


def test_a_deep_sparse_code_has_no_more_than_its_active_units():
    model = SparseAe(sizes=(6,), width=40, active=3).build(SPEC, nnx.Rngs(0))
    assert np.count_nonzero(apply(model.encode, DIGITS[:8]), axis=1).tolist() == [3] * 8


def test_the_regularised_autoencoders_parts_on_a_linear_model(ppca, losses):
    recipe = Rae(sizes=(2,), code_penalty=2.0, weight_penalty=3.0, gradient_penalty=4.0)
    model = recipe.build(ppca.spec, nnx.Rngs(0))
    model.decoder.layers[0].bias[...] += 1
    reads, writes = (np.asarray(half.layers[0].kernel) for half in (model.encoder, model.decoder))
    found = {name: part.mean() for name, part in losses(model, ppca.row, 20_000).items()}
    z = ppca.row @ reads
    assert found["reconstruction"] == pytest.approx(np.sum((z @ writes + 1 - ppca.row) ** 2), 1e-4)
    assert found["code"] == pytest.approx(z @ z, rel=1e-4)
    assert found["weights"] == pytest.approx(3 * np.sum(writes**2), rel=1e-4)
    assert found["gradient"] == pytest.approx(4 * np.sum(writes**2), rel=0.03)
