"""Where the pretrained weights come from: the Hugging Face Hub, or a folder in the same layout."""

import hashlib
import json
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError, safe_open

import aezoo
from aezoo_plugins.dinov2.transformer import Architecture

_WEIGHTS, _CONFIG = "model.safetensors", "config.json"
_PATIENCE_SECONDS = 5


@dataclass(frozen=True)
class Release:
    """One network on the Hub. Without a pinned revision, that of its main branch is taken."""

    repository: str
    architecture: Architecture
    megabytes: int
    revision: str | None = None
    sha256: str | None = None

    def available_revision(self, revision: str | None) -> str:
        """The commit whose weights are in the Hub's cache, or can be downloaded. This does not."""
        revision = revision or self.revision or self._newest_cached() or "main"
        if cached := self._cached(revision):
            return cached.parent.name
        with self._as_unavailable():
            return _within(_PATIENCE_SECONDS, lambda: self._reached(revision))

    def file(self, revision: str | None) -> Path:
        """The weights, downloaded unless they are in the cache."""
        from huggingface_hub import hf_hub_download

        revision = self.available_revision(revision)
        if not (path := self._cached(revision)):
            aezoo.log.info(
                "Downloading the pretrained encoder %s (%s MB) from Hugging Face, just once.",
                *(self.repository, f"{self.megabytes:,}"),
            )
            with self._as_unavailable():
                path = Path(hf_hub_download(self.repository, _WEIGHTS, revision=revision))
        if revision == self.revision:
            with path.open("rb") as handle:
                if hashlib.file_digest(handle, "sha256").hexdigest() != self.sha256:
                    raise aezoo.Unavailable(
                        f"{path.resolve()} does not have the SHA-256 of the weights of "
                        f"{self.repository}. Delete it, and they will be downloaded again."
                    )
        return path

    def _cached(self, revision: str) -> Path | None:
        from huggingface_hub import try_to_load_from_cache

        found = try_to_load_from_cache(self.repository, _WEIGHTS, revision=revision)
        return Path(found) if isinstance(found, str) else None

    def _newest_cached(self) -> str | None:
        """The cache knows a file by the branch only if it was not asked for by its commit."""
        from huggingface_hub import constants

        folder = Path(constants.HF_HUB_CACHE, f"models--{self.repository.replace('/', '--')}")
        files = sorted(folder.glob(f"snapshots/*/{_WEIGHTS}"), key=lambda f: f.lstat().st_mtime)
        return files[-1].parent.name if files else None

    def _reached(self, revision: str) -> str:
        """A firewall may pass the Hub and stop the server of its files, so both are tried."""
        from huggingface_hub import get_hf_file_metadata, hf_hub_url
        from huggingface_hub.utils import get_session

        url = hf_hub_url(self.repository, _WEIGHTS, revision=revision)
        found = get_hf_file_metadata(url, timeout=_PATIENCE_SECONDS)
        first_byte = {"Range": "bytes=0-0"}
        answer = get_session().get(found.location, headers=first_byte, timeout=_PATIENCE_SECONDS)
        answer.raise_for_status()
        return found.commit_hash or revision

    @contextmanager
    def _as_unavailable(self) -> Iterator[None]:
        try:
            yield
        # The Hub's client raises its HTTP library's errors, and has changed library before.
        except Exception as error:
            cause = str(error).strip().partition("\n")[0].split(". ")[0][:200].rstrip(".")
            if type(error).__name__ == "OfflineModeIsEnabled":
                cause = "HF_HUB_OFFLINE is set"
            raise aezoo.Unavailable(
                f"the weights of {self.repository} ({self.megabytes:,} MB) cannot be downloaded: "
                f"{cause or type(error).__name__}. Connect once, or copy {_CONFIG} and {_WEIGHTS} "
                f"from https://huggingface.co/{self.repository} to a folder, and name it in the "
                "encoder's setting `weights`: --set dinov2.weights=FOLDER, or for defects, "
                "--set dinov2-patches.weights=FOLDER."
            ) from error


def _within(seconds: float, call: Callable[[], str]) -> str:
    """A client's timeouts bound each read, and neither name lookup nor a trickle of bytes."""
    answer: Future[str] = Future()

    def work() -> None:
        try:
            answer.set_result(call())
        except Exception as error:
            answer.set_exception(error)

    # A pool's thread would be waited for when Python exits.
    threading.Thread(target=work, daemon=True).start()
    try:
        return answer.result(seconds)
    except TimeoutError:
        raise TimeoutError(f"there was no answer within {seconds} seconds") from None


RELEASES = {
    "small": Release(
        "facebook/dinov2-small",
        Architecture(),
        megabytes=88,
        revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
        sha256="ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    ),
    "base": Release(
        "facebook/dinov2-base",
        Architecture(768, 12, 12, 3072),
        megabytes=346,
        revision="f9e44c814b77203eaa57a6bdbbd535f21ede1415",
        sha256="d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841",
    ),
    "large": Release("facebook/dinov2-large", Architecture(1024, 16, 24, 4096), 1217),
    "giant": Release("facebook/dinov2-giant", Architecture(1536, 24, 40, 4096, gated=True), 4546),
}


def folder_weights(folder: Path) -> Path:
    for name in (_CONFIG, _WEIGHTS):
        if not (folder / name).is_file():
            raise aezoo.AezooError(
                f"there is no {folder / name}. Set `weights` to a folder that holds {_CONFIG} and "
                f"{_WEIGHTS}, as transformers saves a Dinov2Model."
            )
    return folder / _WEIGHTS


def folder_architecture(folder: Path) -> Architecture:
    path = folder_weights(folder).with_name(_CONFIG)
    try:
        return TypeAdapter(Architecture).validate_python(_sizes(json.loads(path.read_bytes())))
    except ValidationError as error:
        first = error.errors()[0]
        cause = " ".join([*map(str, first["loc"]), first["msg"]])
    except (OSError, ValueError, LookupError, TypeError, ArithmeticError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).splitlines()[0]
    raise aezoo.AezooError(f"{path} does not describe a Dinov2Model: {cause}.")


def _sizes(config: dict[str, Any]) -> dict[str, Any]:
    for key, needed in (("model_type", "dinov2"), ("hidden_act", "gelu")):
        if config[key] != needed:
            raise ValueError(f"its {key} is {config[key]!r}, and not {needed!r}")
    hidden, gated = int(config["hidden_size"] * config["mlp_ratio"]), config["use_swiglu_ffn"]
    return {
        "width": config["hidden_size"],
        "heads": config["num_attention_heads"],
        "depth": config["num_hidden_layers"],
        "hidden": (2 * hidden // 3 + 7) // 8 * 8 if gated else hidden,
        "gated": gated,
        "patch": config["patch_size"],
        "epsilon": config["layer_norm_eps"],
    }


@contextmanager
def arrays_in(path: Path) -> Iterator[Callable[[str], np.ndarray]]:
    """Yield a function that reads one array by name. A misfit is blamed on the file."""
    try:
        with safe_open(path, "numpy") as file:
            # A model that was fine-tuned to classify has the network under this name.
            prefix = "dinov2." * ("dinov2.layernorm.bias" in set(file.keys()))
            yield lambda name: file.get_tensor(prefix + name).astype(np.float32)
    except (SafetensorError, OSError, ValueError) as error:
        raise aezoo.AezooError(
            f"{path} does not hold the network that its {_CONFIG} describes ({error}). "
            "Copy both files again."
        ) from None
