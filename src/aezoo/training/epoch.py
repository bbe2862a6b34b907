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
from aezoo.training.inference import WIDE_VECTORS
from aezoo.training.noise import validating

Leaves = list[Array]

_IN_PLACE = {"xla_cpu_copy_insertion_use_region_analysis": True}
"""Without it, XLA copies some weights and their moments at every step before it updates them."""


class Layout(NamedTuple):
    """For each of x, y and target, which arrive flat: a row's shape, and whether it is in bytes.

    A target of None stands for `x`, which is then neither stored nor gathered twice.
    """

    shapes: tuple[tuple[int, ...] | None, ...]
    in_bytes: tuple[bool, ...]

    def batch(self, arrays: Any, rows: Array) -> Batch:
        def gathered(array: Array, shape: Any, in_bytes: bool) -> Array:
            taken = array.at[rows].get(mode="promise_in_bounds")
            return (taken / jnp.float32(255) if in_bytes else taken).reshape(len(rows), *shape)

        fields = zip(arrays, self.shapes, self.in_bytes, strict=True)
        x, y, target = (None if field[0] is None else gathered(*field) for field in fields)
        return Batch(x, y, x if target is None else target)


class Program(NamedTuple):
    """All that the compiled code depends on, apart from shapes. Equal programs compile once."""

    graph: Any
    structure: Any
    """Of a `State`, which travels as its leaves: flattening it would outlast a short epoch."""
    layout: Layout
    optimizer: optax.GradientTransformation
    schedule: Callable[[Array], Array] | None


class State(NamedTuple):
    params: Any
    rest: Any
    """The model's other variables: batch statistics, random streams, closed-form weights."""
    optimizer: Any


class Order(NamedTuple):
    """A run of batches. Sizes are data and not shapes, so that they cause no recompiling."""

    rows: Any
    """(at least `steps`, batch size) indices. Those past the first `count` have no weight."""
    count: Any
    full: Any
    """The rows in a full batch. A last batch of fewer counts for no more than its share."""
    steps: Any
    first_step: Any
    total_steps: Any


def _summed_loss(
    model: Any, layout: Layout, arrays: Any, order: Order, step: Array, key: Array
) -> Array:
    size = order.rows.shape[1]
    rngs = nnx.Rngs(jax.random.fold_in(key, order.first_step + step))
    losses = model.loss(layout.batch(arrays, order.rows[step]), rngs)
    if losses.shape != (size,):
        raise AezooError(
            f"{type(model).__name__}.loss must return one value a row, of shape ({size},), "
            f"but returned shape {losses.shape}."
        )
    return jnp.where(step * size + jnp.arange(size) < order.count, losses, 0).sum()


def _each_step(order: Order, step: Callable[[Array, Any], Any], carry: Any) -> Any:
    if isinstance(order.steps, Array):
        return jax.lax.fori_loop(0, order.steps, step, carry)
    # With `jax_debug_nans`, JAX reruns an epoch uncompiled to find the line that made the NaN.
    # It cannot look inside a `fori_loop`.
    for index in range(order.steps):
        carry = step(jnp.int32(index), carry)
    return carry


def epoch(
    program: Program, leaves: Leaves, arrays: Any, order: Order, key: Array
) -> tuple[Leaves, Array, Array]:
    """The state after the batches, the sum of their rows' losses, and the first one's mean loss."""

    def step(index: Array, carry: tuple[State, Array, Array]) -> tuple[State, Array, Array]:
        state, total, first = carry

        def objective(params: Any) -> tuple[Array, Any]:
            model = nnx.merge(program.graph, params, state.rest, copy=True)
            summed = _summed_loss(model, program.layout, arrays, order, index, key)
            return summed / order.full, nnx.state(model, nnx.Not(nnx.Param))

        (loss, rest), gradients = jax.value_and_grad(objective, has_aux=True)(state.params)
        updates, optimizer = program.optimizer.update(gradients, state.optimizer, state.params)
        if program.schedule:
            factor = program.schedule((order.first_step + index + 0.5) / order.total_steps)
            updates = jax.tree.map(lambda update: update * factor, updates)
        state = State(optax.apply_updates(state.params, updates), rest, optimizer)
        return state, total + loss * order.full, jnp.where(index == 0, loss, first)

    start = jax.tree.unflatten(program.structure, leaves)
    end, total, first = _each_step(order, step, (start, 0.0, 0.0))
    return jax.tree.leaves(end), total, first


train_epoch = jax.jit(
    epoch, static_argnums=0, donate_argnums=1, compiler_options=WIDE_VECTORS | _IN_PLACE
)


@partial(jax.jit, static_argnums=0)
def total_loss(program: Program, leaves: Leaves, arrays: Any, order: Order, key: Array) -> Array:
    """The sum of the validation rows' losses. Any noise in them is the same at every epoch."""
    state = jax.tree.unflatten(program.structure, leaves)

    def add(index: Array, total: Array) -> Array:
        model = nnx.merge(program.graph, state.params, state.rest, copy=True)
        # Training has moved on any random stream that the model keeps for itself.
        nnx.update(model, jax.tree.map(jnp.zeros_like, nnx.state(model, nnx.RngCount)))
        return total + _summed_loss(model, program.layout, arrays, order, index, key)

    with validating(True):
        return _each_step(order, add, 0.0)
