"""The one training loop: epochs, progress, divergence, early stopping and resuming."""

import math
import os
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from flax import nnx
from jax import Array

from aezoo.errors import AezooError, Diverged
from aezoo.files import discard
from aezoo.progress import bar, log
from aezoo.protocols import Batch, Trainable
from aezoo.training.epoch import Leaves, Program, State, total_loss, train_epoch
from aezoo.training.feeding import Feed
from aezoo.training.inference import graph_of
from aezoo.training.snapshots import Snapshots
from aezoo.training.weights import load_weights, save_weights, to_device, to_host

_CHECKPOINTS = Snapshots(save_weights, load_weights)
_BLOW_UP = 1000
"""A loss this many times the first batch's has diverged, though it may still be finite."""


@dataclass
class History:
    loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    first_loss: float = 0.0
    seconds: float = 0.0
    compile_seconds: float = 0.0


@dataclass(frozen=True)
class Loop:
    """The circumstances of one training, none of which a recipe chooses."""

    name: str
    seed: tuple[int, ...]
    validation: Batch | None = None
    checkpoints: Path | None = None
    stop: threading.Event = field(default_factory=threading.Event)
    uniform: bool = False
    """Whether to feed rows in shapes that trainings of any size share."""
    run_epoch: Callable[..., Any] = field(default_factory=lambda: train_epoch)
    compile_clock: Callable[[], float] = field(default_factory=lambda: float)
    """The seconds spent compiling since this training began."""

    def train(
        self,
        model: nnx.Module,
        data: Batch,
        optimizer: optax.GradientTransformation,
        *,
        epochs: int,
        batch_size: int,
        schedule: Callable[[Array], Array] | None = None,
        patience: int | None = None,
    ) -> History:
        """Train `model` in place. See `aezoo.Context.train`."""
        if not isinstance(model, Trainable):
            raise AezooError(f"{type(model).__name__} needs a `loss(batch, rngs)` to be trained.")
        if patience is not None and self.validation is None:
            raise AezooError("patience needs validation rows: set the combination's `validation`.")
        started = time.perf_counter()
        rows = Feed(data, batch_size, uniform=self.uniform)
        held_out = self.validation and Feed(self.validation, batch_size, uniform=self.uniform)
        model.train()
        graph = graph_of(model)
        params, rest = nnx.state(model, nnx.Param), nnx.state(model, nnx.Not(nnx.Param))
        model.eval()
        state, structure = jax.tree.flatten(State(params, rest, jax.jit(optimizer.init)(params)))
        # The epoch overwrites its state's buffers, which other models may share until copied.
        state = _copy(state)
        program = Program(graph, structure, rows.layout, optimizer, schedule)
        judging = held_out and program._replace(graph=nnx.graphdef(model), layout=held_out.layout)
        history, state, best = self._resume(state, _copy(state) if patience else None)
        started -= history.seconds
        compiled_before = history.compile_seconds
        key = jax.random.key(np.random.SeedSequence(self.seed).generate_state(1)[0])
        interval, saved = float(os.environ.get("AEZOO_CHECKPOINT_SECONDS", 10)), time.perf_counter()

        with bar(self.name, epochs) as advance:
            advance(len(history.loss))
            while (epoch := len(history.loss)) < epochs and not _exhausted(history, patience):
                if self.stop.is_set():
                    raise KeyboardInterrupt
                total, shuffler = 0.0, np.random.default_rng((*self.seed, epoch))
                for arrays, order in rows.epoch(shuffler, epoch, epochs):
                    state, loss, first = self.run_epoch(program, state, arrays, order, key)
                    history.first_loss = history.first_loss if order.first_step else float(first)
                    total += float(loss)
                history.loss.append(self._sane(total / rows.count, history))
                if held_out:
                    parts = held_out.epoch(np.random.default_rng(0), 0, 1)
                    total = sum(float(total_loss(judging, state, *part, key)) for part in parts)
                    history.validation_loss.append(self._sane(total / held_out.count, None))
                    if patience and np.argmin(history.validation_loss) == epoch:
                        best = _copy(state)
                history.seconds = time.perf_counter() - started
                history.compile_seconds = compiled_before + self.compile_clock()
                advance(note=f"loss {history.loss[-1]:.4g}")
                if time.perf_counter() - saved >= interval:
                    self._checkpoint(history, state, best)
                    saved = time.perf_counter()
        final = jax.tree.unflatten(structure, state if best is None else best)
        nnx.update(model, final.params, final.rest)
        return history

    def _sane(self, loss: float, history: History | None) -> float:
        ceiling = _BLOW_UP * max(abs(history.first_loss), 1) if history else math.inf
        if not math.isfinite(loss) or loss > ceiling:
            raise Diverged(
                f"{self.name} diverged: its loss reached {loss:.3g}. Try a lower learning_rate."
            )
        return loss

    def _checkpoint(self, history: History, state: Leaves, best: Leaves | None) -> None:
        if self.checkpoints is None:
            return
        leaves = {str(i): to_host(leaf) for i, leaf in enumerate(jax.tree.leaves((state, best)))}
        # The older checkpoint goes only once the newer is whole.
        older = self._saved()
        _CHECKPOINTS.write(self.checkpoints / str(len(history.loss)), leaves, asdict(history))
        for folder in older:
            discard(folder)

    def _resume(self, state: Leaves, best: Leaves | None) -> tuple[History, Leaves, Leaves | None]:
        for folder in self._saved():
            if snapshot := _CHECKPOINTS.read(folder):
                arrays, notes = snapshot
                likes, structure = jax.tree.flatten((state, best))
                leaves = [to_device(arrays[str(i)], like) for i, like in enumerate(likes)]
                log.info("%s resumes after epoch %s.", self.name, folder.name)
                state, best = _copy(jax.tree.unflatten(structure, leaves))
                return History(**notes), state, best
            discard(folder)
        return History(), state, best

    def _saved(self) -> list[Path]:
        """Checkpoints, newest first."""
        folders = self.checkpoints.glob("[0-9]*") if self.checkpoints else ()
        return sorted(folders, key=lambda folder: -int(folder.name))


def _exhausted(history: History, patience: int | None) -> bool:
    losses = history.validation_loss
    return bool(patience and losses and len(losses) - 1 - np.argmin(losses) >= patience)


def _copy(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: to_device(to_host(leaf), leaf), tree)
