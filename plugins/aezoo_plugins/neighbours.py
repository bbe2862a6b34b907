"""A 2-D embedding that needs no labels: a parametric t-SNE whose network is a set of landmarks.

A row is projected on its principal axes, and then gets a blend of its near landmarks' positions.
"""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from annotated_types import Ge, Le
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Context, Spec

_LLOYD_STEPS, _PAIRS_MEASURED = 6, 20_000
_GAIN = 30.0
"""A map is tens of units across, and Adam moves every weight at about the same pace."""
_LEAST_SQUARE = 1e-3
"""Added to squared distances, well above their rounding, so that no weight is infinite."""
_REACH = 2.0
"""On the map, landmarks about this near to each other blend, and farther ones compete."""
_FIRST_SHARPNESS, _SETTLING_STEPS = 8.0, 4
_EARLY = 0.4
"""The share of the steps over which attraction falls to its final strength."""
_USUAL_TRAINING = aezoo.Training(usual_epochs=10, least_steps=1500, warmup=0.02)
_LEAST_ROWS_A_LANDMARK = 4


def blurred_axes(x: np.ndarray, components: int, blur: float) -> np.ndarray:
    """(features, components): the principal axes, after a blur if the rows are pictures."""
    shape, axes = x.shape[1:], np.asarray(aezoo.principal_axes(x, components)[1])
    if len(shape) != 3:
        return axes
    from scipy.ndimage import gaussian_filter  # every command loads every plugin

    # A blur is symmetric, so blurring the axes does the same as blurring every picture.
    sigma = blur * min(shape[:2])
    return gaussian_filter(axes.reshape(*shape, -1), (sigma, sigma, 0, 0)).reshape(axes.shape)


def nearest_pairs(points: np.ndarray, neighbours: int) -> tuple[np.ndarray, np.ndarray]:
    """Indices of each point, repeated, and of its nearest other points."""
    # Every run loads every plugin, and this import takes over a second.
    from sklearn.neighbors import NearestNeighbors

    nearest = NearestNeighbors(n_neighbors=neighbours).fit(points).kneighbors(return_distance=False)
    return np.arange(len(points), dtype=np.int32).repeat(neighbours), nearest.ravel().astype("i4")


def k_means(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, components) centres after a few of Lloyd's steps.

    scikit-learn's KMeans sums over threads in no fixed order, so a seed would not fix its result.
    """
    from sklearn.metrics import pairwise_distances_argmin

    centres = points[rng.choice(len(points), count, replace=False)]
    for _ in range(_LLOYD_STEPS):
        nearest = pairwise_distances_argmin(points, centres)
        # Counting the old centre as a member keeps one that no point chose.
        np.add.at(centres, nearest, points)
        centres /= 1 + np.bincount(nearest, minlength=count)[:, None]
    return centres


def neighbour_distance(points: np.ndarray, heads: np.ndarray, tails: np.ndarray) -> float:
    """The median distance between paired points, as a root mean square over the components."""
    some = slice(None, None, 1 + len(heads) // _PAIRS_MEASURED)
    squares = np.mean((points[heads[some]] - points[tails[some]]) ** 2, axis=1)
    return float(np.sqrt(np.median(squares)))


def cauchy_kernel(a: Array, b: Array) -> Array:
    """(len(a), len(b)) values of 1 / (1 + d^2) between positions."""
    # A sum over the few dimensions fuses into one pass, where a three-way array would not.
    return 1 / sum(
        ((i[:, None] - j[None]) ** 2 for i, j in zip(a.T, b.T, strict=True)), jnp.ones(())
    )


class LandmarkMap(nnx.Module):
    """A normalised radial basis network, whose weights fall as a learned power of the distance.

    A power law has no scale of its own, so it suits dense and sparse regions alike.
    """

    def __init__(self, spec: Spec, components: int, dimensions: int, levelling: float) -> None:
        self.levelling = levelling if len(spec.input_shape) == 3 else 0.0
        self.axes = nnx.Variable(jnp.zeros((spec.features, components)))
        self.origin, self.scale = nnx.Variable(jnp.zeros(components)), nnx.Variable(jnp.ones(()))
        self.noise = nnx.Variable(jnp.zeros(()))
        self.log_sharpness = nnx.Param(np.log(np.float32(_FIRST_SHARPNESS)) * jnp.ones(()))
        self.start_from(np.zeros((1, components)), np.zeros((1, dimensions)))

    def start_from(self, centres: np.ndarray, positions: np.ndarray) -> None:
        self.centres = nnx.Param(jnp.asarray(centres))
        self.positions = nnx.Param(jnp.asarray(positions / _GAIN))
        self.bias = nnx.Param(jnp.zeros(len(centres)))

    def project(self, x: Array) -> Array:
        points = x.reshape(len(x), -1) @ self.axes[...]
        if self.levelling:
            points /= (jnp.sum(points**2, axis=1, keepdims=True) + 1e-6) ** (self.levelling / 2)
        return (points - self.origin[None]) / self.scale[...]

    def weights(self, points: Array, noise_variance: Array | float = 0.0) -> Array:
        """(n, landmarks) exp(bias) / (d² + noise_variance)^sharpness, over its row's largest."""
        centres = self.centres[...]
        squares = jnp.sum(points**2, axis=1)[:, None] + jnp.sum(centres**2, axis=1)[None]
        distances = (
            jnp.maximum(squares - 2 * points @ centres.T, 0) + noise_variance + _LEAST_SQUARE
        )
        logits = self.bias[None] - jnp.exp(self.log_sharpness[...]) * jnp.log(distances)
        return jnp.exp(logits - jax.lax.stop_gradient(logits.max(axis=1, keepdims=True)))

    def blend(self, weights: Array) -> Array:
        return _GAIN * (weights @ self.positions[...]) / weights.sum(axis=1, keepdims=True)

    def encode(self, x: Array) -> Array:
        points = self.project(x)
        # Training saw distances lengthened by its noise. Without that, rows would pile up on
        # their nearest landmarks.
        weights = self.weights(points, noise_variance=points.shape[1] * self.noise[...] ** 2)
        position = self.blend(weights)
        # A row torn between two clusters would land in the gap, among strangers. Each of these
        # steps lowers the sum of weight * log(reach^2 + d^2), drawing it to the likelier one.
        for _ in range(_SETTLING_STEPS):
            nearness = cauchy_kernel(position / _REACH, _GAIN / _REACH * self.positions[...])
            position = self.blend(weights * nearness)
        return position


def contrastive_loss(heads: Array, tails: Array, others: Array, attraction: Array) -> Array:
    """(n,) -attraction log q(head, its tail) + log mean q(any two heads), for q = 1 / (1 + d^2).

    `heads` and `tails` are (n, dimensions). `others` is (n, n): which heads are different rows.
    """
    crowding = jnp.mean(others * cauchy_kernel(heads, heads))
    return attraction * jnp.log1p(jnp.sum((heads - tails) ** 2, axis=1)) + jnp.log(crowding + 1e-9)


class _Layout(nnx.Module):
    """The map in training, with the rows that it must not keep. A batch is pairs of row numbers."""

    def __init__(
        self, model: LandmarkMap, points: np.ndarray, attraction: tuple[float, float], steps: int
    ) -> None:
        self.model, self.points = model, nnx.Variable(jnp.asarray(points))
        self.attraction, self.steps = attraction, steps
        self.step = nnx.Variable(jnp.zeros((), int))

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> Array:
        points = self.points[jnp.concatenate([batch.x, batch.target])]
        draws = jax.random.normal(aezoo.fast_key(rngs.noise()), points.shape)
        points += self.model.noise[...] * draws
        heads, tails = jnp.split(self.model.blend(self.model.weights(points)), 2)
        self.step[...] += 1
        first, last = self.attraction
        attraction = first + (last - first) * jnp.minimum(self.step[...] / (_EARLY * self.steps), 1)
        return contrastive_loss(heads, tails, batch.x[:, None] != batch.x[None], attraction)


@dataclass(frozen=True)
class NeighbourEmbedding:
    """A label-free map that keeps neighbours together, and places new rows without refitting.

    It lowers t-SNE's loss in its contrastive form (Damrich et al., 2023): a row attracts its
    nearest rows, and repels the rest of its batch. What is trained is a set of landmarks, each
    with a place among the rows and a position on the map. A row gets a blend of the positions of
    the landmarks near it, so a row unlike any that it was fitted on still lands inside the map.

    Attributes:
        dimensions: Of the map.
        neighbours: The nearest rows that attract each row, and at most a quarter of all rows.
        components: Rows are compared along this many principal axes.
        blur: Pictures are compared after a Gaussian blur, of this share of their shorter side.
        levelling: Pictures are then divided by this power of their norm, so that shape counts for
            more than brightness. At 0 they are left as they are.
        landmarks: More give finer detail. There is at most one for every four rows, not counting
            those that a subject repeats.
        noise: On the rows in training, as a share of the usual distance between neighbours.
        early_attraction: Strong attraction at the start lets each cluster gather in one piece.
        attraction: Its final strength. 1 is t-SNE; about 4 gives tight clusters, as UMAP does.
        most_rows: Larger data is sampled down to this, which bounds the fit's time and memory.
        epochs: Passes over the pairs of neighbours. Unset, it is 10, or enough for 1,500 steps.
        batch_size: Pairs in a step.
        learning_rate: Adam's peak learning rate.
    """

    model: ClassVar = LandmarkMap
    reads_in_batches: ClassVar = True

    dimensions: Annotated[int, Ge(1), Le(32)] = 2
    neighbours: Annotated[int, Ge(1), Le(200)] = 10
    components: aezoo.Count = 50
    blur: aezoo.Fraction = 0.03
    levelling: aezoo.Fraction = 0.7
    landmarks: Annotated[int, Ge(2), Le(65_536)] = 1024
    noise: aezoo.NonNegative = 1.0
    # Below 1, the loss would fall without end as the map grew.
    early_attraction: Annotated[float, Ge(1)] = 4.0
    attraction: Annotated[float, Ge(1)] = 1.3
    most_rows: aezoo.Count = 100_000
    epochs: aezoo.Count | None = None
    batch_size: Annotated[int, Ge(2), Le(8192)] = 512
    learning_rate: aezoo.Positive = 2e-2

    @property
    def search_space(self) -> dict[str, Any]:
        return {
            "neighbours": sorted({self.neighbours, 5, 15, 30}),
            "noise": sorted({self.noise, 0.5, 2.0}),
        }

    def build(self, spec: Spec, rngs: nnx.Rngs) -> LandmarkMap:
        components = min(self.components, spec.features)
        return LandmarkMap(spec, components, self.dimensions, self.levelling)

    def fit(self, data: Batch, ctx: Context) -> LandmarkMap:
        model, x = self.build(ctx.spec, ctx.rngs), data.x
        rng = np.random.default_rng(np.asarray(jax.random.key_data(ctx.rngs.rows())))
        # Among one subject's repeats, a landmark would be that very row.
        if len(once := aezoo.without_repeats(x, ctx.subjects(data))) < len(x):
            x = x[once]
        if len(x) > self.most_rows:
            aezoo.log.info("The map is learned from %d of the %d rows.", self.most_rows, len(x))
            x = x[rng.choice(len(x), self.most_rows, replace=False)]
        model.axes[...] = blurred_axes(x, model.axes.shape[1], self.blur)
        if len(x) == 1:
            return model
        points = aezoo.apply(model.project, x)
        origin = points.mean(axis=0, dtype=float).astype(np.float32)
        scale = np.std(points - origin) or np.float32(1)
        model.origin[...], model.scale[...], points = origin, scale, (points - origin) / scale
        count = min(self.landmarks, max(2, len(x) // _LEAST_ROWS_A_LANDMARK))
        centres = k_means(points, count, rng)
        # Starting from the leading axes gives the map the data's own large-scale arrangement.
        positions = rng.normal(0, 0.03, (count, self.dimensions))
        positions[:, : centres.shape[1]] += 1.5 * centres[:, : self.dimensions]
        model.start_from(centres, positions)
        self._lay_out(model, points, ctx)
        return model

    def _lay_out(self, model: LandmarkMap, points: np.ndarray, ctx: Context) -> None:
        heads, tails = nearest_pairs(points, min(self.neighbours, max(1, len(points) // 4)))
        training = replace(
            _USUAL_TRAINING,
            epochs=self.epochs,
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
        )
        steps = training.epochs_for(len(heads)) * math.ceil(len(heads) / self.batch_size)
        model.noise[...] = self.noise * neighbour_distance(points, heads, tails)
        attraction = (self.early_attraction, self.attraction)
        layout = _Layout(model, points, attraction, steps)
        training.train(layout, Batch(heads, None, tails), ctx)


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"neighbours": NeighbourEmbedding}
