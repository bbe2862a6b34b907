"""The plain autoencoder."""

import aezoo
from aezoo_plugins.autoencoder.dense import Autoencoder


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"autoencoder": Autoencoder}
