"""The masked autoencoder, which learns by filling in hidden patches."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from annotated_types import Gt, Lt
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Context, Spec

_USUAL_PATCHES_A_SIDE = 7


def patch_numbers(spec: Spec, side: int | None) -> np.ndarray:
    """(*sample) the patch of each value: a square of pixels, a run of steps, or a column."""
    if spec.kind != "series" and len(spec.input_shape) != 3:
        widths = spec.column_widths or (1,) * spec.features
        return np.repeat(np.arange(len(widths)), widths).reshape(spec.input_shape)
    side = side or -(-max(spec.input_shape[:-1]) // _USUAL_PATCHES_A_SIDE)
    places = np.indices(spec.input_shape)[:-1] // side
    return np.ravel_multi_index(tuple(places), [along.max() + 1 for along in places])


def hidden_values(patches: np.ndarray, rows: int, hidden: int, *, key: Array) -> Array:
    """(rows, *sample) true on `hidden` of the patches, which are drawn for each row by itself."""
    first = jnp.tile(jnp.arange(patches.max() + 1) < hidden, (rows, 1))
    return jax.random.permutation(aezoo.fast_key(key), first, 1, independent=True)[:, patches]


class MaskedAutoencoder(aezoo.Autoencoder):
    def __init__(self, spec: Spec, recipe: "MaskedAe", rngs: nnx.Rngs) -> None:
        super().__init__(spec, recipe, rngs)
        self.spec, self.patch, self.share = spec, recipe.patch, recipe.share
        self.mean = nnx.Variable(jnp.zeros(spec.input_shape))

    def encode(self, x: Array) -> Array:
        return self.encoder(x - self.mean[None])

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> Array:
        patches, rows = patch_numbers(self.spec, self.patch), len(batch.x)
        total = int(patches.max()) + 1
        count = min(max(round(self.share * total), 1), total - 1)
        hidden = hidden_values(patches, rows, count, key=rngs.mask())
        visible = jnp.where(hidden, 0, batch.x - self.mean[None]) * (total / (total - count))
        output = self.decoder(self.encoder(visible)).reshape(-1, 1)
        errors = aezoo.reconstruction_loss(output, batch.target.reshape(-1, 1), self.bounded)
        return errors.reshape(rows, -1).mean(axis=1, where=hidden.reshape(rows, -1))


@dataclass(frozen=True)
class MaskedAe(aezoo.Architecture):
    """A masked autoencoder (He et al., 2022), on a dense or convolutional body.

    At each step some patches of each row are hidden, and the loss is the mean reconstruction error
    on those alone. A table's patches are its columns, and a series' are runs of steps, across all
    channels. These bodies cannot leave a patch out as a transformer does, so a hidden value becomes
    the mean, and the others are scaled as in dropout.

    Attributes:
        share: Of the patches, how many are hidden. At least one is, and one is not.
        patch: The pixels or steps along a patch's side. Unset, it is a seventh of the longer side.
    """

    model: ClassVar = MaskedAutoencoder

    share: Annotated[float, Gt(0), Lt(1)] = 0.25
    patch: aezoo.Count | None = None

    def initial_model(self, data: Batch, ctx: Context) -> MaskedAutoencoder:
        if not patch_numbers(ctx.spec, self.patch).any():
            raise aezoo.Unsuitable("masking needs two patches or columns, and a sample has one.")
        model = super().initial_model(data, ctx)
        model.mean[...] = aezoo.mean_row(data.x)
        return model


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"masked-ae": MaskedAe}
