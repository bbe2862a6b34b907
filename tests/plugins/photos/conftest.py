"""A tiny random network in transformers' layout, and made-up pictures for it."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

WIDTH, DEPTH, PATCH, GRID = 24, 3, 4, 5
SIDE = 32


def write_network(folder, *, gated=False, seed=0):
    """Returns its arrays by name."""
    rng, hidden = np.random.default_rng(seed), 32 if gated else 48
    shapes = {
        "embeddings.cls_token": (1, 1, WIDTH),
        "embeddings.position_embeddings": (1, 1 + GRID**2, WIDTH),
        "embeddings.patch_embeddings.projection.weight": (WIDTH, 3, PATCH, PATCH),
        "embeddings.patch_embeddings.projection.bias": (WIDTH,),
    }
    scales = ["layernorm.weight"]
    shapes["layernorm.bias"] = (WIDTH,)
    linear = {f"attention.attention.{name}": (WIDTH, WIDTH) for name in ("query", "key", "value")}
    up, down = ("mlp.weights_in", "mlp.weights_out") if gated else ("mlp.fc1", "mlp.fc2")
    linear |= {"attention.output.dense": (WIDTH, WIDTH), down: (WIDTH, hidden)}
    linear[up] = (hidden * (1 + gated), WIDTH)
    for block in (f"encoder.layer.{index}" for index in range(DEPTH)):
        for name, shape in linear.items():
            shapes |= {f"{block}.{name}.weight": shape, f"{block}.{name}.bias": shape[:1]}
        for half in (1, 2):
            shapes[f"{block}.norm{half}.bias"] = (WIDTH,)
            scales += [f"{block}.norm{half}.weight", f"{block}.layer_scale{half}.lambda1"]
    arrays = {name: rng.normal(0, 0.15, shape) for name, shape in shapes.items()}
    arrays |= {name: rng.uniform(0.4, 1, WIDTH) for name in scales}
    arrays = {name: array.astype(np.float32) for name, array in arrays.items()}
    config = {
        "model_type": "dinov2",
        "hidden_act": "gelu",
        "hidden_size": WIDTH,
        "layer_norm_eps": 1e-6,
        "mlp_ratio": 2,
        "num_attention_heads": 2,
        "num_hidden_layers": DEPTH,
        "patch_size": PATCH,
        "use_swiglu_ffn": gated,
    }
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "config.json").write_text(json.dumps(config))
    save_file(arrays, Path(folder, "model.safetensors"))
    return arrays


@pytest.fixture(scope="session")
def new_network():
    return write_network


@pytest.fixture(scope="session")
def network(tmp_path_factory):
    write_network(folder := tmp_path_factory.mktemp("network"))
    return folder


@pytest.fixture(scope="session")
def tiny(network):
    """The settings that put the tiny network behind an encoder of this name."""
    return lambda name: {f"{name}.weights": str(network), f"{name}.side": SIDE}


@pytest.fixture(scope="session")
def cloth():
    """cloth(count, seed): (count, 48, 48, 3) bytes of grey noise, with a square of any colour."""

    def make(count, seed=0, colour=None, at=(6, 30)):
        pictures = np.random.default_rng(seed).normal(128, 10, (count, 48, 48, 3))
        if colour:
            pictures[:, at[0] : at[0] + 12, at[1] : at[1] + 12] = colour
        return pictures.astype(np.uint8)

    return make


@pytest.fixture(scope="session")
def write_pictures():
    def write(folder, pictures):
        Path(folder).mkdir(parents=True, exist_ok=True)
        for index, picture in enumerate(pictures):
            Image.fromarray(picture).save(Path(folder, f"{index}.png"))

    return write
