"""From a model and an optimiser to what is compiled, and from its last state back to the model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
import optax
from flax import nnx
from jax import Array
from jax.sharding import Sharding

from aezoo.training.inference import graph_of
from aezoo.training.loader import BatchLoader
from aezoo.training.objectives import updates_of
from aezoo.training.steps import (
    Layout,
    Leaves,
    Program,
    State,
    batch_losses,
    first_optimizer_states,
)
from aezoo.training.weights import is_key, to_host


@dataclass(frozen=True)
class Rated:
    """The optimiser `make(*rates)`, whose rates are data to the compiled code.

    Trainings that differ only in those therefore share a compilation, and can be stacked.
    """

    make: Callable[..., optax.GradientTransformation]
    rates: tuple[float, ...] = ()

    @classmethod
    def fixed(cls, optimizer: optax.GradientTransformation) -> Self:
        """An optimiser that has its rates built in."""
        return cls(_Given(optimizer))


@dataclass(frozen=True)
class _Given:
    optimizer: optax.GradientTransformation

    def __call__(self) -> optax.GradientTransformation:
        return self.optimizer


def program_of(
    model: nnx.Module,
    rows: BatchLoader,
    optimizer: Rated,
    schedule: Callable[[Array], Array] | None,
    sharding: Sharding,
) -> tuple[Program, Leaves]:
    """What to compile, and the state to start from. It leaves `model` in evaluation mode."""
    model.train()
    graph = graph_of(model)
    params, rest = nnx.state(model, nnx.Param), nnx.state(model, nnx.Not(nnx.Param))
    model.eval()
    arrays = jax.tree.map(lambda array: array[:1], rows.table.arrays)
    batch = np.zeros(rows.size, np.int32)
    parts = tuple(batch_losses.eval_shape(graph, rows.format, (params, rest), arrays, batch))
    updates = updates_of(model, parts)
    optimizers = first_optimizer_states.eval_shape(
        graph, optimizer.make, updates, params, optimizer.rates
    )
    leaves, structure = jax.tree.flatten(State(params, rest, optimizers))
    generators = tuple(leaf.dtype._impl if is_key(leaf) else None for leaf in leaves)
    layout, named = Layout(structure, generators), tuple(filter(None, parts))
    program = Program(
        graph, layout, rows.format, named, optimizer.make, updates, schedule, sharding
    )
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
