"""A run of training steps as one compiled computation.

`program_of` takes a model apart, into the `Program` that is compiled and the state that it changes.
`train_steps` advances that state, and `update_model` gives it back to the model.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec, Sharding

from aezoo.protocols import Batch, Monitored
from aezoo.training.inference import graph_of
from aezoo.training.layers import validating
from aezoo.training.loader import BatchLoader, RowFormat, Steps
from aezoo.training.losses import Update, named_parts, total_loss, updates_of
from aezoo.training.weights import is_key, to_host
from aezoo.xla import compiler_options

Leaves = list[Any]

_CPU_OPTIONS = {
    # Without this, XLA copies some weights and their moments at every step before it updates them.
    "xla_cpu_copy_insertion_use_region_analysis": True,
    # Without YNNPACK's kernels, a dense step takes up to 15% less time, and one with broadcast sums
    # as little as half. A convolutional one takes about 5% more.
    "xla_cpu_experimental_ynn_fusion_type": "",
}
# With only AVX2, YNNPACK takes little more than half the time over a very large product.
_WIDE_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
WIDE = 2**28
"""A step is wide if its rows times the values in its largest array are at least this many."""


class Rated(NamedTuple):
    """The optimiser `make(*rates)`, whose rates are data to the compiled code.

    Trainings that differ only in those therefore share a compilation, and can be stacked.
    """

    make: Callable[..., optax.GradientTransformation]
    rates: tuple[float, ...]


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
    """The names of the loss's parts, if it has any, and of what else the model monitors."""
    optimizer: Any
    """The main optimiser, or a function that makes it from its rates."""
    updates: tuple[Update, ...]
    """One for each objective, and the main one first."""
    schedule: Callable[[Array], Array] | None
    sharding: Sharding
    """Of the state and the rows, which every device holds whole."""


def program_of(
    model: nnx.Module,
    rows: BatchLoader,
    optimizer: optax.GradientTransformation | Rated,
    schedule: Callable[[Array], Array] | None,
    sharding: Sharding,
) -> tuple[Program, Leaves]:
    """What to compile, and the state to start from. It leaves `model` in evaluation mode."""
    model.train()
    graph = graph_of(model)
    params, rest = nnx.state(model, nnx.Param), nnx.state(model, nnx.Not(nnx.Param))
    model.eval()
    # Tracing alone finds the names of the loss's parts, and the shapes of the optimisers' states.
    arrays = jax.tree.map(lambda array: array[:1], rows.table.arrays)
    batch = np.zeros(rows.size, np.int32)
    parts, watched = _batch_losses.eval_shape(graph, rows.format, (params, rest), arrays, batch)
    updates = updates_of(model, tuple(parts))
    make, rates = optimizer if isinstance(optimizer, Rated) else (optimizer, ())
    optimizers = _first_optimizer_states.eval_shape(graph, make, updates, params, rates)
    leaves, structure = jax.tree.flatten(State(params, rest, optimizers))
    generators = tuple(leaf.dtype._impl if is_key(leaf) else None for leaf in leaves)
    layout, named = Layout(structure, generators), tuple(filter(None, parts | watched))
    program = Program(graph, layout, rows.format, named, make, updates, schedule, sharding)
    return program, list(map(_first_value, leaves))


def _first_value(leaf: Any) -> np.ndarray:
    """Zeros hold the optimisers' places, until the first call starts them."""
    if not isinstance(leaf, jax.ShapeDtypeStruct):
        return to_host(leaf)
    plain = jax.eval_shape(jax.random.key_data, leaf) if is_key(leaf) else leaf
    return np.zeros(plain.shape, plain.dtype)


def update_model(model: nnx.Module, program: Program, leaves: Leaves) -> None:
    """Give `model` the arrays of a state, on the default device wherever they were trained."""
    state = program.layout.state([jax.device_put(np.array(leaf)) for leaf in leaves])
    nnx.update(model, state.params, state.rest)


def _row_losses(model: Any, batch: Batch, key: Array) -> dict[str, Array]:
    return named_parts(model.loss(batch, nnx.Rngs(key)), len(batch.x), type(model).__name__)


def _row_monitors(model: Any, batch: Batch, key: Array) -> dict[str, Array]:
    """From a copy of the model, so that watching moves no batch statistic or random stream."""
    if not isinstance(model, Monitored):
        return {}
    graph, state = nnx.split(model)
    found = nnx.merge(graph, jax.lax.stop_gradient(state), copy=True).monitored(
        batch, nnx.Rngs(key)
    )
    return named_parts(found, len(batch.x), type(model).__name__, "monitored") if found else {}


@partial(jax.jit, static_argnums=(0, 1))
def _batch_losses(
    graph: Any, row_format: RowFormat, state: Any, arrays: Any, rows: Array
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Under `jit`, so that the members of a bank share one trace."""
    given = nnx.merge(graph, *state, copy=True), row_format.batch(arrays, rows), jax.random.key(0)
    return _row_losses(*given), _row_monitors(*given)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _first_optimizer_states(
    graph: Any, optimizer: Any, updates: tuple[Update, ...], params: Any, rates: Any
) -> list[Any]:
    """`graph` is in the key of the trace, as it decides the optimisers of the other objectives."""
    return [_optimizer(each, optimizer, rates).init(each.split(params)[0]) for each in updates]


def _optimizer(update: Update, main: Any, rates: Any) -> optax.GradientTransformation:
    return update.optimizer or (main(*rates) if callable(main) else main)


class _Context(NamedTuple):
    """What stays the same through the steps of a call."""

    program: Program
    arrays: Any
    steps: Steps

    def summed_losses(self, model: Any, update: Update, step: Array) -> tuple[Array, list[Array]]:
        """Summed over one batch's rows: the objective, and each of the program's `parts`."""
        program, arrays, steps = self
        rows = jnp.asarray(steps.rows)[step]
        if isinstance(program.sharding, NamedSharding):
            # XLA then divides all that follows among the devices, and sums their gradients.
            by_row = NamedSharding(program.sharding.mesh, PartitionSpec("batch"))
            rows = jax.lax.with_sharding_constraint(rows, by_row)
        key = jax.random.fold_in(jax.random.key(steps.seed), steps.first + step)
        given = model, program.format.batch(arrays, rows), key
        watched = _row_monitors(*given) if update is program.updates[0] else {}
        parts = _row_losses(*given)

        def summed(losses: Array) -> Array:
            counted = jnp.arange(len(rows)) < jnp.asarray(steps.sizes)[step]
            return jnp.where(counted, losses, 0).sum()

        # In evaluation mode, a model may leave out a part, or return only their sum.
        own = {name: part for name, part in parts.items() if name in update.parts} or parts
        return summed(total_loss(own)), [
            summed((parts | watched).get(name, jnp.zeros(len(rows)))) for name in program.parts
        ]

    def descend(self, state: State, which: int, step: Array) -> tuple[State, Array]:
        """One objective's gradient step, and the summed losses before it, with their parts."""
        program, steps, update = self.program, self.steps, self.program.updates[which]
        own, others = update.split(state.params)

        def objective(own: Any) -> tuple[Array, Any]:
            model = nnx.merge(program.graph, own, others, state.rest, copy=True)
            summed, parts = self.summed_losses(model, update, step)
            return summed / steps.full, ([summed, *parts], nnx.state(model, nnx.Not(nnx.Param)))

        gradients, (losses, rest) = jax.grad(objective, has_aux=True)(own)
        optimizer = _optimizer(update, program.optimizer, steps.rates)
        optimizers = list(state.optimizers)
        changes, optimizers[which] = optimizer.update(gradients, optimizers[which], own)
        if program.schedule:
            factor = program.schedule((steps.first + step + 0.5) / steps.total)
            changes = jax.tree.map(lambda change: change * factor, changes)
        params = nnx.merge_state(optax.apply_updates(own, changes), others)
        # Batch statistics count each batch once, however many objectives pass over it.
        return State(params, state.rest if which else rest, optimizers), jnp.stack(losses)

    def each_step(self, step: Callable[[Array, Any], Any], carry: Any) -> Any:
        if isinstance(count := self.steps.count, Array):
            return jax.lax.fori_loop(0, count, step, carry)
        # With `jax_debug_nans`, JAX reruns a call uncompiled to find the line that made the NaN.
        # It cannot look inside a `fori_loop`.
        for index in range(count):
            carry = step(jnp.int32(index), carry)
        return carry


def _train(program: Program, leaves: Leaves, arrays: Any, steps: Steps) -> tuple[Leaves, Array]:
    """The state after the steps, and (steps, 1 + parts) each batch's summed losses."""
    context, state = _Context(program, arrays, steps), program.layout.state(leaves)
    # Starting the optimisers here spares each training a second compilation.
    fresh = _first_optimizer_states(
        program.graph, program.optimizer, program.updates, state.params, steps.rates
    )
    optimizers = jax.tree.map(partial(jnp.where, steps.first == 0), fresh, state.optimizers)

    def step(index: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        state, losses = context.descend(carry[0], 0, index)
        for which in range(1, len(program.updates)):
            state, _ = context.descend(state, which, index)
        return state, carry[1].at[index].set(losses)

    losses = jnp.zeros((len(steps.rows), 1 + len(program.parts)))
    state, losses = context.each_step(step, (state._replace(optimizers=optimizers), losses))
    leaves = program.layout.leaves(state)
    if isinstance(program.sharding, NamedSharding):
        leaves = jax.lax.with_sharding_constraint(leaves, program.sharding)
    return leaves, losses


def _compiled(function: Any, **options: str) -> Any:
    every = compiler_options() | _CPU_OPTIONS | options
    return jax.jit(function, static_argnums=0, donate_argnums=1, compiler_options=every)


train_steps, train_wide_steps = _compiled(_train), _compiled(_train, **_WIDE_OPTIONS)


@_compiled
def train_stack(program: Program, leaves: Leaves, arrays: Any, steps: Steps) -> Any:
    """`train_steps` for each of several states and their steps, stacked on a first axis."""
    return jax.vmap(partial(_train, program), in_axes=(0, None, 0))(leaves, arrays, steps)


@partial(jax.jit, static_argnums=0, compiler_options=compiler_options())
def validation_losses(program: Program, leaves: Leaves, arrays: Any, steps: Steps) -> Array:
    """(1 + parts,) the summed losses, with no training. Any noise in them is always the same."""
    context, state = _Context(program, arrays, steps), program.layout.state(leaves)

    def add(index: Array, sums: Array) -> Array:
        model = nnx.merge(program.graph, state.params, state.rest, copy=True)
        # Training has moved on any random stream that the model keeps for itself.
        nnx.update(model, jax.tree.map(jnp.zeros_like, nnx.state(model, nnx.RngCount)))
        loss, parts = context.summed_losses(model, program.updates[0], index)
        return sums + jnp.stack([loss, *parts])

    with validating(True):
        return context.each_step(add, jnp.zeros(1 + len(program.parts)))
