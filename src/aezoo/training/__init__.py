"""The training loop, and the losses and layers that plugins share."""

from aezoo.protocols import Loss, MultiObjective, Objective
from aezoo.recipes import RecipeOptions
from aezoo.training.inference import apply, encoded
from aezoo.training.layers import (
    Dense,
    dropout,
    fast_key,
    gaussian_noise,
    glorot,
    resample,
    unit_length,
)
from aezoo.training.linear import Projection, mean_row, principal_axes, row_blocks
from aezoo.training.losses import (
    one_versus_rest_loss,
    reconstruction_loss,
    sigmoid_cross_entropy,
    squash,
    total_loss,
)
from aezoo.training.schedule import Training, initial_model
from aezoo.training.sparse import (
    Entries,
    keep_largest,
    largest_entries,
    sampled_product,
    sparse_product,
    squared_lengths,
)

__all__ = [
    "Dense",
    "Entries",
    "Loss",
    "MultiObjective",
    "Objective",
    "Projection",
    "RecipeOptions",
    "Training",
    "apply",
    "dropout",
    "encoded",
    "fast_key",
    "gaussian_noise",
    "glorot",
    "initial_model",
    "keep_largest",
    "largest_entries",
    "mean_row",
    "one_versus_rest_loss",
    "principal_axes",
    "reconstruction_loss",
    "resample",
    "row_blocks",
    "sampled_product",
    "sigmoid_cross_entropy",
    "sparse_product",
    "squared_lengths",
    "squash",
    "total_loss",
    "unit_length",
]
