"""A dictionary that was trained elsewhere, from a folder in SAELens's format."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from safetensors import SafetensorError, safe_open

import aezoo
from aezoo import Batch, Spec
from aezoo.training import keep_largest

_CONFIG, _WEIGHTS = "cfg.json", "sae_weights.safetensors"
_UNDERSTOOD: dict[str, tuple[Any, ...]] = {
    "architecture": ("standard", "topk", "jumprelu"),
    "normalize_activations": ("none", False, None),
    "activation_fn": ("relu", "topk"),
    "activation_fn_str": ("relu", "topk"),
}
"""The settings that change what the arrays mean, with the values that are computed here."""


class LoadedDictionary(nnx.Module):
    def __init__(self, spec: Spec, k: int | None) -> None:
        """It has one latent, until `fit` or a model file gives it its arrays."""
        self.weights = nnx.Variable(jnp.zeros((spec.features, 1)))
        self.biases, self.thresholds = nnx.Variable(jnp.zeros(1)), nnx.Variable(jnp.zeros(1))
        self.atoms = nnx.Variable(jnp.zeros((1, spec.features)))
        self.bias = nnx.Variable(jnp.zeros(spec.features))
        self.k, self.shape = k, spec.input_shape

    def encode(self, x: Array) -> Array:
        drive = x.reshape(len(x), -1) @ self.weights[...] + self.biases[None]
        if self.k and self.k < drive.shape[1]:
            return keep_largest(drive, self.k)
        return jnp.where(drive > self.thresholds[None], drive, 0)

    def decode(self, z: Array) -> Array:
        return (z @ self.atoms[...] + self.bias[None]).reshape(-1, *self.shape)

    def linear_encoder(self) -> aezoo.LinearEncoder:
        weights, biases, thresholds = (
            np.asarray(each[...]) for each in (self.weights, self.biases, self.thresholds)
        )
        return aezoo.LinearEncoder(weights, biases, thresholds, self.k)

    def linear_decoder(self) -> aezoo.LinearDecoder:
        return aezoo.LinearDecoder(np.asarray(self.atoms[...]), np.asarray(self.bias[...]))


@dataclass(frozen=True)
class Saelens:
    """A pretrained dictionary, from a folder that SAELens or `aezoo export` wrote.

    It may have the architecture "standard", "topk" or "jumprelu", which is also how SAELens saves a
    BatchTopK or Matryoshka dictionary for inference. It is given the samples in their own units,
    and learns nothing from them.

    Attributes:
        weights: The folder, which holds `cfg.json` and `sae_weights.safetensors`.
        k: The latents that a "topk" dictionary keeps. It is read from the folder.
    """

    model: ClassVar = LoadedDictionary
    scaling: ClassVar = "shared"
    needs_preparation: ClassVar = True
    reads_in_batches: ClassVar = True

    weights: Path | None = None
    k: aezoo.Count | None = None

    def opened(self, plugins: Any) -> Self:
        return replace(self, k=_config(self.weights)["k"]) if self.weights else self

    def build(self, spec: Spec, rngs: nnx.Rngs) -> LoadedDictionary:
        return LoadedDictionary(spec, self.k)

    def fit(self, data: Batch, ctx: Any) -> LoadedDictionary:
        if self.weights is None:
            raise aezoo.Unsuitable("saelens needs a folder: --set saelens.weights=FOLDER.")
        config = _config(self.weights)
        if config["d_in"] != ctx.spec.features:
            raise aezoo.Unsuitable(
                f"{self.weights} is for rows of {config['d_in']:,} numbers, and these have "
                f"{ctx.spec.features:,}."
            )
        arrays = _arrays(self.weights / _WEIGHTS, config)
        weights, biases, atoms, bias = map(arrays.get, ("W_enc", "b_enc", "W_dec", "b_dec"))
        if config["architecture"] == "topk" and config.get("rescale_acts_by_decoder_norm"):
            norms = np.linalg.norm(atoms, axis=1)
            weights, biases = weights * norms, biases * norms
            atoms = atoms / np.where(norms > 0, norms, 1)[:, None]
        origin, units = ctx.preparation.origin_and_units()
        centre = origin - bias if config.get("apply_b_dec_to_input", True) else origin
        model = LoadedDictionary(ctx.spec, config["k"])
        for variable, array in (
            (model.weights, weights * units[:, None]),
            (model.biases, biases + centre @ weights),
            (model.thresholds, arrays.get("threshold", np.zeros(len(atoms))).clip(0)),
            (model.atoms, atoms / units),
            (model.bias, (bias - origin) / units),
        ):
            variable.set_value(jnp.asarray(array, jnp.float32))
        return model


def _config(folder: Path) -> dict[str, Any]:
    """The folder's settings, with an `architecture` and a `k` as SAELens 6 would have them."""
    path = folder / _CONFIG
    if not (path.is_file() and (folder / _WEIGHTS).is_file()):
        raise aezoo.AezooError(
            f"{folder} is not a folder with {_CONFIG} and {_WEIGHTS}, as SAELens saves them."
        )
    try:
        config = {"architecture": "standard"} | json.loads(path.read_bytes())
        # Before SAELens 6, a top k was an option of the standard architecture.
        older = config.get("activation_fn_kwargs") or {}
        if "topk" in (config.get("activation_fn_str"), config.get("activation_fn")):
            config |= {"architecture": "abstopk" if older.get("signed") else "topk"} | older
        for name, understood in _UNDERSTOOD.items():
            if config.get(name, understood[0]) not in understood:
                raise aezoo.AezooError(
                    f"{path}: aezoo lacks the {name} {json.dumps(config[name]):.60}. It reads "
                    f"{', '.join(json.dumps(each) for each in understood if each)}."
                )
        is_top_k = config["architecture"] == "topk"
        for name in ("d_in", "d_sae", *["k"] * is_top_k):
            if type(config.get(name)) is not int or config[name] < 1:
                raise ValueError(f"it needs a positive whole number as {name}")
    except (OSError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise aezoo.AezooError(f"{path} does not hold SAELens's settings: {error}.") from None
    return config if is_top_k else config | {"k": None}


def _arrays(path: Path, config: dict[str, Any]) -> Any:
    """Exactly the float32 arrays that `config` promises. Any other would change the answers."""
    features, width = config["d_in"], config["d_sae"]
    shapes: dict[str, tuple[int, ...]] = {"W_enc": (features, width), "W_dec": (width, features)}
    shapes |= {"b_enc": (width,), "b_dec": (features,)}
    if config["architecture"] == "jumprelu":
        shapes["threshold"] = (width,)
    try:
        with safe_open(path, "numpy") as file:
            names = file.keys()
            arrays = {name: file.get_tensor(name).astype(np.float32) for name in names}
    except (SafetensorError, OSError, ValueError, TypeError, AttributeError) as error:
        raise aezoo.AezooError(f"{path} cannot be read ({error}). Copy it again.") from None
    # Older versions of SAELens wrote these two.
    if np.allclose(arrays.get("scaling_factor", 0), 1):
        del arrays["scaling_factor"]
    if "log_threshold" in arrays:
        arrays["threshold"] = np.exp(arrays.pop("log_threshold"))
    if unknown := sorted(arrays.keys() - shapes.keys()):
        raise aezoo.AezooError(f"{path} has the array {unknown[0]!r:.60}, which aezoo cannot use.")
    for name, shape in shapes.items():
        if name not in arrays or arrays[name].shape != shape:
            raise aezoo.AezooError(
                f"{path} lacks the {name} of shape {shape} that {_CONFIG} needs."
            )
        if not np.isfinite(arrays[name]).all():
            raise aezoo.AezooError(f"{path}: {name} holds NaN or infinity.")
    return arrays
