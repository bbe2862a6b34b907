"""Where the pretrained weights come from: the Hugging Face Hub, or a folder in the same layout."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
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
_COMMIT = re.compile("[0-9a-f]{40}")


@dataclass(frozen=True)
class Release:
    """One network on the Hub. Without a pinned revision, that of its main branch is taken."""

    repository: str
    architecture: Architecture
    megabytes: int
    revision: str | None = None
    sha256: str | None = None

    def commit(self, revision: str | None) -> str:
        """The commit that `revision` stands for. Only a branch or a tag takes a download."""
        revision = revision or self.revision or self._newest_cached() or "main"
        return revision if _COMMIT.fullmatch(revision) else self.file(revision).parent.name

    def file(self, revision: str) -> Path:
        """The weights, downloaded unless they are in the cache."""
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        if not try_to_load_from_cache(self.repository, _WEIGHTS, revision=revision):
            aezoo.log.info(
                "Downloading the pretrained encoder %s (%s MB) from Hugging Face, just once.",
                *(self.repository, f"{self.megabytes:,}"),
            )
        try:
            path = Path(hf_hub_download(self.repository, _WEIGHTS, revision=revision))
        # The Hub's client raises its HTTP library's errors, and has changed library before.
        except Exception as error:
            raise self._unavailable(error.__cause__ or error) from error
        if revision == self.revision:
            with path.open("rb") as handle:
                if hashlib.file_digest(handle, "sha256").hexdigest() != self.sha256:
                    raise aezoo.Unavailable(
                        f"{path.resolve()} does not have the SHA-256 of the weights of "
                        f"{self.repository}. Delete it, and they will be downloaded again."
                    )
        return path

    def _newest_cached(self) -> str | None:
        """The cache knows a file by the branch only if it was not asked for by its commit."""
        from huggingface_hub import constants

        folder = Path(constants.HF_HUB_CACHE, f"models--{self.repository.replace('/', '--')}")
        files = sorted(folder.glob(f"snapshots/*/{_WEIGHTS}"), key=lambda f: f.lstat().st_mtime)
        return files[-1].parent.name if files else None

    def _unavailable(self, error: BaseException) -> aezoo.Unavailable:
        cause = str(error).strip().partition("\n")[0].split(". ")[0][:200].rstrip(".")
        if type(error).__name__ == "OfflineModeIsEnabled":
            cause = "HF_HUB_OFFLINE is set"
        return aezoo.Unavailable(
            f"the weights of {self.repository} ({self.megabytes:,} MB) cannot be downloaded: "
            f"{cause or type(error).__name__}. Connect once, with HF_ENDPOINT or HF_TOKEN if you "
            f"need a mirror or a token. Or copy {_CONFIG} and {_WEIGHTS} from "
            f"https://huggingface.co/{self.repository} to a folder, and name it in the encoder's "
            "setting `weights`: --set dinov2.weights=FOLDER, or for defects, --set "
            "dinov2-patches.weights=FOLDER. Or take a far weaker model that needs no download: "
            "--combination residual-gradients, or for defects, --combination anomaly-gradients."
        )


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
