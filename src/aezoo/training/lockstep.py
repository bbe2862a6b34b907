"""Training a bank's members as one computation, for devices that one small model leaves idle.

Each member's `fit` runs in a thread of its own, unaware of the others. When all that are still at
work have asked for their next epoch, those with the same program and shapes are stacked under
`vmap`. A stack takes as many steps as its longest member, so none is stacked with another of twice
its steps.
"""

import os
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from aezoo.training.epoch import Order, Program, epoch
from aezoo.training.inference import power_of_two

MOST_MEMBERS = 64


def wanted() -> bool:
    """On a CPU, threads that each run one model do as well."""
    return bool(int(os.environ.get("AEZOO_BATCH_CLASSES", jax.default_backend() != "cpu")))


@partial(jax.jit, static_argnums=0)
def _train_together(program: Program, members: list[Any]) -> list[Any]:
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *members)
    results = jax.vmap(partial(epoch, program))(*stacked)
    return [jax.tree.map(lambda leaf, i=i: leaf[i], results) for i in range(len(members))]


class Lockstep:
    def __init__(self, members: Iterable[int]) -> None:
        self._lock = threading.Lock()
        self._working = set(members)
        self._asked: dict[int, tuple[Program, Any, Future[Any]]] = {}

    def train_epoch(self, member: int, program: Program, *arguments: Any) -> Any:
        answer: Future[Any] = Future()
        with self._lock:
            self._asked[member] = program, arguments, answer
            self._run_if_all_asked()
        return answer.result()

    def leave(self, *members: int) -> None:
        """These have finished, or are waiting for something else: go on without them."""
        with self._lock:
            self._working -= set(members)
            self._run_if_all_asked()

    def _run_if_all_asked(self) -> None:
        if self._working - self._asked.keys():
            return
        groups: dict[Any, list[tuple[Any, Future[Any]]]] = {}
        for _, (program, arguments, answer) in sorted(self._asked.items()):
            shapes = tuple(jnp.shape(leaf) for leaf in jax.tree.leaves(arguments))
            order: Order = arguments[2]
            groups.setdefault((program, shapes, power_of_two(order.steps)), []).append(
                (arguments, answer)
            )
        self._asked = {}
        for (program, *_), group in groups.items():
            try:
                results = _train_together(program, [arguments for arguments, _ in group])
            except Exception as error:
                for _, answer in group:
                    answer.set_exception(error)
            else:
                for (_, answer), result in zip(group, results, strict=True):
                    answer.set_result(result)
