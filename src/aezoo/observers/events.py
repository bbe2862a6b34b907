"""What an observer hears of a run: its start, each epoch once and in order, and its end."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from aezoo.errors import AezooError, explain
from aezoo.progress import EpochReport, log
from aezoo.records import Curve
from aezoo.registry import Combination, Registry
from aezoo.settings import is_recipe, settings_of

Ending = Literal["finished", "failed", "skipped"]


@dataclass(frozen=True)
class Event:
    """A moment of one run, as an observer or a `callback` hears of it.

    Attributes:
        kind: "start", then "epoch" for each epoch, then "finished", "failed" or "skipped".
        id: The run's id in the store. It is empty for `aezoo.fit`.
        name: The combination, with any changed settings.
        dataset: The data's name.
        settings: The seed, the test's conditions, and each model's settings as "MODEL.KEY".
        stored: Whether the run was in the store already, and is only being replayed.
        stage: For an epoch, the model that was trained. A bank's members are "BANK/CLASS".
        epoch: For an epoch, its number from 1.
        values: An epoch's "loss", with any "validation_loss" and "loss/PART". Or a finished run's
            metrics.
        reason: Why the run failed or was skipped.
    """

    kind: Literal["start", "epoch"] | Ending
    id: str
    name: str
    dataset: str
    settings: Mapping[str, Any]
    stored: bool = False
    stage: str = ""
    epoch: int = 0
    values: Mapping[str, float] = field(default_factory=dict)
    reason: str = ""


Observer = Callable[[Event], object]


class Watch:
    """Tells the observers of one run. One that raises hears no more of this run."""

    def __init__(self, observers: Mapping[str, Observer], start: Event) -> None:
        self._observers, self._start = dict(observers), start
        self._told: Counter[str] = Counter()
        self._turn = threading.Lock()  # a bank's members train in threads
        self._tell()

    def epoch(self, report: EpochReport) -> None:
        values = {"loss": report.loss} | {f"loss/{k}": v for k, v in report.parts.items()}
        if report.validation_loss is not None:
            values["validation_loss"] = report.validation_loss
        with self._turn:
            # A resumed training starts in the middle. Its curve is told whole, by `end`.
            if report.epoch == self._told[report.stage] + 1:
                self._told[report.stage] += 1
                self._tell(kind="epoch", stage=report.stage, epoch=report.epoch, values=values)

    def end(self, kind: Ending, curves: Iterable[Curve] = (), **details: Any) -> None:
        """Tell of the epochs that were cached or trained elsewhere, and then of the result."""
        for curve in curves if self._observers else ():
            for i, loss in enumerate(curve.loss):
                parts = {name: each[i] for name, each in curve.parts.items() if i < len(each)}
                watched = curve.validation_loss[i] if i < len(curve.validation_loss) else None
                self.epoch(EpochReport(curve.name, i + 1, len(curve.loss), loss, parts, watched))
        self._tell(kind=kind, **details)

    def _tell(self, **details: Any) -> None:
        for name, observer in list(self._observers.items()):
            try:
                observer(replace(self._start, **details))
            except Exception as error:
                del self._observers[name]
                subject = self._start.name
                log.warning('observer "%s" stops watching %s: %s', name, subject, explain(error))


def open_observers(
    registry: Registry, callback: Observer | None, asked: Sequence[str] = (), folder: Path = Path()
) -> dict[str, Observer]:
    """The callback, and each observer that is asked for as NAME or NAME=PLACE."""
    if callback is not None and not callable(callback):
        raise AezooError(f"callback must be a function of one event, not {callback!r:.60}.")
    observers = {} if callback is None else {"callback": callback}
    offered = registry.plugins.offered("observers")
    for text in dict.fromkeys(map(str, asked)):
        name, _, place = text.partition("=")
        if name not in offered:
            raise AezooError(registry.plugins.unknown("observer", name, offered))
        try:
            observers[text] = offered[name](place or str(folder / name))
        except Exception as error:
            raise AezooError(f'observer "{name}" cannot start: {explain(error)}') from error
    return observers


def flat_settings(combination: Combination) -> dict[str, Any]:
    """A combination's settings, keyed as `--set` would name them."""

    def flattened(prefix: str, settings: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        for key, value in settings.items():
            if is_recipe(value):
                yield from flattened(f"{prefix}{key}.", settings_of(value))
            else:
                yield prefix + key, value

    tuning = asdict(combination.fine_tune) if combination.fine_tune else {}
    return {
        "combination": combination.name,
        **dict(flattened("", combination.recipes)),
        **dict(flattened("fine_tune.", tuning)),
    }
