"""The vector-quantised autoencoder."""

import aezoo
from aezoo_plugins.quantised.vq_vae import VqVae


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"vq-vae": VqVae}
