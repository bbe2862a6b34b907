"""The one training loop: epochs, curves, divergence, early stopping and resuming."""

import math
import threading
import time
from collections.abc import Callable, Generator
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from flax import nnx
from jax import Array

from aezoo.errors import AezooError, Diverged
from aezoo.files import discard
from aezoo.progress import EpochListener, EpochReport, log
from aezoo.protocols import Batch, Trainable
from aezoo.training.epoch import EpochCall, Leaves, Program, State, batch_losses, validation_losses
from aezoo.training.execution import Execution
from aezoo.training.inference import graph_of
from aezoo.training.loader import BatchLoader
from aezoo.training.objectives import Update, updates_of
from aezoo.training.snapshots import Snapshots
from aezoo.training.weights import load_weights, save_weights, to_device, to_host

_CHECKPOINTS = Snapshots(save_weights, load_weights)
_BLOW_UP = 1000
"""A loss this many times the first batch's has diverged, though it may still be finite."""


@dataclass
class History:
    """Each epoch's mean losses. `loss` and `validation_loss` are the main objective's."""

    loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    parts: dict[str, list[float]] = field(default_factory=dict)
    first_loss: float = 0.0
    seconds: float = 0.0
    compile_seconds: float = 0.0

    def curves(self) -> dict[str, Any]:
        return {"loss": self.loss, "validation_loss": self.validation_loss, "parts": self.parts}


@dataclass
class Loop:
    """One training: its circumstances, none of which a recipe chooses, and its history."""

    name: str
    seed: tuple[int, ...]
    validation: Batch | None = None
    checkpoints: Path | None = None
    stop: threading.Event = field(default_factory=threading.Event)
    uniform: bool = False
    """Whether to feed rows in shapes that trainings of any size share."""
    execution: Execution = field(default_factory=Execution)
    on_epoch: EpochListener | None = None
    compile_clock: Callable[[], float] = float
    """The seconds spent compiling since this training began."""
    history: History = field(default_factory=History)
    resumed: tuple[float, float] = (0.0, 0.0)
    """The seconds, and those of compiling, that were spent before an interruption."""

    def training(
        self,
        model: nnx.Module,
        data: Batch,
        optimizer: optax.GradientTransformation,
        *,
        epochs: int,
        batch_size: int,
        schedule: Callable[[Array], Array] | None = None,
        patience: int | None = None,
    ) -> Generator[EpochCall, Any, None]:
        """Train `model` in place, as `aezoo.Context.train` describes.

        It yields each call of the compiled epoch to `run_trainings`, which sends back the result,
        and may so compute several trainings' epochs as one.
        """
        if not isinstance(model, Trainable):
            raise AezooError(f"{type(model).__name__} needs a `loss(batch, rngs)` to be trained.")
        if patience is not None and self.validation is None:
            raise AezooError("patience needs validation rows: set the combination's `validation`.")
        started, budget = time.perf_counter(), self.execution.device_bytes
        rows = BatchLoader(data, batch_size, budget, uniform=self.uniform)
        held_out = self.validation and BatchLoader(
            self.validation, batch_size, budget, uniform=self.uniform
        )
        key = jax.random.key(np.random.SeedSequence(self.seed).generate_state(1)[0])
        program, state = _program(model, rows, optimizer, schedule, key)
        judging = held_out and program._replace(graph=nnx.graphdef(model), format=held_out.format)
        state, best = self._resume(state, _copy(state) if patience else None)
        history, saved = self.history, time.perf_counter()
        while (epoch := len(history.loss)) < epochs and not _exhausted(history, patience):
            if self.stop.is_set():
                raise KeyboardInterrupt
            sums, shuffler = np.zeros(1), np.random.default_rng((*self.seed, epoch))
            for arrays, indices in rows.epoch(shuffler, epoch, epochs):
                state, losses, first = yield EpochCall(program, state, arrays, indices, key)
                history.first_loss = history.first_loss if indices.first_step else float(first)
                if not np.isfinite(sums := sums + np.asarray(losses)).all():
                    break
            loss, *means = (sums / rows.count).tolist()
            parts = dict(zip(program.parts, means, strict=True))
            if np.isfinite(sums).all():
                history.loss.append(loss)
                for name, mean in parts.items():
                    history.parts.setdefault(name, []).append(mean)
            self._check(epoch, "loss", loss, parts, _BLOW_UP * max(abs(history.first_loss), 1))
            watched = None
            if held_out:
                chunks = held_out.epoch(np.random.default_rng(0), 0, 1)
                each = [validation_losses(judging, state, *chunk, key) for chunk in chunks]
                watched, *means = (np.sum(each, axis=0, dtype=float) / held_out.count).tolist()
                self._check(epoch, "validation loss", watched, dict(zip(parts, means, strict=True)))
                history.validation_loss.append(watched)
                if patience and np.argmin(history.validation_loss) == epoch:
                    best = _copy(state)
            history.seconds = self.resumed[0] + time.perf_counter() - started
            history.compile_seconds = self.resumed[1] + self.compile_clock()
            if self.on_epoch:
                self.on_epoch(EpochReport(self.name, epoch + 1, epochs, loss, parts, watched))
            if time.perf_counter() - saved >= self.execution.checkpoint_seconds:
                self._checkpoint(history, state, best)
                saved = time.perf_counter()
        final = jax.tree.unflatten(program.structure, state if best is None else best)
        nnx.update(model, final.params, final.rest)

    def _check(
        self, epoch: int, what: str, loss: float, parts: dict[str, float], ceiling: float = math.inf
    ) -> None:
        if np.isfinite([loss, *parts.values()]).all() and loss <= ceiling:
            return
        if parts:
            worst = list(parts)[np.argmax(np.abs(list(parts.values())))]  # NaN counts as largest
            what, loss = f'{what}\'s part "{worst}"', parts[worst]
        raise Diverged(
            f"{self.name} diverged in epoch {epoch + 1}: its {what} reached {loss:.3g}. "
            "Try a lower learning_rate."
        )

    def _checkpoint(self, history: History, state: Leaves, best: Leaves | None) -> None:
        if self.checkpoints is None:
            return
        leaves = {str(i): to_host(leaf) for i, leaf in enumerate(jax.tree.leaves((state, best)))}
        # The older checkpoint goes only once the newer is whole.
        older = self._saved()
        _CHECKPOINTS.write(self.checkpoints / str(len(history.loss)), leaves, asdict(history))
        for folder in older:
            discard(folder)

    def _resume(self, state: Leaves, best: Leaves | None) -> tuple[Leaves, Leaves | None]:
        for folder in self._saved():
            if snapshot := _CHECKPOINTS.read(folder):
                arrays, notes = snapshot
                likes, structure = jax.tree.flatten((state, best))
                leaves = [to_device(arrays[str(i)], like) for i, like in enumerate(likes)]
                log.info("%s resumes after epoch %s.", self.name, folder.name)
                self.history = History(**notes)
                self.resumed = self.history.seconds, self.history.compile_seconds
                return _copy(jax.tree.unflatten(structure, leaves))
            discard(folder)
        return state, best

    def _saved(self) -> list[Path]:
        """Checkpoints, newest first."""
        folders = self.checkpoints.glob("[0-9]*") if self.checkpoints else ()
        return sorted(folders, key=lambda folder: -int(folder.name))


def _program(
    model: nnx.Module,
    rows: BatchLoader,
    optimizer: optax.GradientTransformation,
    schedule: Callable[[Array], Array] | None,
    key: Array,
) -> tuple[Program, Leaves]:
    """What to compile, and the state to start from. It leaves `model` in evaluation mode."""
    model.train()
    graph = graph_of(model)
    params, rest = nnx.state(model, nnx.Param), nnx.state(model, nnx.Not(nnx.Param))
    model.eval()
    arrays, indices = next(rows.epoch(np.random.default_rng(0), 0, 1))
    parts = batch_losses.eval_shape(
        graph, rows.format, (params, rest), arrays, indices.rows[0], key
    )
    updates = updates_of(model, tuple(parts), optimizer)
    state, structure = jax.tree.flatten(
        State(params, rest, _init(graph, optimizer, updates, params))
    )
    named = tuple(filter(None, parts))
    # The epoch overwrites its state's buffers, which other models may share until copied.
    return Program(graph, structure, rows.format, named, optimizer, updates, schedule), _copy(state)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _init(graph: Any, optimizer: Any, updates: tuple[Update, ...], params: Any) -> list[Any]:
    """Each optimiser's first state. The first two arguments decide which optimisers those are."""
    return [update.optimizer.init(update.split(params)[0]) for update in updates]


def _exhausted(history: History, patience: int | None) -> bool:
    losses = history.validation_loss
    return bool(patience and losses and len(losses) - 1 - np.argmin(losses) >= patience)


def _copy(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: to_device(to_host(leaf), leaf), tree)
