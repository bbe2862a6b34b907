"""The pretrained weights: finding them, and loading them into our network.

They come from the Hugging Face Hub or from a folder, as transformers saves a `Dinov2Model`.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx
from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError, safe_open

import aezoo
from aezoo_plugins.dinov2.transformer import Affine, Architecture, Block, Transformer

_WEIGHTS, _CONFIG = "model.safetensors", "config.json"
_COMMIT = re.compile("[0-9a-f]{40}")
Reader = Callable[[str], np.ndarray]
"""Gives the float32 array of this name."""
_KEYS_A = -0.75
"""The slope of PyTorch's bicubic kernel. That of JAX and Pillow is -0.5."""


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


def fill(network: Transformer, read: Reader) -> None:
    kernel = read("embeddings.patch_embeddings.projection.weight").transpose(2, 3, 1, 0)
    bias = read("embeddings.patch_embeddings.projection.bias")
    _set(network.embedding, kernel.reshape(-1, len(bias)), bias)
    first, *rest = np.split(read("embeddings.position_embeddings")[0], [1])
    positions = [first + read("embeddings.cls_token")[0], resampled(*rest, grid=network.grid)]
    _put(network.positions, np.concatenate(positions))
    _put(network.scale, read("layernorm.weight")[None])
    _put(network.bias, read("layernorm.bias")[None])
    for index, block in enumerate(network.blocks):
        _fill_block(block, read, f"encoder.layer.{index}")


def _fill_block(block: Block, read: Reader, prefix: str) -> None:
    def linear(*names: str) -> tuple[np.ndarray, np.ndarray]:
        kernel, bias = (
            np.concatenate([read(f"{prefix}.{name}.{part}") for name in names])
            for part in ("weight", "bias")
        )
        return kernel.T, bias

    def after_norm(norm: str, *names: str) -> tuple[np.ndarray, np.ndarray]:
        kernel, bias = linear(*names)
        scale, shift = read(f"{prefix}.{norm}.weight"), read(f"{prefix}.{norm}.bias")
        return scale[:, None] * kernel, shift @ kernel + bias

    sizes = block.sizes
    names = (f"attention.attention.{part}" for part in ("query", "key", "value"))
    factors = np.repeat([(sizes.heads / sizes.width) ** 0.5, 1, 1], sizes.width).astype(np.float32)
    _set(block.query_key_value, *after_norm("norm1", *names), factors)
    _set(block.attended, *linear("attention.output.dense"), read(f"{prefix}.layer_scale1.lambda1"))
    up, down = ("mlp.weights_in", "mlp.weights_out") if sizes.gated else ("mlp.fc1", "mlp.fc2")
    _set(block.up, *after_norm("norm2", up))
    _set(block.down, *linear(down), read(f"{prefix}.layer_scale2.lambda1"))


def _set(
    layer: Affine, kernel: np.ndarray, bias: np.ndarray, factors: np.ndarray | float = 1.0
) -> None:
    _put(layer.kernel, kernel * factors)
    _put(layer.bias, (bias * factors)[None])


def _put(variable: nnx.Variable[jax.Array], array: np.ndarray) -> None:
    if array.shape != variable.shape:
        raise ValueError(f"an array has shape {array.shape} where {variable.shape} is needed")
    variable.set_value(jax.device_put(array))


def resampled(positions: np.ndarray, *, grid: tuple[int, int]) -> np.ndarray:
    """The position embeddings of a square of patches, interpolated to those of `grid`."""
    side = round(len(positions) ** 0.5)
    down, across = (_bicubic(side, size) for size in grid)
    square = positions.reshape(side, side, -1)
    moved = np.einsum("ri,cj,ijw->rcw", down, across, square, optimize=True)
    return moved.reshape(-1, positions.shape[1]).astype(np.float32)


def _bicubic(old: int, new: int) -> np.ndarray:
    """(new, old) weights, as in PyTorch's `interpolate`: edges repeated, and no antialiasing."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    gap = np.abs(taps - centres)
    near = ((_KEYS_A + 2) * gap - (_KEYS_A + 3)) * gap**2 + 1
    far = _KEYS_A * (((gap - 5) * gap + 8) * gap - 4)
    return np.einsum(
        "nt,nto->no", np.where(gap <= 1, near, far), np.eye(old)[taps.clip(0, old - 1)]
    )
