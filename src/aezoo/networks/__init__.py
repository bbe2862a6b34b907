"""The bodies that any family of autoencoders can have, and base classes for writing one."""

from aezoo.networks import resolution
from aezoo.networks.architecture import Architecture
from aezoo.networks.autoencoder import Autoencoder
from aezoo.networks.conv_body import ConvDecoder, ConvEncoder, Levels
from aezoo.networks.convolution import convolve
from aezoo.networks.distributions import Normal, Posterior, Prior
from aezoo.networks.variational import Variational, VariationalAutoencoder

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
