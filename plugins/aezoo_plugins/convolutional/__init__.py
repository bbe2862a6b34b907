"""Convolutional autoencoders and encoders."""

import aezoo


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {}
