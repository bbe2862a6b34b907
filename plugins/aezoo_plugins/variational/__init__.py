"""The variational autoencoder, and its families with other bounds, priors and posteriors."""

import aezoo
from aezoo_plugins.variational.flow_vae import FlowVae
from aezoo_plugins.variational.hyperspherical_vae import HypersphericalVae
from aezoo_plugins.variational.iwae import Iwae
from aezoo_plugins.variational.tc_vae import BetaTcVae
from aezoo_plugins.variational.vae import Vae
from aezoo_plugins.variational.vamp_vae import VampVae


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {
        "vae": Vae,
        "iwae": Iwae,
        "beta-tc-vae": BetaTcVae,
        "vamp-vae": VampVae,
        "flow-vae": FlowVae,
        "hyperspherical-vae": HypersphericalVae,
    }
