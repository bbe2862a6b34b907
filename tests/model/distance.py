"""A stranger's detector: the squared distance from the training rows' mean."""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from flax import nnx

import aezoo


class Centre(nnx.Module):
    def __init__(self, mean):
        self.mean = nnx.Variable(jnp.asarray(mean))

    def anomaly_scores(self, x):
        return jnp.sum((x - self.mean[None]).reshape(len(x), -1) ** 2, axis=1)


@dataclass(frozen=True)
class Distance:
    model: ClassVar = Centre

    def build(self, spec, rngs):
        return Centre(jnp.zeros(spec.input_shape))

    def fit(self, data, ctx):
        assert data.y is None
        return Centre(np.mean(data.x, axis=0))


@aezoo.hookimpl
def aezoo_recipes():
    return {"distance": Distance}


@aezoo.hookimpl
def aezoo_combinations():
    return {"distance": {"detector": "distance"}}
