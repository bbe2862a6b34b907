"""Linear models, whose losses can be worked out by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy.stats import multivariate_normal

from aezoo import Batch, Spec


class LinearGaussian:
    """Probabilistic PCA of five features from a code of two."""

    spec, noise = Spec((5,), (5,)), 0.25
    # Orthogonal columns make the exact posterior diagonal, which is all that q can express.
    loadings = np.linalg.qr(np.random.default_rng(0).normal(size=(5, 2)))[0] * [2.0, 1.0]
    offset = np.linspace(-1, 1, 5)
    marginal = multivariate_normal(offset, loadings @ loadings.T + noise * np.eye(5))
    variances = 1 / (1 + np.sum(loadings**2, axis=0) / noise)
    gain = loadings * variances / noise
    row = np.array([1.5, -0.5, 0.2, 2.0, -1.0])

    def means(self, rows):
        return (rows - self.offset) @ self.gain

    def build(self, kind, misplaced=0.0, **settings):
        """A variational family with the exact posterior, but for its mean being `misplaced`."""
        model = kind(sizes=(2,), **settings).build(self.spec, nnx.Rngs(0))
        encoder, decoder = model.encoder.layers[0], model.decoder.layers[0]
        deviations = np.log(np.expm1(np.sqrt(self.variances)))
        encoder.kernel[...] = encoder.kernel[:, :].at[:, -4:].set(np.c_[self.gain, 0 * self.gain])
        encoder.bias[-4:] = np.r_[misplaced - self.offset @ self.gain, deviations]
        decoder.kernel[...], decoder.bias[...] = map(jnp.asarray, (self.loadings.T, self.offset))
        model.log_variance[...] = jnp.float32(np.log(self.noise - 1e-4))
        return model


@pytest.fixture(scope="session")
def ppca():
    return LinearGaussian()


@pytest.fixture(scope="session")
def losses():
    """losses(model, rows, times) gives each part of the loss, times the features, for each row."""

    @jax.jit
    def parts(model, x):
        loss = model.loss(Batch(x, None, x), nnx.Rngs(0))
        return loss if isinstance(loss, dict) else {"total": loss}

    def summed(model, rows, times=1):
        x = np.tile(np.asarray(rows, np.float32), (times, *[1] * max(np.ndim(rows) - 1, 1)))
        found = {
            name: np.asarray(part, float) * x[0].size for name, part in parts(model, x).items()
        }
        return found | {"total": sum(found.values())}

    return summed
