"""The bodies that any family of autoencoders can have, and base classes for writing one."""

from aezoo.networks import resolution
from aezoo.networks.autoencoder import Architecture, Autoencoder
from aezoo.networks.conv_body import ConvDecoder, ConvEncoder, Levels
from aezoo.networks.convolution import convolve
from aezoo.networks.variational import Normal, Posterior, Prior, Variational, VariationalAutoencoder

__all__ = [
    "Architecture",
    "Autoencoder",
    "ConvDecoder",
    "ConvEncoder",
    "Levels",
    "Normal",
    "Posterior",
    "Prior",
    "Variational",
    "VariationalAutoencoder",
    "convolve",
    "resolution",
]
