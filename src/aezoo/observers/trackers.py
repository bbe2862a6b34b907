"""The observers that write runs to TensorBoard and MLflow. Each library is an extra."""

import os
import re
import time
from pathlib import Path
from typing import Any

from aezoo.errors import AezooError, require_extra
from aezoo.observers.events import Event

_BATCH_SECONDS = 2


class TensorBoard:
    """Writes each run's curves, settings and metrics to a folder of its own within `place`."""

    def __init__(self, place: str) -> None:
        require_extra("tensorboard", "tensorboard")
        if "://" in place:
            raise AezooError(f"it writes to a local folder, and {place} is an address.")
        self._root = Path(place).expanduser()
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

        artifacts = None
        if "://" not in place:
            folder = Path(place).expanduser().absolute()
            folder.mkdir(parents=True, exist_ok=True)
            place, artifacts = f"sqlite:///{folder / 'mlflow.db'}", (folder / "artifacts").as_uri()
        client = self._client = MlflowClient(place)
        known = client.get_experiment_by_name("aezoo")
        self._experiment = (
            known.experiment_id if known else client.create_experiment("aezoo", artifacts)
        )
        self._runs: dict[str, tuple[str, list[Any]]] = {}
        """MLflow's id for each open run, and its metrics that are still to be sent."""

    def __call__(self, event: Event) -> None:
        from mlflow.entities import Metric

        if event.kind == "start":
            self._start(event)
        if event.id not in self._runs:
            return
        (run, unsent), now = self._runs[event.id], round(time.time() * 1000)
        for name, value in _named_values(event).items():
            unsent.append(Metric(_mlflow_key(name), value, now, event.epoch))
        ended = event.kind not in ("start", "epoch")
        # In batches, since a request takes longer than a small model's epoch.
        if unsent and (ended or now - unsent[0].timestamp > _BATCH_SECONDS * 1000):
            self._client.log_batch(run, unsent)
            unsent.clear()
        if event.reason:
            self._client.set_tag(run, "aezoo.reason", event.reason[:5000])
        if ended:
            del self._runs[event.id]
            self._client.set_terminated(run, event.kind.replace("skipped", "killed").upper())

    def _start(self, event: Event) -> None:
        from mlflow.entities import Param

        logged = f"tags.`aezoo.id` = '{event.id}' and status = 'FINISHED'"
        if event.stored and self._client.search_runs([self._experiment], logged):
            return
        tags = {"aezoo.id": event.id}
        made = self._client.create_run(self._experiment, tags=tags, run_name=_title(event)[:250])
        self._runs[event.id] = made.info.run_id, []
        settings = [Param(_mlflow_key(k), str(v)) for k, v in event.settings.items()]
        self._client.log_batch(made.info.run_id, params=settings)


def _title(event: Event) -> str:
    return f"{event.name} on {event.dataset}, seed {event.settings['seed']}"


def _named_values(event: Event) -> dict[str, float]:
    prefix = f"{event.stage}/" if event.stage else ""
    return {prefix + name: value for name, value in event.values.items()}


def _mlflow_key(name: str) -> str:
    """`name` with a code for each character that MLflow refuses, as in a class called "C++"."""
    refused = r"[^\w ./-]|(?<![^./])[./]|[./]$"
    return re.sub(refused, lambda match: f"_{ord(match[0]):x}", name)
