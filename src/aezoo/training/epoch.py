"""One epoch of training as one compiled computation."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import Array

from aezoo.errors import AezooError
from aezoo.protocols import Batch


class Program(NamedTuple):
    """All that the compiled code depends on, apart from shapes. Equal programs compile once."""

    graph: Any
    optimizer: optax.GradientTransformation
    schedule: Callable[[Array], Array] | None


class State(NamedTuple):
    params: Any
    rest: Any
    """The model's other variables: batch statistics, random streams, closed-form weights."""
    optimizer: Any


class Order(NamedTuple):
    """One epoch's batches. Sizes are data and not shapes, so that they cause no recompiling."""

    rows: Any
    """(at least `steps`, batch size) indices. Those past the first `count` have no weight."""
    count: Any
    steps: Any
    first_step: Any
    total_steps: Any


def _batch(data: Batch, rows: Array) -> Batch:
    """A target of None stands for `x`, which is then neither stored nor gathered twice."""
    x, y, target = jax.tree.map(lambda array: array.at[rows].get(mode="promise_in_bounds"), data)
    return Batch(x, y, x if target is None else target)


def _summed_loss(model: Any, data: Batch, order: Order, step: Array, key: Array) -> Array:
    size = order.rows.shape[1]
    losses = model.loss(_batch(data, order.rows[step]), nnx.Rngs(key))
    if losses.shape != (size,):
        raise AezooError(
            f"{type(model).__name__}.loss must return one value a row, of shape ({size},), "
            f"but returned shape {losses.shape}."
        )
    return jnp.where(step * size + jnp.arange(size) < order.count, losses, 0).sum()


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def train_epoch(
    program: Program, state: State, data: Batch, order: Order, key: Array
) -> tuple[State, Array, Array]:
    """The state after the epoch, the epoch's mean loss, and its first batch's mean loss."""
    size = order.rows.shape[1]

    def step(index: Array, carry: tuple[State, Array, Array]) -> tuple[State, Array, Array]:
        state, total, first = carry
        rows = jnp.minimum(size, order.count - index * size)

        def objective(params: Any) -> tuple[Array, Any]:
            model = nnx.merge(program.graph, params, state.rest, copy=True)
            step_key = jax.random.fold_in(key, order.first_step + index)
            summed = _summed_loss(model, data, order, index, step_key)
            # A last batch of a few rows counts for no more than its share.
            return summed / jnp.minimum(size, order.count), nnx.split(model, nnx.Param, ...)[2]

        (loss, rest), gradients = jax.value_and_grad(objective, has_aux=True)(state.params)
        updates, optimizer = program.optimizer.update(gradients, state.optimizer, state.params)
        if program.schedule:
            factor = program.schedule((order.first_step + index + 0.5) / order.total_steps)
            updates = jax.tree.map(lambda update: update * factor, updates)
        state = State(optax.apply_updates(state.params, updates), rest, optimizer)
        summed = loss * jnp.minimum(size, order.count)
        return state, total + summed, jnp.where(index == 0, summed / rows, first)

    state, total, first = jax.lax.fori_loop(0, order.steps, step, (state, 0.0, 0.0))
    return state, total / order.count, first


@partial(jax.jit, static_argnums=0)
def mean_loss(graph: Any, state: State, data: Batch, order: Order, key: Array) -> Array:
    def add(index: Array, total: Array) -> Array:
        model = nnx.merge(graph, state.params, state.rest, copy=True)
        return total + _summed_loss(model, data, order, index, jax.random.fold_in(key, index))

    return jax.lax.fori_loop(0, order.steps, add, 0.0) / order.count
