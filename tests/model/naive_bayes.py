"""A plugin whose answers can be worked out by hand: naive Bayes, with unit variances."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

import aezoo


class NaiveBayesModel(nnx.Module):
    def __init__(self, means, log_priors):
        self.means = nnx.Variable(jnp.asarray(means, jnp.float32))
        self.log_priors = nnx.Variable(jnp.asarray(log_priors, jnp.float32))

    def class_scores(self, x):
        squares = jnp.nansum((x[:, None] - self.means[...][None]) ** 2, axis=2)
        return self.log_priors[...][None] - squares / 2

    def class_probabilities(self, x):
        return jax.nn.softmax(self.class_scores(x))

    def class_log_priors(self):
        return np.asarray(self.log_priors[...])

    def reconstruct_by_class(self, x):
        return jnp.broadcast_to(self.means[...], (len(x), *self.means.shape))

    def for_gaps(self, missing):
        return self

    def impute(self, x):
        return jnp.where(jnp.isnan(x), self.class_probabilities(x) @ self.means[...], x)


@dataclass(frozen=True)
class NaiveBayes:
    model = NaiveBayesModel

    def build(self, spec, rngs):
        return NaiveBayesModel(np.zeros((spec.classes, spec.features)), np.zeros(spec.classes))

    def fit(self, data, ctx):
        means = [np.nanmean(data.x[data.y == label], axis=0) for label in range(ctx.spec.classes)]
        return NaiveBayesModel(means, np.log(np.bincount(data.y) / len(data.y)))


@aezoo.hookimpl
def aezoo_recipes():
    return {"naive-bayes": NaiveBayes}


@aezoo.hookimpl
def aezoo_combinations():
    return {"naive-bayes": {"classifier": "naive-bayes"}}
