"""The masked autoencoder."""

import aezoo
from aezoo_plugins.masked.masked_ae import MaskedAe


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"masked-ae": MaskedAe}
