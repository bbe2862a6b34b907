"""The training loop, and the losses and layers that plugins share."""

from aezoo.training.inference import apply, encoded
from aezoo.training.layers import Dense, glorot
from aezoo.training.linear import Projection, mean_row, principal_axes
from aezoo.training.losses import (
    one_versus_rest_loss,
    reconstruction_loss,
    sigmoid_cross_entropy,
    squash,
)
from aezoo.training.noise import dropout, fast_key
from aezoo.training.resampling import resample
from aezoo.training.schedule import Training

__all__ = [
    "Dense",
    "Projection",
    "Training",
    "apply",
    "dropout",
    "encoded",
    "fast_key",
    "glorot",
    "mean_row",
    "one_versus_rest_loss",
    "principal_axes",
    "reconstruction_loss",
    "resample",
    "sigmoid_cross_entropy",
    "squash",
]
