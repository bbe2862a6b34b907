"""Fits on four virtual CPUs, of which the second stands in for a GPU. It prints what it saw."""

import json
import os
import re

import jax
import numpy as np
from flax import nnx

import aezoo

jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_default_device", jax.devices()[1])

from aezoo.training import together  # noqa: E402

Y = np.arange(90) % 3
X = np.random.default_rng(0).normal(size=(90, 100)).astype(np.float32) + Y[:, None]
seen = {}


def watched(name):
    compiled = getattr(together, name)

    def call(program, leaves, *rest):
        text = compiled.lower(program, leaves, *rest).compile().as_text()
        seen["devices"] = sorted(device.id for device in leaves[0].devices())
        seen["sums across devices"] = "all-reduce" in text
        seen["rows a device"] = min(map(int, re.findall(r"f32\[(?:3,)?(\d\d),7\]", text)))
        return compiled(program, leaves, *rest)

    setattr(together, name, call)


def scores(combination, model, **variables):
    os.environ.update(variables)
    settings = {f"{model}.sizes": [7], f"{model}.epochs": 3, f"{model}.batch_size": 40}
    found = aezoo.fit((X, Y), combination, settings=settings).class_scores(X)
    return seen | {"scores": found.tolist()}


class Doubling(nnx.Module):
    def encode(self, x):
        return 2 * x


class Trained(Doubling):
    def loss(self, batch, rngs): ...


def device_that_applies(model, rows):
    launched, get = [], jax.device_put
    jax.device_put = lambda leaves, device: launched.append(device.id) or get(leaves, device)
    aezoo.apply(model.encode, np.zeros((rows, 1024), np.float32))
    jax.device_put = get
    return launched[0]


watched("train_steps")
watched("train_stack")
bank = "residual-ae", "class-autoencoder"
found = {
    "one": scores("mlp", "mlp"),
    "sharded": scores("mlp", "mlp", AEZOO_DEVICES="4"),
    "stack sharded": scores(*bank, AEZOO_BATCH_CLASSES="1"),
    "stack": scores(*bank, AEZOO_DEVICES="1"),
    "applied on": [
        device_that_applies(*each) for each in [(Doubling(), 9), (Doubling(), 9000), (Trained(), 9)]
    ],
}
print(json.dumps(found))
