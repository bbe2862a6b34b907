"""The fitted model: for each class, a weighted sum of a few experts' log densities."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from aezoo import Spec
from aezoo_plugins.mixture.pieces import Expert, Packed, joined, rows_by_class
from aezoo_plugins.mixture.scaling import FAR, Scaling, identity

_STRAY_PENALTY = 4.0


class Shared(NamedTuple):
    """What tuning chose, which stays frozen when classes come and go.

    A *member* is a scaling, a layout and a reading. Every class has a model in every member.
    """

    scalings: Scaling
    """Stacked, one a member."""
    layouts: Any
    readings: Any
    weights: Any
    least_reach: Any
    """(features,)"""


class Extents(NamedTuple):
    """How many rows each class had, and a box well clear of all of them."""

    counts: Any
    centres: Any
    reaches: Any


class Ensemble(nnx.Module):
    def __init__(
        self, expert: Expert, shape: tuple[int, ...], shared: Shared, extents: Extents, pack: Packed
    ) -> None:
        """`pack` holds the first class's model in each member, then the second's, and so on."""
        self.expert, self.shape = expert, shape
        self.scalings = _variables(shared.scalings._asdict())
        self.layouts, self.weights = _variable(shared.layouts), _variable(shared.weights)
        self.readings, self.least_reach = _variable(shared.readings), _variable(shared.least_reach)
        self.extents, self.pieces = _variables(extents._asdict()), _variables(pack.pieces)
        self.spans = _variable(pack.spans.reshape(len(extents.counts), -1, 2))

    @classmethod
    def unfitted(cls, expert: Expert, spec: Spec, pieces: Sequence[str]) -> Self:
        one = np.zeros(1, np.float32)
        pack = Packed(dict.fromkeys(pieces, one), np.zeros((1, 2), np.int32))
        shared = Shared(identity(1), one, one, one, one)
        return cls(expert, spec.input_shape, shared, Extents(one, one, one), pack)

    @classmethod
    def fitted(
        cls,
        expert: Expert,
        shared: Shared,
        x: np.ndarray,
        y: np.ndarray,
        rng: np.random.Generator,
    ) -> Self:
        shape, x = x.shape[1:], x.reshape(len(x), -1)
        classes = rows_by_class(y)
        packs = [
            expert.fit(_scaled(x, _member(shared.scalings, member)), classes, int(layout), rng)
            for member, layout in enumerate(shared.layouts)
        ]
        by_class = [
            Packed(pack.pieces, pack.spans[[index]])
            for index in range(len(classes))
            for pack in packs
        ]
        boxes = (_extent(x[rows], shared.least_reach) for rows in classes)
        extents = Extents(*(np.array(each, np.float32) for each in zip(*boxes, strict=True)))
        return cls(expert, shape, shared, extents, joined(by_class))

    @property
    def shared(self) -> Shared:
        arrays = (self.layouts, self.readings, self.weights, self.least_reach)
        scalings = Scaling(**_on_host(self.scalings))
        return Shared(scalings, *(np.asarray(each[...]) for each in arrays))

    def class_scores(self, x: Array) -> Array:
        """The log density plus the log of the class's count, which needs no other class."""
        counts = self.extents["counts"][...]
        return self._by_class(x, lambda index, density: density + jnp.log(counts[index]))

    def class_novelty(self, x: Array) -> Array:
        """Minus the log density, plus how far the row strays outside the class's box.

        The box catches a wild value in a column that the scalings squash or all but ignore.
        """
        flat = jnp.clip(x.reshape(len(x), -1), -FAR, FAR)
        centres, reaches = self.extents["centres"][...], self.extents["reaches"][...]
        total = self.weights[...].sum()

        def novelty(index: Array, density: Array) -> Array:
            strayed = jnp.max(jnp.abs(flat - centres[index][None]) / reaches[index][None], axis=1)
            return _STRAY_PENALTY * jnp.clip(strayed - 1, 0, 1e30) - density / total

        return self._by_class(x, novelty)

    def reconstruct_by_class(self, x: Array) -> Array:
        """As drawn by the member with the most weight."""
        pieces = _arrays(self.pieces)
        member = jnp.argmax(self.weights[...])
        scaling = _member(Scaling(**_arrays(self.scalings)), member)
        z = scaling.forward(x.reshape(len(x), -1))

        def redraw(span: Array) -> Array:
            return scaling.backward(self.expert.redraw(pieces, span, z, self.readings[...][member]))

        drawn = jax.lax.map(redraw, self.spans[...][:, member])
        return drawn.swapaxes(0, 1).reshape(len(x), -1, *self.shape)

    def select(self, classes: Sequence[int]) -> Self:
        return self._of([self._classes(classes)])

    def extend(self, other: Self) -> Self:
        return self._of([model._classes(range(len(model.spans))) for model in (self, other)])

    def _by_class(self, x: Array, finish: Callable[[Array, Array], Array]) -> Array:
        """(n, classes): `finish` of each class's index and its weighted log density."""
        pieces, spans, weights = _arrays(self.pieces), self.spans[...], self.weights[...]
        flat, readings = x.reshape(len(x), -1), self.readings[...]
        scaled = jax.lax.map(lambda each: each.forward(flat), Scaling(**_arrays(self.scalings)))

        def add_class(index: Array, found: Array) -> Array:
            def add_member(member: Array, density: Array) -> Array:
                score = self.expert.score(
                    pieces, spans[index, member], scaled[member], readings[member]
                )
                return density + weights[member] * score[0]

            density = jax.lax.fori_loop(0, len(weights), add_member, jnp.zeros(len(x), jnp.float32))
            return found.at[index].set(finish(index, density))

        # With the count hidden from the compiler, it can't unroll or fuse the loop, so a class runs
        # through the same instructions, and rounds the same way, whatever other classes there are.
        classes = jnp.sum(self.extents["counts"][...] > 0)
        found = jnp.zeros((len(spans), len(x)), jnp.float32)
        return jax.lax.fori_loop(0, classes, add_class, found).T

    def _classes(self, classes: Sequence[int]) -> tuple[Extents, Packed]:
        chosen = list(classes)
        extents = Extents(**{name: each[chosen] for name, each in _on_host(self.extents).items()})
        spans = np.asarray(self.spans[...])[chosen].reshape(-1, 2)
        return extents, Packed(_on_host(self.pieces), spans)

    def _of(self, groups: Sequence[tuple[Extents, Packed]]) -> Self:
        extents, packs = zip(*groups, strict=True)
        together = Extents(*map(np.concatenate, zip(*extents, strict=True)))
        return type(self)(self.expert, self.shape, self.shared, together, joined(packs))


def _extent(rows: np.ndarray, least_reach: np.ndarray) -> tuple[int, np.ndarray, np.ndarray]:
    centre = rows.mean(axis=0, dtype=np.float64)
    farthest = np.maximum(rows.max(axis=0) - centre, centre - rows.min(axis=0))
    return len(rows), centre, 1.25 * farthest + least_reach


def _scaled(x: np.ndarray, scaling: Scaling) -> np.ndarray:
    z, step = np.empty(x.shape, np.float32), max(2**18 // x.shape[1], 1)
    for start in range(0, len(x), step):
        z[start : start + step] = scaling.forward(x[start : start + step])
    return z


def _member(scalings: Scaling, member: Any) -> Scaling:
    return Scaling(*(each[member] for each in scalings))


def _variable(array: Any) -> nnx.Variable:
    return nnx.Variable(jax.device_put(array))


def _variables(arrays: dict[str, Any]) -> nnx.Dict:
    return nnx.Dict({name: _variable(array) for name, array in arrays.items()})


def _arrays(variables: nnx.Dict) -> dict[str, Array]:
    return {name: variable[...] for name, variable in variables.items()}


def _on_host(variables: nnx.Dict) -> dict[str, np.ndarray]:
    return {name: np.asarray(array) for name, array in _arrays(variables).items()}
