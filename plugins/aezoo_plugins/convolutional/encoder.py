"""A supervised convolutional encoder, and the random warps that it is trained on."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Context, Spec
from aezoo.networks import convolve, resolution
from aezoo.training import initial_model

# At full strength, the most by which each moves a picture's edge, as a share of its half side.
_TURN, _STRETCH, _SHIFT, _BEND = 0.2, 0.13, 0.1, 0.1
_KNOTS = 4
_ERASED = 0.18
"""The side of the erased square, as a share of the picture's."""
_GRID = 16
"""The most positions along a side that the first layer works on."""
_TILE = 32
"""The maps of so many pictures stay in the processor's cache, which halves the time to encode."""
_USUAL_LENGTH = aezoo.Training(usual_epochs=14, least_steps=500)
_WARMUP = 0.03
_EASY_ERROR, _WARP_STEP = 0.04, 0.01
_CLOSED_FORM_ROWS, _SHRINKAGE, _RIDGE = 8192, 0.01, 1e-3


def warp(x: Array, strength: Array, *, key: Array) -> Array:
    """Each picture turned, stretched, sheared, shifted and bent, with a small square erased.

    x is (n, height, width, channels) and strength is (n,). At strength 0 a picture still moves by
    up to one whole pixel, which blurs nothing, along any side of more than 16. Its edge is
    continued outwards.
    """
    n, height, width, _ = x.shape
    draws = jax.random.uniform(aezoo.fast_key(key), (5 + _KNOTS**2, 2, n), minval=-1)
    (turn, stretch, shift, nudge, hole), knots = draws[:5], draws[5:]
    half = np.array([[height - 1], [width - 1]], np.float32) / 2
    centred = np.indices((height, width), np.float32).reshape(2, -1) - half
    # The two axes turn by different angles, and the difference is a shear.
    linear = jnp.array(
        [
            [_STRETCH * stretch[0], _TURN * (0.5 * turn[1] - turn[0])],
            [_TURN * turn[0], _STRETCH * stretch[1]],
        ]
    )
    # One product sums the moves. Written term by term, XLA would redo them for every value read.
    amounts = jnp.concatenate([linear, (_SHIFT * shift * half)[None], _BEND * knots * half[None]])
    fields = np.vstack([centred, np.ones(height * width), np.kron(_bumps(height), _bumps(width)).T])
    whole_pixels = jnp.round(1.5 * nudge) * (half >= 8) + half
    amounts = (amounts * strength[None, None]).at[2].add(whole_pixels)
    places = jnp.tensordot(amounts, fields.astype(np.float32), (0, 0)) + centred[:, None]
    from_hole = jnp.abs(centred[:, None] - (hole * half)[..., None])
    erased = (from_hole < (_ERASED * strength[None] * half)[..., None]).all(axis=0)
    return jnp.where(erased[..., None], 0, aezoo.resample(x, *places)).reshape(x.shape)


def _bumps(length: int) -> np.ndarray:
    """(length, knots) weights that blend values at evenly spaced knots smoothly."""
    distance = np.linspace(0, _KNOTS - 1, length)[:, None] - np.arange(_KNOTS)
    return np.asarray(np.cos(np.pi / 2 * np.clip(distance, -1, 1)) ** 2, np.float32)


class NormalisedConvolution(nnx.Module):
    """Convolution, batch normalisation and relu. Pooling comes early, to save work."""

    def __init__(self, inputs: int, outputs: int, pools: bool, rngs: nnx.Rngs) -> None:
        self.kernel = nnx.Param(aezoo.glorot(rngs.params(), (3, 3, inputs, outputs)))
        self.norm = nnx.BatchNorm(outputs, momentum=0.9, rngs=rngs)
        self.pools = pools

    def __call__(self, x: Array) -> Array:
        x = convolve(x, self.kernel[...])
        return jax.nn.relu(self.norm(resolution.max_pool(x) if self.pools else x))


class ConvolutionalEncoder(nnx.Module):
    def __init__(self, spec: Spec, recipe: "ConvEncoder", rngs: nnx.Rngs) -> None:
        height, width, channels = self.shape = resolution.picture_shape(spec)
        self.reduction = resolution.blocks(max(height, width), recipe.resolution)
        height, width = (resolution.blocks(side, self.reduction) for side in (height, width))
        self.to_pixels = nnx.Variable(jnp.zeros((recipe.code, height, width, channels)))
        self.mean_pixels = nnx.Variable(jnp.zeros((1, height, width, channels)))

        self.patch = resolution.blocks(max(height, width), _GRID)
        height, width = (resolution.blocks(side, self.patch) for side in (height, width))
        channels *= self.patch**2
        self.layers: nnx.List[NormalisedConvolution] = nnx.List()
        for depth, outputs in enumerate(recipe.widths):
            pools = depth % 2 == 1 and max(height, width) > 4
            self.layers.append(NormalisedConvolution(channels, outputs, pools, rngs))
            channels = outputs
            if pools:
                height, width = resolution.pooled_length(height), resolution.pooled_length(width)
        self.to_code = aezoo.Dense([height * width * channels, recipe.code], rngs=rngs)
        self.norm = nnx.BatchNorm(recipe.code, momentum=0.9, rngs=rngs)
        self.head = aezoo.Dense([recipe.code, spec.classes], rngs=rngs)
        self.whitening = nnx.Variable(jnp.eye(recipe.code))
        self.warped_share = nnx.Variable(jnp.zeros(()))
        self.warp, self.dropout, self.smoothing = recipe.warp, recipe.dropout, recipe.smoothing
        self.bounded = spec.bounded

    def _maps(self, reduced: Array) -> Array:
        def convolved(x: Array) -> Array:
            for layer in self.layers:
                x = layer(x)
            return x

        x = resolution.fold(reduced, self.patch)
        on_cpu = jax.default_backend() == "cpu"
        if not (on_cpu and self.norm.use_running_average) or len(x) % _TILE:
            return convolved(x)
        maps = jax.lax.map(convolved, x.reshape(-1, _TILE, *x.shape[1:]))
        return maps.reshape(len(x), *maps.shape[2:])

    def _features(self, maps: Array) -> Array:
        return self.norm(self.to_code(maps))

    def reduce(self, x: Array) -> Array:
        """The pictures at the resolution that the model works at."""
        return resolution.shrink(x, self.reduction)

    def encode(self, x: Array) -> Array:
        features = self._features(self._maps(self.reduce(x)))
        unit = aezoo.unit_length(features)
        return unit @ self.whitening[...]

    def decode(self, z: Array) -> Array:
        """A linear guess at the picture: enough to show what a code stands for."""
        x = jnp.tensordot(z, self.to_pixels[...], 1) + self.mean_pixels[...]
        x = x.repeat(self.reduction, axis=1).repeat(self.reduction, axis=2)
        x = x[:, : self.shape[0], : self.shape[1]]
        return jnp.clip(x, 0, 1) if self.bounded else x

    def class_scores(self, x: Array) -> Array:
        return self.head(jax.nn.relu(self._features(self._maps(self.reduce(x)))))

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> Array:
        x = self.reduce(batch.x)
        learning = not self.norm.use_running_average
        if learning and self.warp:
            chosen = jax.random.uniform(aezoo.fast_key(rngs.warp()), (len(x),))
            x = warp(x, self.warp * (chosen < self.warped_share[...]), key=rngs.warp())
        maps = aezoo.dropout(self._maps(x), self.dropout * learning, key=rngs.dropout())
        logits = self.head(jax.nn.relu(self._features(maps)))
        if learning:
            error = jnp.mean(logits.argmax(axis=1) != batch.y)
            step = _WARP_STEP * jnp.maximum(1 - error / _EASY_ERROR, -2)
            self.warped_share[...] = jnp.clip(self.warped_share[...] + step, 0, 1)
        wanted = optax.smooth_labels(jax.nn.one_hot(batch.y, logits.shape[1]), self.smoothing)
        return jnp.asarray(optax.softmax_cross_entropy(logits, wanted))


@dataclass(frozen=True)
class ConvEncoder:
    """A supervised convolutional network whose code suits the residual rule.

    It is trained through a softmax, with Muon (Jordan et al., 2024) on its kernels. The code is
    the last hidden layer before its relu, scaled to unit length and then whitened within classes,
    so that directions in which no known class varies count most towards a residual.

    Pictures are warped only as far as the network has accuracy to spare: the share that is warped
    rises while the training error is under 4%, and falls while it is over. Easy or scarce pictures
    are therefore all warped, and hard ones seldom. None is ever mirrored.

    Attributes:
        widths: The channels of each convolution. Every second one halves the resolution.
        code: The code's width.
        resolution: Pictures with a longer side than this are first shrunk by a whole factor.
        warp: The strength of the random turns, stretches, shifts, bends and erased squares. At 1,
            a turn is of up to about 12 degrees; at 0, pictures are left exactly as they are.
        dropout: The share of the last feature map that is dropped in training.
        smoothing: The share of each label that is spread evenly over all classes.
        epochs: Passes over the rows. Unset, it is 14, or enough for 500 steps on small data.
        batch_size: Rows in a step.
        learning_rate: The peak of a short rise and a long straight fall.
        weight_decay: Decoupled from the gradient.
    """

    model: ClassVar = ConvolutionalEncoder
    reads_in_batches: ClassVar = True
    decodes_roughly: ClassVar = True

    widths: aezoo.Widths = (32, 64, 96, 96, 128)
    code: aezoo.Count = 128
    resolution: aezoo.Count = 64
    warp: aezoo.NonNegative = 1.0
    dropout: aezoo.Fraction = 0.1
    smoothing: aezoo.Fraction = 0.1
    epochs: aezoo.Count | None = None
    batch_size: aezoo.Count = 128
    learning_rate: aezoo.Positive = 4e-3
    weight_decay: aezoo.NonNegative = 0.1

    @property
    def search_space(self) -> dict[str, Any]:
        return {
            "learning_rate": f"{self.learning_rate / 4:g}..{self.learning_rate * 3:g}",
            "warp": sorted({self.warp, 0.0, 0.5, 1.5}),
            "dropout": sorted({self.dropout, 0.0, 0.3}),
        }

    def build(self, spec: Spec, rngs: nnx.Rngs) -> ConvolutionalEncoder:
        return ConvolutionalEncoder(spec, self, rngs)

    def fit(self, data: Batch, ctx: Context) -> ConvolutionalEncoder:
        length = replace(_USUAL_LENGTH, epochs=self.epochs, batch_size=self.batch_size)
        model = ctx.train(
            initial_model(self, data, ctx),
            data,
            _muon(self.learning_rate, self.weight_decay),
            epochs=length.epochs_for(len(data.x)),
            batch_size=self.batch_size,
            schedule=_rise_and_fall,
        )
        _fit_closed_forms(model, data)
        return model


@cache  # the loop compiles once for each optimiser object
def _muon(rate: float, decay: float) -> optax.GradientTransformation:
    """Orthogonalised steps for the kernels, and Adam for all else."""
    kernel = optax.contrib.MuonDimensionNumbers(reduction_axis=(0, 1, 2), output_axis=3)

    def kernels(params: Any) -> Any:
        return jax.tree.map(lambda array: kernel if array.ndim == 4 else None, params)

    return optax.contrib.muon(
        rate,
        beta=0.9,
        weight_decay=decay,
        adam_weight_decay=decay,
        muon_weight_dimension_numbers=kernels,
        consistent_rms=0.2,
    )


def _rise_and_fall(progress: Array) -> Array:
    return jnp.minimum(progress / _WARMUP, (1 - progress) / (1 - _WARMUP))


def _fit_closed_forms(model: ConvolutionalEncoder, data: Batch) -> None:
    """Set the whitening, which has been the identity so far, and then the decoder."""
    rows = np.sort(np.random.default_rng(0).permutation(len(data.x))[:_CLOSED_FORM_ROWS])
    sample = data.take(rows)
    unit = aezoo.apply(model.encode, sample.x).astype(float)
    whitening = within_class_whitening(unit, sample.y)
    weights, offset = _ridge(unit @ whitening, aezoo.apply(model.reduce, sample.x))
    model.whitening.set_value(jax.device_put(whitening.astype(np.float32)))
    model.to_pixels.set_value(jax.device_put(weights.astype(np.float32)))
    model.mean_pixels.set_value(jax.device_put(offset[None].astype(np.float32)))


def within_class_whitening(z: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The matrix after which rows of unit length vary about equally every way within a class.

    The pooled covariance is shrunk towards a sphere, the more so the fewer rows there are.
    """
    count, width = z.shape
    means = np.zeros((labels.max() + 1, width))
    np.add.at(means, labels, z / np.bincount(labels)[labels, None])
    spread = z - means[labels]
    variances, axes = np.linalg.eigh(spread.T @ spread / count)
    floor = (_SHRINKAGE + width / count) * variances.mean() + 1e-4 / width
    return np.asarray(axes / np.sqrt(variances + floor) @ axes.T)


def _ridge(z: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights and the offset of a lightly penalised linear map from z to target."""
    mean = z.mean(axis=0)
    centred = z - mean
    scatter = centred.T @ centred
    scatter += (_RIDGE * scatter.diagonal().mean() + 1e-6) * np.eye(len(scatter))
    weights = np.tensordot(np.linalg.solve(scatter, centred.T).astype(target.dtype), target, 1)
    return weights, target.mean(axis=0) - np.tensordot(mean, weights, 1)
