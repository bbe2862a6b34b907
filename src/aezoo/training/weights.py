"""A model's arrays by name: out of the model, back into one, and on disk."""

import errno
import json
import logging
import os
import re
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from aezoo.errors import AezooError
from aezoo.files import discard, folder_hashes, replacing
from aezoo.progress import log
from aezoo.training.devices import standard_settings
from aezoo.xla import refuse_if_forked

Weights = dict[str, np.ndarray]

_EMPTY, _COUNT = "__empty_", "__count"
_NOTES, _WEIGHTS = "notes.json", "weights"
_OVERHEAD = 2**17
"""The bytes that a checkpoint may take beside its arrays."""

# Orbax numbers its operations with one counter for the whole process.
_orbax = threading.Lock()


def to_host(array: Any) -> np.ndarray:
    return np.array(jax.random.key_data(array) if is_key(array) else array)


def _to_device(array: np.ndarray, like: Any) -> jax.Array:
    if is_key(like):
        return jax.random.wrap_key_data(jnp.asarray(array), impl=like.dtype._impl)
    return jax.device_put(array)


def is_key(array: Any) -> bool:
    return jax.dtypes.issubdtype(getattr(array, "dtype", np.float32), jax.dtypes.prng_key)


def _named_leaves(state: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(state)
    names = (jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in leaves)
    return {
        name.removesuffix(".value"): leaf for name, (_, leaf) in zip(names, leaves, strict=True)
    }


def weights_of(model: nnx.Module) -> Weights:
    """Copies of the model's arrays, named by their dotted paths. A random key becomes its data."""
    return {name: to_host(leaf) for name, leaf in _named_leaves(nnx.state(model)).items()}


@standard_settings()
def rebuilder(build: Callable[[], nnx.Module]) -> Callable[[Weights], Any]:
    """Makes the model that `build` describes from arrays, whose shapes may differ from its own."""
    abstract = nnx.eval_shape(build)
    abstract.eval()
    graph, state = nnx.split(abstract)
    slots, structure = _named_leaves(state), jax.tree.structure(state)

    @standard_settings()
    def rebuild(weights: Weights) -> Any:
        if different := sorted(slots.keys() ^ weights.keys()):
            raise AezooError(
                f"the fitted arrays do not match the model that `build` makes, at {different[0]}."
            )
        leaves = [_to_device(weights[name], like) for name, like in slots.items()]
        return nnx.merge(graph, jax.tree.unflatten(structure, leaves))

    return rebuild


def with_prefix(prefix: object, weights: Weights) -> Weights:
    return {f"{prefix}.{name}": array for name, array in weights.items()}


def under_prefix(prefix: object, weights: Weights) -> Weights:
    start = f"{prefix}."
    return {name[len(start) :]: array for name, array in weights.items() if name.startswith(start)}


def save_weights(folder: Path, weights: Weights) -> None:
    """Write a new Orbax checkpoint, which `folder` must not hold yet."""
    # Orbax refuses an array of size zero, so such an array is stored as its shape.
    tree = {_COUNT: np.array(len(weights))}
    for name, array in weights.items():
        if array.size:
            tree[name] = array
        else:
            tree[f"{name}{_EMPTY}{array.dtype.name}"] = np.array(array.shape)
    with _checkpointer() as checkpointer:
        # Orbax meets a full disk in background threads, which print pages of tracebacks.
        needed = sum(array.nbytes + _OVERHEAD // 16 for array in tree.values()) + _OVERHEAD
        if shutil.disk_usage(folder.parent).free < needed:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        try:
            checkpointer.save(folder.absolute(), tree)
        except ValueError as error:
            # TensorStore reports the system's refusals as text.
            if code := re.search(r"os_error_code='(\d+)'|OS error (\d+)", str(error)):
                number = int(code[1] or code[2])
                raise OSError(number, os.strerror(number)) from error
            raise
    # Orbax writes this machine's path there, which is nobody's business. Only the name counts.
    (folder / "commit_success.txt").write_bytes(b"")


def load_weights(folder: Path) -> Weights:
    with _checkpointer() as checkpointer:
        tree = checkpointer.restore(folder.absolute())
    weights = {}
    for stored, array in tree.items():
        name, empty, dtype = stored.partition(_EMPTY)
        if empty and array.all():
            raise ValueError(f"the checkpoint lacks the values of {name}")
        weights[name] = np.empty(tuple(array), dtype) if empty else np.asarray(array)
    if weights.pop(_COUNT) != len(weights):
        raise ValueError("the checkpoint lacks some of its arrays")
    return weights


@contextmanager
def _checkpointer() -> Iterator[Any]:
    refuse_if_forked()
    # Orbax logs through absl, which configures a root logger that has no handler. The host
    # program's own `logging.basicConfig` would then do nothing.
    placeholder = logging.NullHandler()
    with _orbax:
        logging.root.addHandler(placeholder)
        try:
            import orbax.checkpoint as ocp

            yield ocp.Checkpointer(ocp.PyTreeCheckpointHandler())
        finally:
            logging.root.removeHandler(placeholder)


@dataclass(frozen=True)
class Snapshots:
    """Folders of arrays with notes beside them, which are written whole and checked when read.

    `save` makes a new folder that holds the arrays, and `load` reads it.
    """

    save: Callable[[Path, Weights], None]
    load: Callable[[Path], Weights]

    def write(self, folder: Path, weights: Weights, notes: dict[str, Any]) -> None:
        with replacing(folder) as scratch:
            scratch.mkdir()
            self.save(scratch / _WEIGHTS, weights)
            # A flipped byte would otherwise be restored without complaint.
            written = {"notes": notes, "files": folder_hashes(scratch / _WEIGHTS)}
            (scratch / _NOTES).write_bytes(json.dumps(written).encode())
            discard(folder)

    def read(self, folder: Path) -> tuple[Weights, dict[str, Any]] | None:
        """The snapshot in `folder`; or None if there is none, or it is damaged, which is logged."""
        if not folder.exists():
            return None
        try:
            written = json.loads((folder / _NOTES).read_bytes())
            if written["files"] != folder_hashes(folder / _WEIGHTS):
                raise ValueError("a checksum has changed")
            return self.load(folder / _WEIGHTS), written["notes"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            log.warning("%s is damaged (%s), and will be fitted again.", folder, error)
            return None
