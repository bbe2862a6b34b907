"""The variational autoencoder."""

import aezoo
from aezoo_plugins.variational.vae import Vae


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"vae": Vae}
