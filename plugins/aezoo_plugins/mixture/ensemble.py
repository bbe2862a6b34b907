"""A weighted sum of a few density models for each class, as plain arrays."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax import Array

from aezoo.training.inference import usable_cores
from aezoo_plugins.mixture.class_models import ClassModel, Packed
from aezoo_plugins.mixture.class_rows import ClassRows
from aezoo_plugins.mixture.coordinates import Encoding
from aezoo_plugins.mixture.density import FEW_GAPS, Rows
from aezoo_plugins.mixture.loops import fold
from aezoo_plugins.mixture.scaling import Scaling

_MOST_THREADS, _VALUES_A_JOB = 8, 2**19
_BLOCK, _BLOCK_WITH_GAPS = 256, 32
"""So many rows stay in the processor's cache while every component passes over them."""

_Job = TypeVar("_Job")
_Done = TypeVar("_Done")


class Member(NamedTuple):
    """One model of every class. Tuning chose all this, and it stays when classes come and go."""

    scaling: Scaling
    clusters: Any
    parameters: Any
    """The class model's two scoring parameters."""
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
        kind: ClassModel,
        encoding: Encoding,
        members: Sequence[Member],
        classes: Sequence[ClassRows],
        rng: np.random.Generator,
    ) -> "Ensemble":
        size = len(encoding.plain) + len(encoding.offsets)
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
            return kind.fit(scaled, scaling.stretch, encoding.one_hot, int(clusters), rng)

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
        self, kind: ClassModel, classes: Sequence[ClassRows], rng: np.random.Generator
    ) -> "Ensemble":
        members = [self.member(index) for index in range(self.size)]
        return self.fit(kind, self.encoding, members, classes, rng) if members else self

    def emptied(self) -> "Ensemble":
        """An ensemble of no members."""
        return jax.tree.map(lambda each: np.array(each[:0]), self)

    def select(self, classes: Sequence[int]) -> "Ensemble":
        models = np.add.outer(np.multiply(classes, self.size), np.arange(self.size)).ravel()
        return self._with(self.models.take(models))

    def extend(self, other: "Ensemble") -> "Ensemble":
        return self._with(self.models, other.models)

    def _with(self, *packs: Packed) -> "Ensemble":
        return self._replace(models=Packed.joined(packs)) if self.size else self

    def most_gaps(self, missing: np.ndarray) -> int:
        """A bound on a row's missing coordinates, rounded up so that many rows share a program."""
        if not self.size:
            return 0
        encoded = self.encoding(np.where(missing, np.float32(np.nan), np.float32(0)))
        gaps = np.isnan(self.member(0).scaling.scale(encoded))
        most = max(int(gaps.sum(axis=1).max()), 1)
        return min(
            next((tier for tier in (1, 4, 8, 16, FEW_GAPS) if most <= tier), gaps.shape[1]),
            gaps.shape[1],
        )

    def score_samples(
        self, kind: ClassModel, x: Any, most_gaps: int = 0, *, at_best: bool = False
    ) -> Any:
        """(n, classes) each class's log densities, summed over the members with their weights.

        With NumPy's arrays nothing is compiled, and a row may have any number of gaps.
        """
        xp, block = x.__array_namespace__(), _BLOCK_WITH_GAPS if most_gaps > 4 else _BLOCK
        if xp is not np and len(x) > block and not len(x) % block:
            score = partial(self.score_samples, kind, most_gaps=most_gaps, at_best=at_best)
            return jax.lax.map(score, x.reshape(-1, block, x.shape[1])).reshape(len(x), -1)
        encoded = self.encoding(x)

        def add_member(index: Any, total: Any) -> Any:
            scaling, _, parameters, weight = self.member(index)
            u = scaling.scale(encoded)
            if xp is np:
                models = self.model(np.arange(self.classes), index)
                scores = kind.score_grid(models, u, scaling.stretch, parameters[None], at_best)
                return total + weight * scores[0]
            rows = Rows.of(u, scaling.stretch, most_gaps)

            def add_class(label: Array, total: Array) -> Array:
                score = kind.score_samples(self.model(label, index), rows, parameters, at_best)
                return total.at[label].add(weight * score)

            # With the count hidden from the compiler, it can't unroll or fuse the loop. So a class
            # meets the same instructions, and rounds alike, whatever other classes there are.
            classes = xp.sum(self.models.offsets[:, 1] > 0) // self.size
            return fold(0, classes, add_class, total)

        return fold(0, self.size, add_member, xp.zeros((self.classes, len(x)), xp.float32)).T


def in_threads(work: Callable[[_Job], _Done], jobs: Iterable[_Job]) -> list[_Done]:
    """NumPy lets go of the interpreter's lock, so the jobs share out the cores."""
    return list(_threads(os.getpid()).map(work, jobs))


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """Kept for the life of a process: malloc holds on to freed memory for each new thread.

    With the new threads of `threaded_map`, a fit on 6,000 columns took 720 MB in place of 460.
    """
    return ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS))
