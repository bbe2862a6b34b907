"""Autoencoders that match their codes' distribution to another, by a kernel or a critic."""

import aezoo
from aezoo_plugins.matching.aae import Aae
from aezoo_plugins.matching.factor_vae import FactorVae
from aezoo_plugins.matching.wae import Wae


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"wae": Wae, "aae": Aae, "factor-vae": FactorVae}
