"""A sparse dictionary as a folder that SAELens's `SAE.load_from_disk` opens."""

import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from aezoo.errors import AezooError
from aezoo.files import replacing, writing
from aezoo.pipeline import Fitted
from aezoo.progress import log
from aezoo.training.dictionary import ThresholdedDictionary


def export(fitted: Fitted, folder: Path) -> None:
    """Write the last encoder. If it is also the first, it takes samples in their own units."""
    with writing(folder):
        if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
            raise AezooError(f"{folder} is there already. Name a new folder, or an empty one.")
    encoders = fitted.chain.encoders
    model = fitted.chain.stages[encoders[-1]].model if encoders else None
    if not isinstance(model, ThresholdedDictionary):
        raise AezooError(
            f"SAELens's format holds a sparse dictionary, such as topk-ae, and "
            f"{fitted.combination} does not have one as its last encoder."
        )
    if len(encoders) == 1:
        config, arrays = _converted(model, *fitted.preparation.origin_and_units())
    else:
        log.info("The folder holds only %s, which reads the codes of %s.", *encoders[:-3:-1])
        config, arrays = _converted(model, np.zeros(1), np.ones(1))
    with replacing(folder) as scratch:
        scratch.mkdir()
        (scratch / "cfg.json").write_text(json.dumps(config, indent=2), encoding="utf-8")
        (scratch / "sae_weights.safetensors").write_bytes(save(arrays))


def _converted(
    model: ThresholdedDictionary, origin: np.ndarray, units: np.ndarray
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """SAELens's settings and arrays, for samples that are `origin + units * x` of the model's x."""
    encoder, decoder = model.linear_encoder(), model.linear_decoder()
    arrays = {
        "W_enc": encoder.weights / units[:, None],
        # SAELens takes `b_dec` off first, so that a large mean does not cancel in float32.
        "b_enc": encoder.bias + decoder.bias @ encoder.weights,
        "W_dec": decoder.atoms * units,
        "b_dec": origin + decoder.bias * units,
    }
    config: dict[str, Any] = {"architecture": "topk", "k": encoder.active}
    if encoder.active is None:
        config, arrays["threshold"] = {"architecture": "jumprelu"}, encoder.thresholds
    elif encoder.thresholds.any():
        raise AezooError("SAELens has no architecture with both thresholds and a top k.")
    config |= {
        "d_in": decoder.atoms.shape[1],
        "d_sae": len(decoder.atoms),
        "dtype": "float32",
        "device": "cpu",
        "apply_b_dec_to_input": True,
        "normalize_activations": "none",
        "reshape_activations": "none",
        # Without a version, SAELens would read the settings as it wrote them before 6.0.
        "metadata": {
            "sae_lens_version": "6.0.0",
            "sae_lens_training_version": None,
            "aezoo_version": version("aezoo"),
        },
    }
    return config, {name: np.ascontiguousarray(each, np.float32) for name, each in arrays.items()}
