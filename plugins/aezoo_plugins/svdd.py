"""One-class Deep SVDD (Ruff and others 2018, "Deep One-Class Classification")."""

from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Context, Spec

_LEAST_CENTRE = 0.1


class Hypersphere(nnx.Module):
    def __init__(self, spec: Spec, sizes: tuple[int, ...], rngs: nnx.Rngs) -> None:
        self.layers = nnx.List(
            nnx.Linear(fan_in, fan_out, use_bias=False, kernel_init=aezoo.glorot, rngs=rngs)
            for fan_in, fan_out in pairwise([spec.features, *sizes])
        )
        self.centre = nnx.Variable(jnp.zeros(sizes[-1]))

    def project(self, x: Array) -> Array:
        """φ: (n, *sample) -> (n, sizes[-1])"""
        x = x.reshape(len(x), -1)
        for depth, layer in enumerate(self.layers):
            x = layer(jax.nn.leaky_relu(x, 0.1) if depth else x)
        return x

    def anomaly_scores(self, x: Array) -> Array:
        """‖φ(x) - c‖²"""
        return jnp.sum((self.project(x) - self.centre[None]) ** 2, axis=1)

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> Array:
        return self.anomaly_scores(batch.x)


@dataclass(frozen=True)
class DeepSvdd(aezoo.Training):
    """Deep SVDD: a network that draws the normal rows towards one point.

    The loss and the anomaly score are both ‖φ(x) - c‖² (Ruff and others 2018). A network that maps
    everything to c would have no loss, so the paper's three guards rule it out: the layers have no
    biases, the activation is unbounded, and c is not trained. It is the mean output of the first
    weights, with each coordinate kept at least 0.1 from zero. There is no pretraining.

    Attributes:
        sizes: The layers' widths. The last is that of the space which holds the centre.
        least_steps: The fewest steps when `epochs` is unset. Long training draws anomalies in too.
    """

    model: ClassVar = Hypersphere
    reads_in_batches: ClassVar = True

    sizes: aezoo.Widths = (256, 128)
    least_steps: aezoo.Count = 300
    learning_rate: aezoo.Positive = 5e-4

    def build(self, spec: Spec, rngs: nnx.Rngs) -> Hypersphere:
        return Hypersphere(spec, self.sizes, rngs)

    def initial_model(self, data: Batch, ctx: Context) -> Hypersphere:
        model = self.build(ctx.spec, ctx.rngs)
        mean = aezoo.mean_row(aezoo.apply(model.project, data.x))
        centre = np.copysign(np.maximum(np.abs(mean), _LEAST_CENTRE), mean)
        model.centre = nnx.Variable(jnp.asarray(centre))
        return model


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"deep-svdd": DeepSvdd}
