"""The greedy stacked autoencoder."""

from typing import Any

import aezoo
from aezoo_plugins.greedy_sae.stack import GreedyStack


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"greedy-sae": GreedyStack}


@aezoo.hookimpl
def aezoo_models() -> dict[str, dict[str, Any]]:
    stack = {
        "recipe": "greedy-sae",
        "sizes": [512, 256],
        "classifier_weight": 0,
        "reconstruction_weight": 1,
    }
    return {
        "label-free-sae": stack | {"masking": 0.6},
        "random-sae": stack | {"pretrain": False},
        "smooth-softmax": {"recipe": "softmax", "label_smoothing": 0.1, "least_steps": 500},
    }


@aezoo.hookimpl
def aezoo_combinations() -> dict[str, dict[str, Any]]:
    tuned = {"classifier": "smooth-softmax", "fine_tune": {"least_steps": 500}}
    return {
        "sae-pretrained": {
            "description": "A denoising stack, pretrained without labels and then fine-tuned.",
            "encoder": "label-free-sae",
            **tuned,
        },
        "sae-scratch": {
            "description": "The same network and fine-tuning, from random weights.",
            "encoder": "random-sae",
            **tuned,
        },
    }
