"""A run of training steps as one compiled computation."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec, Sharding

from aezoo.protocols import Batch
from aezoo.training.noise import validating
from aezoo.training.objectives import Update, named_parts, total_loss
from aezoo.xla import compiler_options

Leaves = list[Any]

_CPU_OPTIONS = {
    # Without this, XLA copies some weights and their moments at every step before it updates them.
    "xla_cpu_copy_insertion_use_region_analysis": True,
    # Without YNNPACK's kernels, a dense step takes up to 15% less time, and one with broadcast sums
    # as little as half. A convolutional one takes about 5% more.
    "xla_cpu_experimental_ynn_fusion_type": "",
}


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


class State(NamedTuple):
    params: Any
    rest: Any
    """The model's other variables: batch statistics, random streams, closed-form weights."""
    optimizers: Any


class Layout(NamedTuple):
    """A `State` travels as a list of plain arrays, which NumPy can stack, copy and save."""

    structure: Any
    generators: tuple[Any, ...]
    """For each leaf that is a random key, and so travels as its data, the key's generator."""

    def state(self, leaves: Leaves) -> State:
        typed = [
            leaf if generator is None else jax.random.wrap_key_data(leaf, impl=generator)
            for leaf, generator in zip(leaves, self.generators, strict=True)
        ]
        return jax.tree.unflatten(self.structure, typed)

    def leaves(self, state: State) -> Leaves:
        pairs = zip(jax.tree.leaves(state), self.generators, strict=True)
        return [leaf if kind is None else jax.random.key_data(leaf) for leaf, kind in pairs]


class Program(NamedTuple):
    """All that the compiled code depends on, apart from shapes. Equal programs compile once."""

    graph: Any
    layout: Layout
    format: RowFormat
    parts: tuple[str, ...]
    """The names of the loss's parts, if it has any."""
    optimizer: Callable[..., optax.GradientTransformation]
    """Makes the main optimiser from its rates."""
    updates: tuple[Update, ...]
    """One for each objective, and the main one first."""
    schedule: Callable[[Array], Array] | None
    sharding: Sharding
    """Of the state and the rows, which every device holds whole."""


class Steps(NamedTuple):
    """The batches of one call. Their sizes are data and not shapes, and cause no recompiling."""

    rows: Any
    """(at least `count`, batch size) indices."""
    sizes: Any
    """How many of each batch's rows have any weight."""
    count: Any
    full: Any
    """The rows in a full batch. A last batch of fewer counts for no more than its share."""
    first: Any
    """How many steps came before these."""
    total: Any


class Inputs(NamedTuple):
    """What differs between trainings that share a program, besides their state."""

    steps: Steps
    seed: Any
    rates: tuple[Any, ...]
    """The main optimiser's learning rate and the like."""


def _row_losses(model: Any, batch: Batch, key: Array) -> dict[str, Array]:
    return named_parts(model.loss(batch, nnx.Rngs(key)), len(batch.x), type(model).__name__)


@partial(jax.jit, static_argnums=(0, 1))
def batch_losses(
    graph: Any, row_format: RowFormat, state: Any, arrays: Any, rows: Array
) -> dict[str, Array]:
    """Only ever traced, which finds the names of the parts before the steps are compiled."""
    model = nnx.merge(graph, *state, copy=True)
    return _row_losses(model, row_format.batch(arrays, rows), jax.random.key(0))


@partial(jax.jit, static_argnums=(0, 1, 2))
def first_optimizer_states(
    graph: Any, optimizer: Any, updates: tuple[Update, ...], params: Any, rates: Any
) -> list[Any]:
    """Only ever traced too. `graph` decides which optimisers the model's own objectives have."""
    main = optimizer(*rates)
    return [(update.optimizer or main).init(update.split(params)[0]) for update in updates]


class _Context(NamedTuple):
    """What stays the same through the steps of a call."""

    program: Program
    arrays: Any
    inputs: Inputs

    def summed_losses(self, model: Any, update: Update, step: Array) -> tuple[Array, list[Array]]:
        """Summed over one batch's rows: the objective, and each named part."""
        program, arrays, (steps, seed, _) = self
        rows = jnp.asarray(steps.rows)[step]
        if isinstance(program.sharding, NamedSharding):
            # XLA then divides all that follows among the devices, and sums their gradients.
            by_row = NamedSharding(program.sharding.mesh, PartitionSpec("batch"))
            rows = jax.lax.with_sharding_constraint(rows, by_row)
        key = jax.random.fold_in(jax.random.key(seed), steps.first + step)
        parts = _row_losses(model, program.format.batch(arrays, rows), key)

        def summed(losses: Array) -> Array:
            counted = jnp.arange(len(rows)) < jnp.asarray(steps.sizes)[step]
            return jnp.where(counted, losses, 0).sum()

        # In evaluation mode, a model may leave out a part, or return only their sum.
        own = {name: part for name, part in parts.items() if name in update.parts} or parts
        return summed(total_loss(own)), [
            summed(parts.get(name, jnp.zeros(len(rows)))) for name in program.parts
        ]

    def descend(self, state: State, which: int, step: Array) -> tuple[State, Array]:
        """One objective's gradient step, and the summed losses before it, with their parts."""
        program, steps, update = self.program, self.inputs.steps, self.program.updates[which]
        own, others = update.split(state.params)

        def objective(own: Any) -> tuple[Array, Any]:
            model = nnx.merge(program.graph, own, others, state.rest, copy=True)
            summed, parts = self.summed_losses(model, update, step)
            return summed / steps.full, ([summed, *parts], nnx.state(model, nnx.Not(nnx.Param)))

        gradients, (losses, rest) = jax.grad(objective, has_aux=True)(own)
        optimizer = update.optimizer or program.optimizer(*self.inputs.rates)
        optimizers = list(state.optimizers)
        changes, optimizers[which] = optimizer.update(gradients, optimizers[which], own)
        if program.schedule:
            factor = program.schedule((steps.first + step + 0.5) / steps.total)
            changes = jax.tree.map(lambda change: change * factor, changes)
        params = nnx.merge_state(optax.apply_updates(own, changes), others)
        # Batch statistics count each batch once, however many objectives pass over it.
        return State(params, state.rest if which else rest, optimizers), jnp.stack(losses)

    def each_step(self, step: Callable[[Array, Any], Any], carry: Any) -> Any:
        if isinstance(count := self.inputs.steps.count, Array):
            return jax.lax.fori_loop(0, count, step, carry)
        # With `jax_debug_nans`, JAX reruns a call uncompiled to find the line that made the NaN.
        # It cannot look inside a `fori_loop`.
        for index in range(count):
            carry = step(jnp.int32(index), carry)
        return carry


def _train(program: Program, leaves: Leaves, arrays: Any, inputs: Inputs) -> tuple[Leaves, Array]:
    """The state after the steps, and (steps, 1 + parts) each batch's summed losses."""
    context, state = _Context(program, arrays, inputs), program.layout.state(leaves)
    # Starting the optimisers here spares each training a second compilation.
    fresh = first_optimizer_states(
        program.graph, program.optimizer, program.updates, state.params, inputs.rates
    )
    optimizers = jax.tree.map(partial(jnp.where, inputs.steps.first == 0), fresh, state.optimizers)

    def step(index: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        state, losses = context.descend(carry[0], 0, index)
        for which in range(1, len(program.updates)):
            state, _ = context.descend(state, which, index)
        return state, carry[1].at[index].set(losses)

    losses = jnp.zeros((len(inputs.steps.rows), 1 + len(program.parts)))
    state, losses = context.each_step(step, (state._replace(optimizers=optimizers), losses))
    leaves = program.layout.leaves(state)
    if isinstance(program.sharding, NamedSharding):
        leaves = jax.lax.with_sharding_constraint(leaves, program.sharding)
    return leaves, losses


_compiled = partial(
    jax.jit, static_argnums=0, donate_argnums=1, compiler_options=compiler_options() | _CPU_OPTIONS
)
train_steps = _compiled(_train)


@_compiled
def train_stack(program: Program, leaves: Leaves, arrays: Any, inputs: Inputs) -> Any:
    """`train_steps` for each of several states and their inputs, stacked on a first axis."""
    return jax.vmap(partial(_train, program), in_axes=(0, None, 0))(leaves, arrays, inputs)


@partial(jax.jit, static_argnums=0, compiler_options=compiler_options())
def validation_losses(program: Program, leaves: Leaves, arrays: Any, inputs: Inputs) -> Array:
    """(1 + parts,) the summed losses, with no training. Any noise in them is always the same."""
    context, state = _Context(program, arrays, inputs), program.layout.state(leaves)

    def add(index: Array, sums: Array) -> Array:
        model = nnx.merge(program.graph, state.params, state.rest, copy=True)
        # Training has moved on any random stream that the model keeps for itself.
        nnx.update(model, jax.tree.map(jnp.zeros_like, nnx.state(model, nnx.RngCount)))
        loss, parts = context.summed_losses(model, program.updates[0], index)
        return sums + jnp.stack([loss, *parts])

    with validating(True):
        return context.each_step(add, jnp.zeros(1 + len(program.parts)))
