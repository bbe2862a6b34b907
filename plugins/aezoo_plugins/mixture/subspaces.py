"""A class as a mixture of probabilistic PCA models, with Student's t tails."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import aezoo
from aezoo.training.local_pca import Components, kmeans, local_pca, partitions
from aezoo.training.merging import merged
from aezoo_plugins.mixture.class_rows import ClassRows
from aezoo_plugins.mixture.density import (
    FEW_GAPS,
    MANY_GAPS,
    PLAIN,
    Likelihood,
    ScaledRows,
    closeness,
    completed,
    for_loop,
    likelihood,
    precision_times,
    variance_ratios,
)
from aezoo_plugins.mixture.ensemble import Packed, nearest_in_ratio
from aezoo_plugins.mixture.scaling import Stretch

_USUAL_ROWS, _USUAL_FLOOR = 100, 0.15
"""The default candidate has about so many rows a cluster, and this floor."""
_NOVELTY_ROWS, _NOVELTY_CLUSTERS, _NOVELTY_PARAMETERS = 50, 32, (4.0, 0.05)
_SMALL_MODEL = 2**19
_SHARING_ROWS = 16
"""So many rows with the same gaps share one inverse, which saves a quarter of a long `explain`."""
_VALUES_AT_ONCE, _LEAST_ROWS = 2**18, 64
_FEW_ROWS, _AT_ONCE = 32, 24
_CANDIDATES = 4


@dataclass(frozen=True)
class Subspaces:
    """A `Family` whose scoring parameters are the degrees of freedom and a variance floor."""

    cells: tuple[int, ...]
    floors: tuple[float, ...]
    rank: int
    restarts: int
    tails: tuple[float | Literal["plain"], ...]
    cell_rows: int

    @property
    def grid(self) -> np.ndarray:
        freedoms = (PLAIN if tail == "plain" else tail for tail in self.tails)
        return np.array(list(product(freedoms, self.floors)), np.float32)

    def cluster_counts(self, rows: int, size: int) -> list[int]:
        fewest, *others = sorted(set(self.cells))
        return [
            fewest,
            *(k for k in others if rows >= 0.75 * k**1.5 and self._affordable(k, rows, size)),
        ]

    def _affordable(self, clusters: int, rows: int, size: int) -> bool:
        """Many subspaces of many coordinates would make a model far larger than its data."""
        axes = clusters * self.restarts * min(self.rank, size)
        return axes * size <= _SMALL_MODEL or axes <= 2 * rows

    def usual(self, rows: int, size: int) -> tuple[int, int]:
        clusters = nearest_in_ratio(self.cluster_counts(rows, size), rows / _USUAL_ROWS)
        return clusters, nearest_in_ratio(self.floors, _USUAL_FLOOR)

    def for_novelty(self, rows: int, size: int) -> tuple[int, np.ndarray]:
        counts = range(2, min(_NOVELTY_CLUSTERS, rows // _NOVELTY_ROWS) + 1)
        clusters = max((k for k in counts if self._affordable(k, rows, size)), default=1)
        return clusters, np.array(_NOVELTY_PARAMETERS, np.float32)

    def fit(
        self,
        classes: Sequence[ClassRows],
        stretch: Stretch,
        one_hot: np.ndarray,
        clusters: int,
        rng: np.random.Generator,
    ) -> Packed:
        found, sizes, first = [], [], 0
        for own in classes:
            every = np.arange(len(own.rows))
            weighted = [(first + every, own.weights_in(every))]
            if (count := min(clusters, len(every) // self.cell_rows)) > 1:
                # Clusters overlap. If a row weighed the same in each, then the difference of two
                # that share all rows but one would be that row.
                weighted = [
                    (first + rows, own.weights_in(rows) * (0.5 + rng.random(len(rows), np.float32)))
                    for rows in kmeans(stretch(own.rows), count, self.restarts, rng)
                ]
            found += weighted
            sizes.append(len(weighted))
            first += len(every)
        u = np.concatenate([each.rows for each in classes])
        components = local_pca(u, found, min(self.rank, u.shape[1]), stretch.__call__, one_hot)
        # One row says nothing of its class's spread, so it gets the usual one, which is 1.
        components.rest[[len(rows) == 1 for rows, _ in found]] = 1
        owners = np.repeat(np.arange(len(sizes)), sizes)
        components.weights[:] /= np.bincount(owners, components.weights)[owners]
        return Packed.of(components._asdict(), sizes)

    def merge(self, first: Packed, second: Packed, counts: np.ndarray, clusters: int) -> Packed:
        """It gets as many components as a fit to all the rows would, or more.

        A fit to many more rows would also choose more clusters, so they grow as the cube root.
        """
        mixtures, rows = [Components(**each.own()) for each in (first, second)], int(counts.sum())
        clusters = min(clusters, rows // self.cell_rows)
        grown = round(len(mixtures[0].weights) * (rows / counts[0]) ** (1 / 3))
        most = max(clusters * partitions(rows, self.restarts), grown) if clusters > 1 else 1
        both = merged(mixtures[0], mixtures[1], counts[1] / rows, most)
        return Packed.of(both._asdict(), [len(both.weights)])

    def score_grid(
        self, models: Packed, u: np.ndarray, stretch: Stretch, grid: np.ndarray, at_mode: bool
    ) -> np.ndarray:
        scores = np.empty((len(grid), len(models.offsets), len(u)), np.float32)
        for alike, most, same in _by_gaps(np.isnan(u)):
            # Rows and components go in blocks whose largest array stays within the cache.
            own, rank = 1 if same else most, min(self.rank, u.shape[1])
            width = max(u.shape[1], len(grid)) * (1 + own) + rank * own * min(own, 4)
            step = max(_LEAST_ROWS // (1 + own), _VALUES_AT_ONCE // (4 * width), 1)
            for part in np.array_split(alike, -(-len(alike) // step)):
                rows = jax.tree.map(np.ascontiguousarray, ScaledRows.of(u[part], stretch, most))
                block = max(1, _VALUES_AT_ONCE // (width * len(part)))
                for index, (start, stop) in enumerate(models.offsets):
                    blocks = (slice(a, min(a + block, stop)) for a in range(start, stop, block))
                    parts = (_components(models, each) for each in blocks)
                    densities = [likelihood(each, rows, grid, at_mode=at_mode)[0] for each in parts]
                    scores[:, index, part] = _log_sum(np.concatenate(densities))
        return scores / u.shape[1]

    def score_samples(
        self, model: Packed, rows: ScaledRows, parameters: Array, at_mode: bool
    ) -> Array:
        def add(total: Array, _: Components, found: Likelihood) -> Array:
            return jnp.logaddexp(total, found.log_density[0, 0])

        nothing = jnp.full(rows.z.shape[1], -jnp.inf, jnp.float32)
        if len(nothing) < _FEW_ROWS:
            return _several_at_once(nothing, model, rows, parameters, at_mode) / rows.z.shape[0]
        return _over_components(add, nothing, model, rows, parameters, at_mode) / rows.z.shape[0]

    def reconstruct(self, model: Packed, rows: ScaledRows, parameters: Array) -> Array:
        """The projection on the likeliest subspace, kept within two deviations on each axis."""
        xp = rows.z.__array_namespace__()

        def better(best: tuple[Array, Array], one: Components, found: Likelihood) -> Any:
            density, variances, axes = found.log_density[0, 0], one.variances.T, one.axes[0]
            # The posterior mean of probabilistic PCA shrinks each coordinate towards the centre.
            kept, reach = variances / (variances + parameters[1]), 2 * xp.sqrt(variances)
            along = xp.clip(axes @ found.completed()[0] * kept, -reach, reach)
            drawn = xp.where((density > best[0])[None], one.means.T + axes.T @ along, best[1])
            return xp.maximum(density, best[0]), drawn

        start = xp.full(rows.z.shape[1], -xp.inf, rows.z.dtype), rows.z
        return _over_components(better, start, model, rows, parameters)[1].T

    def conditional_mean(
        self, model: Packed, rows: ScaledRows, parameters: Array
    ) -> tuple[Array, Array]:
        def add(sofar: tuple[Array, Array], one: Components, found: Likelihood) -> Any:
            return weighted_mean(
                sofar, (found.log_density[0, 0], (one.means.T + found.completed()[0]).T)
            )

        xp = rows.z.__array_namespace__()
        start = xp.full(rows.z.shape[1], -xp.inf, rows.z.dtype), rows.z.T
        return _over_components(add, start, model, rows, parameters)


@dataclass(frozen=True)
class SmallSubspaces(Subspaces):
    """A detector's mixture, of so many components that gaps are filled and not marginalised."""

    def score_grid(
        self, models: Packed, u: np.ndarray, stretch: Stretch, grid: np.ndarray, at_mode: bool
    ) -> np.ndarray:
        if not (gaps := np.isnan(u).any(axis=1)).any():
            return super().score_grid(models, u, stretch, grid, at_mode)
        rows, whole, scores = ScaledRows.of(u[gaps], stretch, MANY_GAPS), u.copy(), []
        for index in range(len(models.offsets)):
            whole[gaps] = stretch.inverse(_filled(models.take(index), rows, grid[0]).z.T)
            scores.append(super().score_grid(models.take([index]), whole, stretch, grid, at_mode))
        return np.concatenate(scores, axis=1)

    def score_samples(
        self, model: Packed, rows: ScaledRows, parameters: Array, at_mode: bool
    ) -> Array:
        return super().score_samples(model, _filled(model, rows, parameters), parameters, at_mode)

    def reconstruct(self, model: Packed, rows: ScaledRows, parameters: Array) -> Array:
        return super().reconstruct(model, _filled(model, rows, parameters), parameters)

    def conditional_mean(
        self, model: Packed, rows: ScaledRows, parameters: Array
    ) -> tuple[Array, Array]:
        """Where the gaps are few, the mean over all components is worth its cost."""
        rows = _filled(model, rows, parameters) if rows.directions is None else rows
        return super().conditional_mean(model, rows, parameters)


def _filled(model: Packed, rows: ScaledRows, parameters: Any) -> ScaledRows:
    """Each row with the gaps that are likeliest under any of its few nearest components."""
    if rows.missing is None:
        return rows
    xp, (start, stop) = rows.z.__array_namespace__(), model.offsets
    means, floor = model.components["means"], parameters[1]
    turns = xp.minimum(stop - start, _CANDIDATES)
    if xp is np:
        nearest = start + np.argpartition(-closeness(rows, means[start:stop]), turns - 1)
    else:  # where the bounds are not known in compiling
        places = xp.arange(len(means))[None]
        near = xp.where((places >= start) & (places < stop), closeness(rows, means), -xp.inf)
        nearest = jax.lax.top_k(near, min(_CANDIDATES, len(means)))[1]

    def try_next(turn: Any, state: tuple[Any, Any]) -> tuple[Any, Any]:
        (least, best), index = state, nearest[:, turn]
        own = _components(model, index)
        ratios, noise = variance_ratios(own, floor)[:, 0], own.rest + floor
        factors = own.axes * xp.sqrt(1 - 1 / ratios)[..., None]
        z = completed(rows, own.means, factors)
        steps = z - own.means
        distance = xp.sum(steps * precision_times(factors, steps), axis=1)
        deviance = distance / noise + xp.log(ratios).sum(axis=1) + z.shape[1] * xp.log(noise)
        better = deviance < least
        return xp.where(better, deviance, least), xp.where(better[:, None], z, best)

    state = xp.full(len(nearest), xp.inf, rows.z.dtype), rows.z.T
    return ScaledRows(for_loop(0, turns, try_next, state)[1].T, rows.stretch)


def _components(models: Packed, index: Any) -> Components:
    return Components(**{name: each[index] for name, each in models.components.items()})


def _by_gaps(missing: np.ndarray) -> Iterator[tuple[np.ndarray, int, bool]]:
    """Rows to score together, a bound on their gaps, and whether all have the very same gaps."""
    gaps = missing.sum(axis=1)
    tiers = 2 ** np.ceil(np.log2(np.maximum(gaps, 1))) * (gaps > 0)
    tiers = np.minimum(tiers, min(gaps.max(initial=0), MANY_GAPS))
    if len(few := np.flatnonzero((gaps > 0) & (gaps <= FEW_GAPS))) >= _SHARING_ROWS:
        (patterns,) = aezoo.row_identities(missing[few])
        for pattern in np.flatnonzero(np.bincount(patterns) >= _SHARING_ROWS):
            rows = few[patterns == pattern]
            tiers[rows] = -1
            yield rows, int(gaps[rows[0]]), True
    for most in np.unique(tiers[tiers >= 0]):
        yield np.flatnonzero(tiers == most), int(most), False


def weighted_mean(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
    """Merge two pairs of log weights (n,) and means (n, size)."""
    xp = first[0].__array_namespace__()
    total = xp.logaddexp(first[0], second[0])
    share = xp.exp(second[0] - total)[:, None]
    return total, first[1] * (1 - share) + second[1] * share


def _over_components(
    step: Callable[[Any, Components, Likelihood], Any],
    start: Any,
    model: Packed,
    rows: ScaledRows,
    parameters: Array,
    at_mode: bool = False,
) -> Any:
    """Pass over one model's components, one at a time, so that memory does not grow with them."""

    def visit(index: Array, state: Any) -> Any:
        one = Components(**{name: each[index][None] for name, each in model.components.items()})
        return step(state, one, likelihood(one, rows, parameters[None], at_mode=at_mode))

    return for_loop(model.offsets[0], model.offsets[1], visit, start)


def _several_at_once(
    total: Array, model: Packed, rows: ScaledRows, parameters: Array, at_mode: bool
) -> Array:
    """Add one model's components to the log densities `total`, many in each step.

    For a few rows, as in an exported file, the steps of a loop cost more than the sums in them.
    """
    start, stop = model.offsets

    def add(step: Array, total: Array) -> Array:
        places = start + step * _AT_ONCE + np.arange(_AT_ONCE, dtype=np.int32)
        held = jnp.minimum(places, stop - 1)
        some = _components(model, held)
        found = likelihood(some, rows, parameters[None], at_mode=at_mode).log_density[:, 0]
        logs = jnp.concat([total[None], jnp.where((places < stop)[:, None], found, -jnp.inf)])
        highest = logs.max(axis=0, keepdims=True)
        return (highest + jnp.log(jnp.exp(logs - highest).sum(axis=0, keepdims=True)))[0]

    return for_loop(0, jax.lax.div(stop - start + _AT_ONCE - 1, np.int32(_AT_ONCE)), add, total)


def _log_sum(logs: np.ndarray) -> np.ndarray:
    """Over the first axis, in place. SciPy's `logsumexp` would add a tenth to a large fit."""
    highest = logs.max(axis=0)
    logs -= highest
    # Far smaller terms would be denormal numbers, which are slow.
    return highest + np.log(np.exp(logs.clip(-40, None, out=logs), out=logs).sum(axis=0))
