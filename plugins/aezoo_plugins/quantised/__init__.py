"""Autoencoders with discrete codes."""

import aezoo
from aezoo_plugins.quantised.fsq_vae import FsqVae
from aezoo_plugins.quantised.rq_vae import RqVae
from aezoo_plugins.quantised.vq_vae import VqVae


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"vq-vae": VqVae, "rq-vae": RqVae, "fsq-vae": FsqVae}
