"""A weighted sum of a few density models for each class, as plain arrays.

    score(x, class) = Σ over members of weight · log p(scaling(encoding(x)) | the class's model)

The fields of these named tuples give the arrays their names in a model file.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple, Protocol, TypeVar

import jax
import numpy as np
from jax import Array

from aezoo.threads import usable_cores
from aezoo_plugins.mixture.class_rows import ClassRows
from aezoo_plugins.mixture.density import FEW_GAPS, ScaledRows, for_loop
from aezoo_plugins.mixture.encoding import Encoding
from aezoo_plugins.mixture.scaling import Scaling, Stretch

_MOST_THREADS, _VALUES_A_JOB = 8, 2**19
_BLOCK, _BLOCK_WITH_GAPS = 256, 32
"""So many rows stay in the processor's cache while every component passes over them."""

_Job = TypeVar("_Job")
_Done = TypeVar("_Done")


class Packed(NamedTuple):
    """The components of many class models, end to end, so that a small class costs little."""

    components: dict[str, Any]
    """Arrays with one entry a component: a local subspace, say, or a training row."""
    offsets: Any
    """(models, 2) where each model's components start and stop."""

    @classmethod
    def of(cls, components: dict[str, Any], sizes: Sequence[int] | np.ndarray) -> "Packed":
        stops = np.cumsum(sizes)
        return cls(components, np.stack([stops - sizes, stops], axis=1).astype(np.int32))

    @classmethod
    def joined(cls, packs: Sequence["Packed"]) -> "Packed":
        """The models that `packs` point to, in order, padded so that like sizes compile once."""
        sizes = np.concatenate([pack.offsets[:, 1] - pack.offsets[:, 0] for pack in packs])
        count = int(sizes.sum())
        step = max(2, 1 << max(count.bit_length() - 2, 0))
        components = {}
        for name, like in packs[0].components.items():
            components[name] = np.zeros((-(-count // step) * step, *like.shape[1:]), like.dtype)
            used = [pack.components[name][a:b] for pack in packs for a, b in pack.offsets]
            np.concatenate(used, out=components[name][:count])
        return cls.of(components, sizes)

    def take(self, models: Any) -> "Packed":
        return Packed(self.components, self.offsets[models])

    def own(self) -> dict[str, np.ndarray]:
        """The components of a single model."""
        return {name: each[slice(*self.offsets)] for name, each in self.components.items()}


class Family(Protocol):
    """A family of density models, one of which is fitted to each class's scaled rows.

    Each number of clusters takes a fit of its own. The two scoring parameters, such as the degrees
    of freedom and the variance floor, need no new fit, so one pass tries their whole grid.
    """

    @property
    def grid(self) -> np.ndarray:
        """(settings, 2) the scoring parameters to try."""

    def cluster_counts(self, rows: int, size: int) -> list[int]:
        """Those worth trying for a class of this many rows and coordinates."""

    def usual(self, rows: int, size: int) -> tuple[int, int]:
        """The indices of the cluster count and the parameters to use unless others do better."""

    def for_novelty(self, rows: int, size: int) -> tuple[int, np.ndarray]:
        """The cluster count and the parameters of a model that is tuned on nothing."""

    def fit(
        self,
        classes: Sequence[ClassRows],
        stretch: Stretch,
        one_hot: np.ndarray,
        clusters: int,
        rng: np.random.Generator,
    ) -> Packed:
        """One model for each of `classes`, whose rows are scaled and not yet stretched."""

    def merge(self, first: Packed, second: Packed, counts: np.ndarray, clusters: int) -> Packed:
        """One model from two of the same class, which were fitted to these (2,) counts of rows."""

    def score_grid(
        self, models: Packed, u: np.ndarray, stretch: Stretch, grid: np.ndarray, at_mode: bool
    ) -> np.ndarray:
        """(settings, models, n) as `score_samples`, but from NumPy rows before the stretch."""

    def score_samples(
        self, model: Packed, rows: ScaledRows, parameters: Array, at_mode: bool
    ) -> Array:
        """(n,) one model's log density a coordinate. For `at_mode`, see `density.likelihood`."""

    def reconstruct(self, model: Packed, rows: ScaledRows, parameters: Array) -> Array:
        """(n, coordinates) the nearest thing to each row that one model would produce."""

    def conditional_mean(
        self, model: Packed, rows: ScaledRows, parameters: Array
    ) -> tuple[Array, Array]:
        """The log density (n,), and the rows (n, coordinates) with each gap at its mean."""


def nearest_in_ratio(values: Sequence[float], wanted: float) -> int:
    return int(np.argmin(np.abs(np.log(np.divide(values, wanted)))))


class Member(NamedTuple):
    """One ensemble member: a scaling, a number of clusters a class, and two scoring parameters.

    Tuning chooses these, and they stay when classes are added or dropped.
    """

    scaling: Scaling
    clusters: Any
    parameters: Any
    weight: Any


class Ensemble(NamedTuple):
    encoding: Encoding
    members: Member
    """Stacked: each array has a first axis over the members."""
    models: Packed
    """The first class's model in each member, then the second's, and so on."""

    @classmethod
    def fit(
        cls,
        family: Family,
        encoding: Encoding,
        members: Sequence[Member],
        classes: Sequence[ClassRows],
        rng: np.random.Generator,
    ) -> "Ensemble":
        size = len(encoding.plain) + len(encoding.offsets)
        # Small classes are fitted together, in blocks. A job is one member's models of one block.
        ends = np.cumsum([len(own.rows) * size for own in classes]) // _VALUES_A_JOB
        blocks = [tuple(np.flatnonzero(ends == end).tolist()) for end in np.unique(ends)]
        jobs = [(member, block) for block in blocks for member in members]

        # A block's members are fitted one after another, so no other class need be in memory.
        @lru_cache(1)
        def encoded(block: tuple[int, ...]) -> list[ClassRows]:
            return [classes[i]._replace(rows=encoding(np.asarray(classes[i].rows))) for i in block]

        def fit(job: tuple[tuple[Member, tuple[int, ...]], np.random.Generator]) -> Packed:
            ((scaling, clusters, *_), block), rng = job
            scaled = [own._replace(rows=scaling.scale(own.rows)) for own in encoded(block)]
            return family.fit(scaled, scaling.stretch, encoding.one_hot, int(clusters), rng)

        packs = iter(in_threads(fit, zip(jobs, rng.spawn(len(jobs)), strict=True)))
        by_class = []
        for block in blocks:
            own = [next(packs) for _ in members]
            by_class += [pack.take([index]) for index in range(len(block)) for pack in own]
        axes = max(len(member.scaling.stretch.gains) for member in members)
        padded = [member._replace(scaling=member.scaling.padded(axes)) for member in members]
        return cls(
            encoding, jax.tree.map(lambda *each: np.stack(each), *padded), Packed.joined(by_class)
        )

    @property
    def size(self) -> int:
        """How many members it has."""
        return len(self.members.weight)

    @property
    def classes(self) -> int:
        return len(self.models.offsets) // self.size

    def member(self, index: Any) -> Member:
        return jax.tree.map(lambda each: each[index], self.members)

    def model(self, label: Any, member: Any) -> Packed:
        return self.models.take(label * self.size + member)

    def refit(
        self, family: Family, classes: Sequence[ClassRows], rng: np.random.Generator
    ) -> "Ensemble":
        members = [self.member(index) for index in range(self.size)]
        return self.fit(family, self.encoding, members, classes, rng) if members else self

    def emptied(self) -> "Ensemble":
        """An ensemble of no members."""
        return jax.tree.map(lambda each: np.array(each[:0]), self)

    def select(self, classes: Sequence[int]) -> "Ensemble":
        models = np.add.outer(np.multiply(classes, self.size), np.arange(self.size)).ravel()
        return self._with(self.models.take(models))

    def extend(self, other: "Ensemble") -> "Ensemble":
        return self._with(self.models, other.models)

    def merge(self, family: Family, other: "Ensemble", counts: np.ndarray) -> "Ensemble":
        """`counts` is (classes, 2): the rows behind each class's model, here and in `other`."""

        def merge(model: int) -> Packed:
            label, member = divmod(model, self.size)
            both = self.models.take(model), other.models.take(model)
            return family.merge(*both, counts[label], int(self.members.clusters[member]))

        return self._with(*map(merge, range(len(self.models.offsets))))

    def _with(self, *packs: Packed) -> "Ensemble":
        return self._replace(models=Packed.joined(packs)) if self.size else self

    def most_gaps(self, missing: np.ndarray) -> int:
        """A bound on a row's missing coordinates, rounded up so that many rows share a program."""
        if not self.size:
            return 0
        encoded = self.encoding(np.where(missing, np.float32(np.nan), np.float32(0)))
        gaps = np.isnan(self.member(0).scaling.scale(encoded))
        most = max(int(gaps.sum(axis=1).max()), 1)
        return min([gaps.shape[1], *(tier for tier in (1, 4, 8, 16, FEW_GAPS) if most <= tier)])

    def score_samples(
        self, family: Family, x: Any, most_gaps: int = 0, *, at_mode: bool = False
    ) -> Any:
        """(n, classes) each class's log densities, summed over the members with their weights.

        With NumPy's arrays nothing is compiled, and a row may have any number of gaps.
        """
        xp, block = x.__array_namespace__(), _BLOCK_WITH_GAPS if most_gaps > 4 else _BLOCK
        if xp is not np and len(x) > block and not len(x) % block:
            score = partial(self.score_samples, family, most_gaps=most_gaps, at_mode=at_mode)
            return jax.lax.map(score, x.reshape(-1, block, x.shape[1])).reshape(len(x), -1)
        encoded = self.encoding(x)

        def add_member(index: Any, total: Any) -> Any:
            scaling, _, parameters, weight = self.member(index)
            u = scaling.scale(encoded)
            if xp is np:
                models = self.model(np.arange(self.classes), index)
                scores = family.score_grid(models, u, scaling.stretch, parameters[None], at_mode)
                return total + weight * scores[0]
            rows = ScaledRows.of(u, scaling.stretch, most_gaps)

            def add_class(label: Array, total: Array) -> Array:
                score = family.score_samples(self.model(label, index), rows, parameters, at_mode)
                return total.at[label].add(weight * score)

            # With the count hidden from the compiler, it can't unroll or fuse the loop. So a class
            # meets the same instructions, and rounds alike, whatever other classes there are.
            classes = xp.sum(self.models.offsets[:, 1] > 0) // self.size
            return for_loop(0, classes, add_class, total)

        return for_loop(0, self.size, add_member, xp.zeros((self.classes, len(x)), xp.float32)).T


def in_threads(work: Callable[[_Job], _Done], jobs: Iterable[_Job]) -> list[_Done]:
    """NumPy lets go of the interpreter's lock, so the jobs share out the cores."""
    return list(_threads(os.getpid()).map(work, jobs))


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """Kept for the life of a process: malloc holds on to freed memory for each new thread.

    With the new threads of `threaded_map`, a fit on 6,000 columns took 720 MB in place of 460.
    """
    return ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS))
