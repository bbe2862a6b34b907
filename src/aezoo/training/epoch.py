"""One epoch of training as one compiled computation."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import Array

from aezoo.protocols import Batch
from aezoo.training.inference import WIDE_VECTORS
from aezoo.training.noise import validating
from aezoo.training.objectives import Update, named_parts, total_loss

Leaves = list[Array]

_IN_PLACE = {"xla_cpu_copy_insertion_use_region_analysis": True}
"""Without it, XLA copies some weights and their moments at every step before it updates them."""


class RowFormat(NamedTuple):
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
    format: RowFormat
    parts: tuple[str, ...]
    """The names of the loss's parts, if it has any."""
    optimizer: optax.GradientTransformation
    updates: tuple[Update, ...]
    """One for each objective, and the main one first."""
    schedule: Callable[[Array], Array] | None


class State(NamedTuple):
    params: Any
    rest: Any
    """The model's other variables: batch statistics, random streams, closed-form weights."""
    optimizers: Any


class BatchIndices(NamedTuple):
    """A run of batches. Sizes are data and not shapes, so that they cause no recompiling."""

    rows: Any
    """(at least `steps`, batch size) indices. Those past the first `count` have no weight."""
    count: Any
    full: Any
    """The rows in a full batch. A last batch of fewer counts for no more than its share."""
    steps: Any
    first_step: Any
    total_steps: Any


class EpochCall(NamedTuple):
    """The arguments of `epoch`."""

    program: Program
    leaves: Leaves
    arrays: Any
    indices: BatchIndices
    key: Array


def _row_losses(model: Any, batch: Batch, key: Array) -> dict[str, Array]:
    return named_parts(model.loss(batch, nnx.Rngs(key)), len(batch.x), type(model).__name__)


@partial(jax.jit, static_argnums=(0, 1))
def batch_losses(
    graph: Any, row_format: RowFormat, state: Any, arrays: Any, rows: Array, key: Array
) -> dict[str, Array]:
    """Only ever traced, which finds the names of the parts before the epoch is compiled."""
    return _row_losses(nnx.merge(graph, *state, copy=True), row_format.batch(arrays, rows), key)


def _summed_losses(
    model: Any, call: EpochCall, update: Update, step: Array
) -> tuple[Array, list[Array]]:
    """Summed over one batch's rows: the objective, and each named part."""
    program, _, arrays, indices, key = call
    size = indices.rows.shape[1]
    batch = program.format.batch(arrays, indices.rows[step])
    parts = _row_losses(model, batch, jax.random.fold_in(key, indices.first_step + step))

    def summed(losses: Array) -> Array:
        return jnp.where(step * size + jnp.arange(size) < indices.count, losses, 0).sum()

    # In evaluation mode, a model may leave out a part, or return only their sum.
    own = {name: part for name, part in parts.items() if name in update.parts} or parts
    return summed(total_loss(own)), [
        summed(parts.get(name, jnp.zeros(size))) for name in program.parts
    ]


def _each_step(indices: BatchIndices, step: Callable[[Array, Any], Any], carry: Any) -> Any:
    if isinstance(indices.steps, Array):
        return jax.lax.fori_loop(0, indices.steps, step, carry)
    # With `jax_debug_nans`, JAX reruns an epoch uncompiled to find the line that made the NaN.
    # It cannot look inside a `fori_loop`.
    for index in range(indices.steps):
        carry = step(jnp.int32(index), carry)
    return carry


def _descend(call: EpochCall, state: State, which: int, step: Array) -> tuple[State, Array]:
    """One objective's gradient step, and the mean losses before it: its own, then each part."""
    program, indices, update = call.program, call.indices, call.program.updates[which]
    own, others = update.split(state.params)

    def objective(own: Any) -> tuple[Array, Any]:
        model = nnx.merge(program.graph, own, others, state.rest, copy=True)
        summed, parts = _summed_losses(model, call, update, step)
        means = [part / indices.full for part in parts]
        return summed / indices.full, (means, nnx.state(model, nnx.Not(nnx.Param)))

    (loss, (parts, rest)), gradients = jax.value_and_grad(objective, has_aux=True)(own)
    optimizers = list(state.optimizers)
    changes, optimizers[which] = update.optimizer.update(gradients, optimizers[which], own)
    if program.schedule:
        factor = program.schedule((indices.first_step + step + 0.5) / indices.total_steps)
        changes = jax.tree.map(lambda change: change * factor, changes)
    params = nnx.merge_state(optax.apply_updates(own, changes), others)
    # Batch statistics count each batch once, however many objectives pass over it.
    return State(params, state.rest if which else rest, optimizers), jnp.stack([loss, *parts])


def epoch(
    program: Program, leaves: Leaves, arrays: Any, indices: BatchIndices, key: Array
) -> tuple[Leaves, Array, Array]:
    """The state after the batches, the sums of their rows' losses, and the first one's mean loss.

    The sums are of the main objective and then each part. They stop at the first batch where one
    is not finite, since that soon spreads to the rest, and would hide which part it came from.
    """
    call = EpochCall(program, leaves, arrays, indices, key)

    def step(index: Array, carry: tuple[State, Array, Array]) -> tuple[State, Array, Array]:
        state, sums, first = carry
        state, losses = _descend(call, state, 0, index)
        for which in range(1, len(program.updates)):
            state, _ = _descend(call, state, which, index)
        sums = jnp.where(jnp.isfinite(sums).all(), sums + losses * indices.full, sums)
        return state, sums, jnp.where(index == 0, losses[0], first)

    start = jax.tree.unflatten(program.structure, leaves)
    end, sums, first = _each_step(indices, step, (start, jnp.zeros(1 + len(program.parts)), 0.0))
    return jax.tree.leaves(end), sums, first


train_epoch = jax.jit(
    epoch, static_argnums=0, donate_argnums=1, compiler_options=WIDE_VECTORS | _IN_PLACE
)


@partial(jax.jit, static_argnums=0)
def validation_losses(
    program: Program, leaves: Leaves, arrays: Any, indices: BatchIndices, key: Array
) -> Array:
    """The same sums, with no training. Any noise in them is the same at every epoch."""
    call = EpochCall(program, leaves, arrays, indices, key)
    state = jax.tree.unflatten(program.structure, leaves)

    def add(index: Array, sums: Array) -> Array:
        model = nnx.merge(program.graph, state.params, state.rest, copy=True)
        # Training has moved on any random stream that the model keeps for itself.
        nnx.update(model, jax.tree.map(jnp.zeros_like, nnx.state(model, nnx.RngCount)))
        loss, parts = _summed_losses(model, call, program.updates[0], index)
        return sums + jnp.stack([loss, *parts])

    with validating(True):
        return _each_step(indices, add, jnp.zeros(1 + len(program.parts)))
