"""Methods from outside the zoo, to measure on the same splits.

Nearest neighbour, PCA and logistic regression are here. `estimator` wraps any of scikit-learn's.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Context, Projection, SavedEncoder, Spec
from aezoo_plugins.references.estimator import Estimator

_BLOCK = 4096


class Neighbours(nnx.Module):
    def __init__(self, blocks: Array, labels: Array, classes: int) -> None:
        self.blocks, self.labels, self.classes = nnx.Variable(blocks), nnx.Variable(labels), classes

    @classmethod
    def of(cls, x: np.ndarray, y: np.ndarray, classes: int) -> "Neighbours":
        blocks = -(-len(x) // _BLOCK)
        # Repeating a few rows evens out the blocks, and changes nobody's nearest distance.
        rows = np.resize(np.arange(len(x)), (blocks, -(-len(x) // blocks)))
        return cls(jnp.asarray(x.reshape(len(x), -1)[rows]), jnp.asarray(y[rows]), classes)

    def class_scores(self, x: Array) -> Array:
        """Minus the distance to each class's nearest training row."""
        x = x.reshape(len(x), -1)

        def nearer(best: Array, block: tuple[Array, Array]) -> tuple[Array, None]:
            rows, labels = block
            gaps = jnp.sum(rows**2, axis=1, keepdims=True) - 2 * rows @ x.T
            return jnp.minimum(best, jax.ops.segment_min(gaps, labels, self.classes)), None

        start = jnp.full((self.classes, len(x)), jnp.inf)
        best, _ = jax.lax.scan(nearer, start, (self.blocks[...], self.labels[...]))
        return -jnp.sqrt(jnp.maximum(best.T + jnp.sum(x**2, axis=1, keepdims=True), 0))


@dataclass(frozen=True)
class NearestNeighbour:
    """The class of the nearest training row. The model keeps every training row."""

    model: ClassVar = Neighbours
    keeps_training_rows: ClassVar = True

    def build(self, spec: Spec, rngs: nnx.Rngs) -> Neighbours:
        return Neighbours(jnp.zeros((1, 1, spec.features)), jnp.zeros((1, 1), int), spec.classes)

    def fit(self, data: Batch, ctx: Context) -> Neighbours:
        return Neighbours.of(data.x, data.y, ctx.spec.classes)


class NormalRows(nnx.Module):
    def __init__(self, neighbours: Neighbours) -> None:
        self.neighbours = neighbours

    def anomaly_scores(self, x: Array) -> Array:
        return -self.neighbours.class_scores(x)[:, 0]


@dataclass(frozen=True)
class NearestNormal:
    """The distance to the nearest training row, or window. The model keeps them all."""

    model: ClassVar = NormalRows
    keeps_training_rows: ClassVar = True

    def build(self, spec: Spec, rngs: nnx.Rngs) -> NormalRows:
        return NormalRows(NearestNeighbour().build(replace(spec, classes=1), rngs))

    def fit(self, data: Batch, ctx: Context) -> NormalRows:
        return NormalRows(Neighbours.of(data.x, np.zeros(len(data.x), np.int32), 1))


@dataclass(frozen=True)
class Pca:
    """Projection on the leading principal axes. Pictures are decoded back into [0, 1].

    Attributes:
        components: The code's width, at most the number of features.
    """

    model: ClassVar = Projection
    reads_in_batches: ClassVar = True

    components: aezoo.Count = 32

    def _rank(self, spec: Spec) -> int:
        return min(self.components, spec.features)

    def build(self, spec: Spec, rngs: nnx.Rngs) -> Projection:
        axes = jnp.zeros((spec.features, self._rank(spec)))
        return Projection(spec, jnp.zeros(spec.features), axes, clip=spec.bounded)

    def fit(self, data: Batch, ctx: Context) -> Projection:
        mean, axes, _ = aezoo.principal_axes(data.x, self._rank(ctx.spec))
        return Projection(ctx.spec, mean, axes, clip=ctx.spec.bounded)


class LinearScores(nnx.Module):
    def __init__(self, weights: Array, bias: Array) -> None:
        self.weights, self.bias = nnx.Variable(weights), nnx.Variable(bias)

    def class_scores(self, x: Array) -> Array:
        return x.reshape(len(x), -1) @ self.weights[...] + self.bias[None]

    def class_probabilities(self, x: Array) -> Array:
        return jax.nn.softmax(self.class_scores(x))


@partial(jax.jit, static_argnames="classes")
def _solve(x: Array, y: Array, classes: int, c: float, iterations: int) -> tuple[Array, Array]:
    """L-BFGS on the mean cross-entropy plus |weights|^2 / (2 c rows).

    Once compiled, Optax's solver takes under half the CPU time of scikit-learn's on 7,000 pictures.
    """
    mean = x.mean(axis=0, keepdims=True)

    def objective(params: tuple[Array, Array]) -> Array:
        weights, bias = params
        # Centring leaves the optimum where it is, and makes it far quicker to reach.
        logits = x @ weights + (bias[None] - mean @ weights)
        loss = optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()
        return loss + jnp.sum(weights**2) / (2 * c * len(x))

    solver = optax.lbfgs()

    def step(carry: Any) -> Any:
        params, state, count, _ = carry
        value, grad = optax.value_and_grad_from_state(objective)(params, state=state)
        updates, state = solver.update(
            grad, state, params, value=value, grad=grad, value_fn=objective
        )
        steepest = jnp.maximum(jnp.abs(grad[0]).max(), jnp.abs(grad[1]).max())
        return optax.apply_updates(params, updates), state, count + 1, steepest

    start = jnp.zeros((x.shape[1], classes)), jnp.zeros(classes)
    (weights, bias), *_ = jax.lax.while_loop(
        lambda carry: (carry[2] < iterations) & (carry[3] > 1e-4),
        step,
        (start, solver.init(start), 0, jnp.inf),
    )
    return weights, bias - (mean @ weights)[0]


@dataclass(frozen=True)
class Logistic:
    """Logistic regression with an L2 penalty: scikit-learn's objective, and its default.

    Attributes:
        c: The inverse of the penalty's strength.
        iterations: The most L-BFGS steps.
    """

    model: ClassVar = LinearScores

    c: aezoo.Positive = 1.0
    iterations: aezoo.Count = 200

    @property
    def search_space(self) -> dict[str, Any]:
        return {"c": f"{self.c / 1000:g}..{self.c * 1000:g}"}

    def build(self, spec: Spec, rngs: nnx.Rngs) -> LinearScores:
        return LinearScores(jnp.zeros((spec.features, spec.classes)), jnp.zeros(spec.classes))

    def fit(self, data: Batch, ctx: Context) -> LinearScores:
        x = data.x.reshape(len(data.x), -1)
        return LinearScores(*_solve(x, data.y, ctx.spec.classes, self.c, self.iterations))


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {
        "nearest-neighbour": NearestNeighbour,
        "nearest-normal": NearestNormal,
        "logistic": Logistic,
        "pca": Pca,
        "sklearn": Estimator,
        "saved": SavedEncoder,
    }
