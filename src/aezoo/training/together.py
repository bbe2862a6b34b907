"""Running trainings: one by itself, or those of one structure stacked under `vmap`.

One small model leaves most of a GPU idle, so that a stack of many takes little longer than one.
"""

from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from aezoo.training.loader import Steps, Table
from aezoo.training.steps import WIDE, Leaves, Program, train_stack, train_steps, train_wide_steps


class Call(NamedTuple):
    """The steps that a training wants next. It is sent back its new state and their losses."""

    program: Program
    leaves: Leaves
    table: Table
    steps: Steps


Trainer = Generator[Call, tuple[Leaves, np.ndarray], None]


def train_alone(trainer: Trainer, call: Call | None = None) -> None:
    """Run `trainer` to its end. `call` is its first, if it has been started."""
    try:
        call = call or next(trainer, None)
        while call:
            program, leaves, table, steps = call
            if any(isinstance(leaf, np.ndarray) for leaf in leaves[:1]):
                # A call overwrites its state's buffers, which on a CPU may be NumPy's own.
                leaves = jax.device_put([leaf.copy() for leaf in leaves], program.sharding)
            wide = steps.rows.shape[1] * max((leaf.size for leaf in leaves), default=0) >= WIDE
            advance = train_wide_steps if wide else train_steps
            leaves, losses = advance(program, leaves, table.on(program.sharding), steps)
            call = _answered(trainer, leaves, np.asarray(losses))
    finally:
        trainer.close()


def train_together(trainers: Sequence[Trainer]) -> None:
    """Run each trainer to its end, as part of a stack wherever programs and shapes agree."""
    try:
        stacks: dict[Any, dict[Trainer, Call]] = {}
        for trainer in trainers:
            if call := next(trainer, None):
                # Rows that come in chunks cannot share a table, so such a training is alone.
                kind = _kind(call) if call.table.lasting else trainer
                stacks.setdefault(kind, {})[trainer] = call
        for stack in stacks.values():
            if len(stack) == 1:
                train_alone(*stack.popitem())
            else:
                _train_stacked(stack)
    finally:
        for trainer in trainers:
            trainer.close()


def _train_stacked(calls: dict[Trainer, Call]) -> None:
    """A member that has finished stays in the stack and takes no steps, so that shapes hold."""
    program = next(iter(calls.values())).program
    table, starts = _joined([call.table for call in calls.values()])
    running = set(calls)
    while running:
        members = []
        for (trainer, call), start in zip(calls.items(), starts, strict=True):
            rows, count = call.steps.rows + start, call.steps.count if trainer in running else 0
            members.append((call.leaves, call.steps._replace(rows=rows, count=count)))
        leaves, steps = jax.tree.map(lambda *each: np.stack(each), *members)
        leaves = jax.device_put(leaves, program.sharding)
        found = train_stack(program, leaves, table.on(program.sharding), steps)
        leaves, losses = jax.device_get(found)
        for index, trainer in enumerate(calls):
            if trainer in running:
                own = [leaf[index, ...] for leaf in leaves]
                if later := _answered(trainer, own, losses[index]):
                    calls[trainer] = later
                else:
                    running.remove(trainer)


def _answered(trainer: Trainer, leaves: Leaves, losses: np.ndarray) -> Call | None:
    try:
        return trainer.send((leaves, losses))
    except StopIteration:
        return None


def _kind(call: Call) -> Any:
    """Calls of one kind can be stacked."""
    rows = [(array.shape[1:], array.dtype) for array in jax.tree.leaves(call.table.arrays)]
    return call.program, tuple(rows), tuple(map(np.shape, [*call.leaves, call.steps.rows]))


def _joined(tables: list[Table]) -> tuple[Table, list[int]]:
    """One table of them all, and where each starts. Repeats have equal rows, which go in once."""
    distinct: dict[Any, list[tuple[Table, int]]] = {}
    kept, starts, end = [], [], 0
    for table in tables:
        own = jax.tree.leaves(table.arrays)
        # Only tables of one length, with the same first and last row, are compared whole.
        alike = distinct.setdefault((len(own[0]), own[0][[0, -1]].tobytes()), [])
        equal = (
            start
            for other, start in alike
            if all(map(np.array_equal, own, jax.tree.leaves(other.arrays)))
        )
        starts.append(next(equal, end))
        if starts[-1] == end:
            alike.append((table, end))
            kept.append(table.arrays)
            end += len(own[0])
    return Table(jax.tree.map(lambda *arrays: np.concatenate(arrays), *kept), end), starts
