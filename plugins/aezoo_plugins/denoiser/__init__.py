"""Any autoencoder, trained further to undo noise."""

import aezoo
from aezoo_plugins.denoiser.denoiser import Denoiser


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"denoiser": Denoiser}
