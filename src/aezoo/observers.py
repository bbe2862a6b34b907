"""Watching runs: the events that an observer hears, and the two built-in observers.

An observer hears of a run's start, of each epoch once and in order, and of its end, whether the run
was fitted here, on another machine or earlier. TensorBoard and MLflow are each an extra. The
registry loads this module as it does any plugin.
"""

import os
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit
from urllib.request import url2pathname

from aezoo.errors import AezooError, explain, require_extra
from aezoo.progress import EpochReport, log
from aezoo.records import Curve
from aezoo.registry import Combination, Registry, hookimpl
from aezoo.registry.sources import digest
from aezoo.settings import is_recipe, settings_of

Ending = Literal["finished", "failed", "skipped"]

_BATCH_SECONDS = 2
"""How long either observer gathers values before it writes them."""
_EXPERIMENT = "aezoo"
_MOST_KEY_BYTES, _MOST_VALUE_CHARACTERS = 250, 5000
_MLFLOW_DEFAULTS = {
    # Left to itself, the client waits for a failing server for four minutes or more a request.
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "7",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_RESPECT_RETRY_AFTER_HEADER": "false",
    "MLFLOW_ALLOW_FILE_STORE": "true",  # which only a "file:" address asks for
}
_PAUSE, _BRIEF_SECONDS = 10, 1
"""After a failure that was not brief, a server is left alone for ten times as long as that took."""
_SEND_LATER = "The same command will send the stored run later, without fitting it again."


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
        """By stage, the last epoch that the observers have heard of."""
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


class TensorBoard:
    """Writes each run's curves, settings and metrics to a folder of its own within `place`."""

    def __init__(self, place: str) -> None:
        require_extra("tensorboard", "tensorboard")
        if not (folder := _folder(place)):
            raise AezooError(f"it writes to a local folder, and {place} is an address.")
        self._root = folder
        self._root.mkdir(parents=True, exist_ok=True)
        self._writers: dict[str, Any] = {}

    def __call__(self, event: Event) -> None:
        from tensorboard.compat.proto import event_pb2, summary_pb2
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        summary = summary_pb2.Summary()
        for name, value in _named_values(event).items():
            summary.value.add(tag=name, simple_value=value)
        if event.kind == "start":
            title = re.sub(r"[^\w=.,-]+", "_", _title(event))[:60]
            folder = self._root / f"{title}-{event.id}"
            for earlier in folder.glob("events.out.tfevents.*"):  # of this very run
                earlier.unlink()
            self._writers[event.id] = EventFileWriter(str(folder), flush_secs=_BATCH_SECONDS)
            settings = event.settings.items()
            summary = hparams_pb({k: v if type(v) in (int, float) else str(v) for k, v in settings})
        if event.reason:
            text = summary.value.add(tag=event.kind)
            text.metadata.plugin_data.plugin_name = "text"
            # Indented, so that TensorBoard does not read it as Markdown.
            text.tensor.string_val.append(f"    {' '.join(event.reason.split())}".encode())
            text.tensor.dtype = "DT_STRING"
        entry = event_pb2.Event(wall_time=time.time(), step=event.epoch, summary=summary)
        self._writers[event.id].add_event(entry)
        if event.kind not in ("start", "epoch"):
            self._writers.pop(event.id).close()


class MLflow:
    """Logs runs in the experiment "aezoo", at a tracking address or in `place`/mlflow.db."""

    def __init__(self, place: str) -> None:
        require_extra("mlflow", "mlflow", "alembic")
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        from mlflow import MlflowClient

        folder, self._artifacts = _folder(place), None
        self._in_files = place.startswith("file:")
        if folder and self._in_files:
            place = folder.as_uri()
        elif folder:
            folder.mkdir(parents=True, exist_ok=True)
            place = f"sqlite:///{folder / 'mlflow.db'}"
            self._artifacts = (folder / "artifacts").as_uri()
        with _mlflow_defaults():
            self._client = MlflowClient(place)
            self._experiment()  # so that a wrong address stops the command before any training
        self._paused_until = 0.0
        self._runs: dict[str, tuple[str, list[Any]]] = {}
        """MLflow's id for each open run, and its metrics that are still to be sent."""

    def __call__(self, event: Event) -> None:
        if (began := time.monotonic()) < self._paused_until:
            raise AezooError(f"its server failed a moment ago. {_SEND_LATER}")
        try:
            with _mlflow_defaults():
                self._log(event)
        except Exception as error:
            if (waited := time.monotonic() - began) > _BRIEF_SECONDS:
                self._paused_until = time.monotonic() + _PAUSE * waited
            raise AezooError(f"{explain(error)}. {_SEND_LATER}") from error

    def _log(self, event: Event) -> None:
        from mlflow.entities import Metric

        if event.kind == "start":
            self._start(event)
        if event.id not in self._runs:
            return
        (run, unsent), now = self._runs[event.id], round(time.time() * 1000)
        for name, value in _named_values(event).items():
            # In files, "vae/loss" is one, so it cannot also be the folder of "vae/loss/kl".
            name = name.replace("/loss/", "/loss.") if self._in_files else name
            unsent.append(Metric(_mlflow_key(name), value, now, event.epoch))
        ended = event.kind not in ("start", "epoch")
        # In batches, since a request takes longer than a small model's epoch.
        if unsent and (ended or now - unsent[0].timestamp > _BATCH_SECONDS * 1000):
            self._client.log_batch(run, unsent)
            unsent.clear()
        if event.reason:
            self._client.set_tag(run, "aezoo.reason", event.reason[:_MOST_VALUE_CHARACTERS])
        if ended:
            del self._runs[event.id]
            self._client.set_terminated(run, event.kind.replace("skipped", "killed").upper())

    def _start(self, event: Event) -> None:
        from mlflow.entities import Param

        experiment = self._experiment()
        logged = f"tags.`aezoo.id` = '{event.id}' and status = 'FINISHED'"
        if event.stored and self._client.search_runs([experiment], logged):
            return
        tags = {"aezoo.id": event.id}
        made = self._client.create_run(experiment, tags=tags, run_name=_title(event)[:250])
        self._runs[event.id] = made.info.run_id, []
        settings = [
            Param(_mlflow_key(key), str(value)[:_MOST_VALUE_CHARACTERS])
            for key, value in event.settings.items()
        ]
        self._client.log_batch(made.info.run_id, params=settings)

    def _experiment(self) -> Any:
        """The id of our experiment, which is made if it is missing or was deleted."""
        client = self._client
        known = client.get_experiment_by_name(_EXPERIMENT)
        if known and known.lifecycle_stage == "active":
            return known.experiment_id
        if known:
            # A deleted experiment refuses runs but keeps its name, and cannot be renamed as it is.
            client.restore_experiment(old := known.experiment_id)
            client.rename_experiment(old, f"{_EXPERIMENT} (deleted, {old})")
            client.delete_experiment(old)
        return client.create_experiment(_EXPERIMENT, self._artifacts)


@contextmanager
def _mlflow_defaults() -> Iterator[None]:
    """The client reads these only from the environment. The user's own values stand."""
    unset = {name: value for name, value in _MLFLOW_DEFAULTS.items() if name not in os.environ}
    os.environ.update(unset)
    try:
        yield
    finally:  # the program around us may have a client of its own
        for name in unset:
            os.environ.pop(name, None)


def _folder(place: str) -> Path | None:
    """The folder that a path or a "file:" address names. None for any other address."""
    if place.startswith("file:"):
        address = urlsplit(place, allow_fragments=False)
        if address.netloc not in ("", "localhost"):
            raise AezooError(
                f'{place} names the host "{address.netloc}". Write a folder as file:RELATIVE/PATH '
                "or file:///ABSOLUTE/PATH."
            )
        place = url2pathname(address.path)
    return None if "://" in place else Path(place).expanduser().absolute()


def _title(event: Event) -> str:
    return f"{event.name} on {event.dataset}, seed {event.settings['seed']}"


def _named_values(event: Event) -> dict[str, float]:
    prefix = f"{event.stage}/" if event.stage else ""
    return {prefix + name: value for name, value in event.values.items()}


def _mlflow_key(name: str) -> str:
    """`name` with a code for each character that MLflow refuses, as in a class called "C++".

    A name that is too long has a digest in place of its middle.
    """
    refused = r"[^\w ./-]|(?<![^./])[./]|[./]$"
    key = re.sub(refused, lambda match: f"_{ord(match[0]):x}", name).encode()
    if len(key) > _MOST_KEY_BYTES:
        key = key[:110] + f"_{digest(name)}_".encode() + key[-110:]
    return key.decode(errors="ignore")  # a cut may fall within a character


@hookimpl
def aezoo_observers() -> dict[str, Callable[[str], Observer]]:
    return {"tensorboard": TensorBoard, "mlflow": MLflow}
