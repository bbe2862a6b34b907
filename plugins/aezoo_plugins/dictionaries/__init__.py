"""Sparse dictionaries: a sample is the sum of a few atoms out of very many.

`base` has what the trained families share. They differ in how they choose the latents that fire,
which `top_k` and `jump_relu` say. `saelens` reads a dictionary that was trained elsewhere.
"""

import aezoo
from aezoo_plugins.dictionaries.jump_relu import JumpreluAe
from aezoo_plugins.dictionaries.saelens import Saelens
from aezoo_plugins.dictionaries.top_k import BatchTopkAe, MatryoshkaAe, TopkAe


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {
        "topk-ae": TopkAe,
        "batch-topk-ae": BatchTopkAe,
        "matryoshka-ae": MatryoshkaAe,
        "jumprelu-ae": JumpreluAe,
        "saelens": Saelens,
    }
