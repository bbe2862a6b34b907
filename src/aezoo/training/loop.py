"""The one training loop: epochs, curves, divergence, early stopping and resuming."""

import math
import threading
import time
from collections.abc import Callable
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
from aezoo.training.devices import Execution, replicated
from aezoo.training.loader import BatchLoader
from aezoo.training.steps import Leaves, Program, Rated, program_of, update_model, validation_losses
from aezoo.training.together import Call, Trainer
from aezoo.training.weights import Snapshots, load_weights, save_weights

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

    def trainer(
        self,
        model: nnx.Module,
        data: Batch,
        optimizer: optax.GradientTransformation | Rated,
        *,
        epochs: int,
        batch_size: int,
        schedule: Callable[[Array], Array] | None = None,
        patience: int | None = None,
    ) -> Trainer:
        """Train `model` in place, as `aezoo.Context.train` describes.

        It yields each call of the compiled steps and is sent the result, so that several trainings'
        calls can be computed as one. See `aezoo.training.together`.
        """
        if not isinstance(model, Trainable):
            raise AezooError(f"{type(model).__name__} needs a `loss(batch, rngs)` to be trained.")
        if patience is not None and self.validation is None:
            raise AezooError("patience needs validation rows: set the combination's `validation`.")
        started = saved = time.perf_counter()
        load = partial(BatchLoader, size=batch_size, execution=self.execution, uniform=self.uniform)
        rows, held_out = load(data), self.validation and load(self.validation)
        sharding = replicated(self.execution.devices)
        program, state = program_of(model, rows, optimizer, schedule, sharding)
        # `program_of` has left the model in evaluation mode, which is another structure.
        judging = program._replace(graph=nnx.graphdef(model)) if held_out else program
        rates = optimizer.rates if isinstance(optimizer, Rated) else ()
        seed = np.random.SeedSequence(self.seed).generate_state(1)[0]
        state, best = self._resume(state, state if patience else None)
        history = self.history
        while (first := len(history.loss)) < epochs and not _exhausted(history, patience):
            if self.stop.is_set():
                raise KeyboardInterrupt
            # Validation needs the state after each epoch, so then a call takes only one.
            span = range(first, min(first + (1 if held_out else rows.epochs_a_call), epochs))
            shufflers = [np.random.default_rng((*self.seed, epoch)) for epoch in span]
            found = []
            for table, steps in rows.calls(shufflers, first, epochs):
                steps = steps._replace(seed=seed, rates=rates)
                state, losses = yield Call(program, state, table, steps)
                found.append(losses[: steps.count])
                if not np.isfinite(found[-1]).all():
                    break
            if first == 0:
                history.first_loss = float(found[0][0, 0]) / min(rows.size, rows.count)
            for epoch, own in zip(span, np.split(np.concatenate(found), len(span)), strict=True):
                loss, parts = self._record(epoch, program, own, rows.count)
                watched = None
                if held_out:
                    watched = self._validate(epoch, judging, state, held_out, seed)
                    if patience and np.argmin(history.validation_loss) == epoch:
                        best = _copy(state)
                if self.on_epoch:
                    self.on_epoch(EpochReport(self.name, epoch + 1, epochs, loss, parts, watched))
            history.seconds = self.resumed[0] + time.perf_counter() - started
            history.compile_seconds = self.resumed[1] + self.compile_clock()
            if time.perf_counter() - saved >= self.execution.checkpoint_seconds:
                self._checkpoint(state, best)
                saved = time.perf_counter()
        update_model(model, program, state if best is None else best)

    def _record(
        self, epoch: int, program: Program, losses: np.ndarray, rows: int
    ) -> tuple[float, dict[str, float]]:
        """An epoch's mean loss and its parts, from (steps, 1 + parts) each batch's sums."""
        finite, history = np.isfinite(losses).all(axis=1), self.history
        # A loss that is not finite soon spreads, and later batches would hide the part it began in.
        counted = losses if finite.all() else losses[: finite.argmin() + 1]
        loss, *means = (counted.sum(axis=0, dtype=float) / rows).tolist()
        parts = dict(zip(program.parts, means, strict=True))
        if finite.all():
            history.loss.append(loss)
            for name, mean in parts.items():
                history.parts.setdefault(name, []).append(mean)
        self._check(epoch, "loss", loss, parts, _BLOW_UP * max(abs(history.first_loss), 1))
        return loss, parts

    def _validate(
        self, epoch: int, program: Program, state: Leaves, rows: BatchLoader, seed: int
    ) -> float:
        """The mean loss on the validation rows, in the same order and noise at every epoch."""
        program, sharding = program._replace(format=rows.format), program.sharding
        state = jax.device_put(state, sharding)
        sums = [
            validation_losses(program, state, table.on(sharding), steps._replace(seed=seed))
            for table, steps in rows.calls([np.random.default_rng(0)], 0, 1)
        ]
        loss, *means = (np.sum(sums, axis=0, dtype=float) / rows.count).tolist()
        self._check(epoch, "validation loss", loss, dict(zip(program.parts, means, strict=True)))
        self.history.validation_loss.append(loss)
        return loss

    def _check(
        self, epoch: int, what: str, loss: float, parts: dict[str, float], ceiling: float = math.inf
    ) -> None:
        """Raise `Diverged` unless all is finite and the loss is within `ceiling`."""
        if np.isfinite([loss, *parts.values()]).all() and loss <= ceiling:
            return
        if parts:
            worst = list(parts)[np.argmax(np.abs(list(parts.values())))]  # NaN counts as largest
            what, loss = f'{what}\'s part "{worst}"', parts[worst]
        raise Diverged(
            f"{self.name} diverged in epoch {epoch + 1}: its {what} reached {loss:.3g}. "
            "Try a lower learning_rate."
        )

    def _checkpoint(self, state: Leaves, best: Leaves | None) -> None:
        if self.checkpoints is None:
            return
        leaves = {str(i): leaf for i, leaf in enumerate(_copy(state + (best or [])))}
        # The older checkpoint goes only once the newer is whole.
        older, history = self._saved(), self.history
        _CHECKPOINTS.write(self.checkpoints / str(len(history.loss)), leaves, asdict(history))
        for folder in older:
            discard(folder)

    def _resume(self, state: Leaves, best: Leaves | None) -> tuple[Leaves, Leaves | None]:
        for folder in self._saved():
            if snapshot := _CHECKPOINTS.read(folder):
                arrays, notes = snapshot
                leaves = [arrays[str(i)] for i in range(len(arrays))]
                log.info("%s resumes after epoch %s.", self.name, folder.name)
                self.history = History(**notes)
                self.resumed = self.history.seconds, self.history.compile_seconds
                return leaves[: len(state)], leaves[len(state) :] or None
            discard(folder)
        return state, best

    def _saved(self) -> list[Path]:
        """Checkpoints, newest first."""
        folders = self.checkpoints.glob("[0-9]*") if self.checkpoints else ()
        return sorted(folders, key=lambda folder: -int(folder.name))


def _exhausted(history: History, patience: int | None) -> bool:
    losses = history.validation_loss
    return bool(patience and losses and len(losses) - 1 - np.argmin(losses) >= patience)


def _copy(state: Leaves) -> Leaves:
    """On the host, since the next call overwrites the device's."""
    return [np.array(leaf) for leaf in state]
