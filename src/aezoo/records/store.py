"""The folder that holds runs, fitted stages and checkpoints.

    runs/ID/         record.json, samples.npz and model.aezoo
    stages/KEY/      a fitted stage, and checkpoints/KEY/ one that is still being fitted
    pretrained/      large arrays that many runs share, and codes/ what their encoders gave
    locks/           so that several processes can use one store

A run of format 1 is brought up to date as it is read.
"""

import json
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from aezoo.errors import AezooError
from aezoo.files import PARTIAL, discard, folder_hashes, replacing, sha256, writing
from aezoo.metrics import NON_NEGATIVE, RATE, Score, classification, embedding, reconstruction
from aezoo.progress import log
from aezoo.records.pretrained import CodeFiles, SharedArrays, needed_by
from aezoo.records.record import FORMAT, Record

if TYPE_CHECKING:
    from filelock import BaseFileLock

DEFAULT_STORE = Path("aezoo-runs")
GATE, IN_USE = "gate", "in-use-"
"""Each process at work holds an `IN_USE` lock. `clean` holds `GATE` to keep new ones out."""

_RECORD, _SAMPLES, _MODEL = "record.json", "samples.npz", "model.aezoo"

# What format 1 left unsaid.
_RANKED_BY = {
    "classify": ["accuracy"],
    "reconstruct": ["reconstruction_mse"],
    "embed": ["knn_accuracy", "trustworthiness"],
}
_LIMITS = {
    "reconstruction_mse": NON_NEGATIVE,
    "reconstruction_bce": NON_NEGATIVE,
    "trustworthiness": RATE,
}
_DERIVED: dict[str, tuple[Callable[..., Score | None], list[str]]] = {
    "balanced_accuracy": (classification.balanced_accuracy, ["labels", "predictions"]),
    "macro_f1": (classification.macro_f1, ["labels", "predictions"]),
    "binary_accuracy": (classification.binary_accuracy, ["labels", "row:binary_accuracy"]),
    "one_class_auroc": (classification.macro_auroc, ["labels", "class_scores"]),
    "open_set_auroc": (classification.auroc, ["novel", "novelty"]),
    "psnr": (reconstruction.psnr, ["row:reconstruction_mse"]),
    "uniformity": (embedding.uniformity, ["cells"]),
    "cluster_ari": (embedding.adjusted_rand_index, ["labels", "clusters"]),
}


class DamagedRun(AezooError):
    """A stored run cannot be read. It costs nothing else: the next `run` redoes it."""


@dataclass(frozen=True)
class Store:
    root: Path

    def folder(self, run_id: str) -> Path:
        return self.root / "runs" / run_id

    def stage(self, key: str) -> Path:
        return self.root / "stages" / key

    def checkpoints(self, key: str) -> Path:
        """Where a stage that is still being fitted keeps its progress."""
        return self.root / "checkpoints" / key

    @property
    def shared(self) -> SharedArrays:
        """The large arrays of pretrained stages, which runs and stages do not hold themselves."""
        return SharedArrays(self.root / "pretrained")

    @property
    def codes(self) -> CodeFiles:
        return CodeFiles(self.root / "codes")

    @classmethod
    def of_model_file(cls, path: Path) -> "Store":
        """The store in which `path` would be a run's model."""
        return cls(path.resolve().parent.parent.parent)

    def lock(self, name: str) -> "BaseFileLock":
        """A lock that the system releases when its holder dies."""
        from filelock import FileLock

        with writing(self.root):
            (self.root / "locks").mkdir(parents=True, exist_ok=True)
        return FileLock(self.root / "locks" / name)

    @contextmanager
    def locked(self, name: str, waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Hold a lock, waiting for any other process that is at the same work."""
        lock = self.lock(name)
        while True:
            with writing(self.root), suppress(TimeoutError):
                lock.acquire(timeout=0.5)
                break
            waiting()
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep `clean` away for the length of the block. Any number of processes may do so."""
        mark = self.lock(f"{IN_USE}{uuid.uuid4().hex}")
        with self.locked(GATE), writing(self.root):
            mark.acquire()
        try:
            yield
        finally:
            mark.release()

    def model_file(self, record: Record) -> Path:
        return self.folder(record.id) / _MODEL

    def run_ids(self) -> list[str]:
        folders = (self.root / "runs").glob("*/")
        return sorted(folder.name for folder in folders if not folder.name.startswith(PARTIAL))

    def record(self, run_id: str) -> Record:
        path = self.folder(run_id) / _RECORD
        with _reading(path):
            fields = json.loads(path.read_bytes())
            if fields["format"] > FORMAT:
                raise DamagedRun(f"{path} has format {fields['format']}; upgrade aezoo to read it.")
            if fields["format"] == 1:
                fields = _fields_from_format_1(fields)
            record = Record.model_validate(fields)
            if record.id != run_id:
                raise ValueError("it belongs to another run")
        return record

    def records(self) -> list[Record]:
        """Every readable record. Each of the others is named in a warning."""
        found = []
        for run_id in self.run_ids():
            try:
                found.append(self.record(run_id))
            except DamagedRun as error:
                if self.folder(run_id).exists():  # or else another process has just removed it
                    log.warning("%s", error)
        return found

    def samples(
        self, record: Record, wanted: Callable[[str], bool] = lambda name: True
    ) -> dict[str, np.ndarray]:
        """The run's per-sample arrays whose names are `wanted`. See `aezoo.records.record`."""
        path = self.folder(record.id) / _SAMPLES
        with _reading(path), path.open("rb") as handle, np.load(handle) as arrays:
            found = {name: arrays[name] for name in arrays.files if wanted(name)}
            if record.format == 1 and any(name.startswith("row:") for name in found):
                found |= _scores_from_format_1(arrays)
            return found

    def intact(self, run_id: str) -> Record | None:
        """The run's record, if the run is there with every file as it was written."""
        if not self.folder(run_id).exists():
            return None
        try:
            record = self.record(run_id)
            for name, expected in record.files.items():
                with _reading(path := self.folder(run_id) / name):
                    if sha256(path) != expected:
                        raise ValueError("its checksum has changed")
            with _reading(self.model_file(record)):
                self.shared.check(needed_by(self.folder(run_id)))
        except DamagedRun as error:
            log.warning("%s", error)
            return None
        return record

    def add(
        self,
        record: Record,
        samples: Mapping[str, np.ndarray] | None = None,
        save_model: Callable[..., None] | None = None,
    ) -> Record:
        """Store a run, whole or not at all. The caller holds the run's lock.

        `save_model` is given the model file's path, and the store's `shared` arrays.
        """
        with replacing(self.folder(record.id)) as folder:
            folder.mkdir()
            if samples:
                np.savez_compressed(folder / _SAMPLES, allow_pickle=False, **samples)
            if save_model:
                save_model(folder / _MODEL, shared=self.shared)
            record = record.model_copy(update={"files": folder_hashes(folder)})
            (folder / _RECORD).write_bytes(record.model_dump_json(indent=1).encode())
            discard(self.folder(record.id))
        return record

    def update(self, record: Record) -> None:
        with replacing(self.folder(record.id) / _RECORD) as path:
            path.write_bytes(record.model_dump_json(indent=1).encode())


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except DamagedRun:
        raise
    except (
        OSError,
        ValueError,
        KeyError,
        TypeError,
        EOFError,
        NotImplementedError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        cause = str(getattr(error, "strerror", None) or error).splitlines()[0]
        raise DamagedRun(f"{path} is damaged ({cause}). `aezoo run` will redo it.") from error


def _fields_from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    # Only a code two wide had a uniformity. No other width was recorded.
    width = 2 if "uniformity" in fields.get("metrics", ()) else None
    return fields | {"ranked_by": _RANKED_BY, "code_width": width}


def _scores_from_format_1(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays that `Score.stored` reads. Format 1 kept each metric's inputs, not influences."""
    means = [name.removeprefix("row:") for name in arrays if name.startswith("row:")]
    scores = {name: Score.mean(arrays[f"row:{name}"], limits=_LIMITS.get(name)) for name in means}
    for name, (derive, needs) in _DERIVED.items():
        if set(needs) <= set(arrays) and (score := derive(*(arrays[each] for each in needs))):
            scores[name] = score
    return {k: v for name, score in scores.items() for k, v in score.arrays(name).items()}
