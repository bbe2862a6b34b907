"""The greedy stacked autoencoder."""

import aezoo
from aezoo_plugins.greedy_sae.stack import GreedyStack


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"greedy-sae": GreedyStack}
