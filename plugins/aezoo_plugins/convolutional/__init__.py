"""Convolutional autoencoders and encoders."""

import aezoo
from aezoo_plugins.convolutional.autoencoder import ConvAutoencoder
from aezoo_plugins.convolutional.encoder import ConvEncoder


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"conv-ae": ConvAutoencoder, "conv-encoder": ConvEncoder}
