"""Doing several trainings at once, since one small model leaves most of a machine idle.

On a CPU each has a thread. On an accelerator, those of one structure are stacked under `vmap`.
"""

import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from aezoo.training.epoch import EpochCall, Program, epoch, train_epoch
from aezoo.training.inference import power_of_two

Result = TypeVar("Result")


def in_threads(
    tasks: Sequence[Callable[[], Result]], workers: int, stop: threading.Event
) -> list[Result]:
    """The tasks' results. After Ctrl-C, `stop` is set to end those that are running."""
    with ThreadPoolExecutor(workers) as pool:
        try:
            jobs = [pool.submit(task) for task in tasks]
            for job in jobs:
                # A wait with no timeout can sleep through Ctrl-C.
                while not wait([job], timeout=0.1).done:
                    pass
                job.result()
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt):
                stop.set()
            pool.shutdown(wait=False, cancel_futures=True)
            raise
    return [job.result() for job in jobs]


def run_trainings(trainings: Sequence[Generator[EpochCall, Any, None]]) -> None:
    """Run each training to its end, by answering the calls of `epoch` that it yields.

    Calls with one program and the same shapes are one computation. That takes as many steps as
    its longest member, so none is stacked with another of twice its steps.
    """
    answers: dict[Any, Any] = dict.fromkeys(trainings)
    try:
        while answers:
            stacks: dict[Any, dict[Any, EpochCall]] = {}
            for training, answer in answers.items():
                try:
                    call = training.send(answer)
                except StopIteration:
                    continue
                kind = _kind(call) if len(answers) > 1 else None
                stacks.setdefault(kind, {})[training] = call
            answers = {}
            for stack in stacks.values():
                first, *others = calls = list(stack.values())
                if others:
                    results = stacked_epoch(first.program, [call[1:] for call in calls])
                else:
                    results = [train_epoch(*first)]
                answers.update(zip(stack, results, strict=True))
    finally:
        for training in trainings:
            training.close()


def _kind(call: EpochCall) -> Any:
    shapes = tuple(map(jnp.shape, jax.tree.leaves(call[1:])))
    return call.program, shapes, power_of_two(call.indices.steps)


@partial(jax.jit, static_argnums=0)
def stacked_epoch(program: Program, members: list[Any]) -> list[Any]:
    """`epoch` for each member's arguments."""
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *members)
    results = jax.vmap(partial(epoch, program))(*stacked)
    return [jax.tree.map(lambda leaf, i=i: leaf[i], results) for i in range(len(members))]
