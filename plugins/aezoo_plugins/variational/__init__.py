"""The variational autoencoder."""

import aezoo


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {}
