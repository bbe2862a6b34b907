"""The two self-tuning residual classifiers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, ClassVar, get_args

import jax
import numpy as np
from annotated_types import Ge, Le, MaxLen, MinLen
from flax import nnx

import aezoo
from aezoo import Batch, Context, Spec
from aezoo_plugins.mixture import hulls, subspaces
from aezoo_plugins.mixture.ensemble import Ensemble
from aezoo_plugins.mixture.pieces import Expert
from aezoo_plugins.mixture.scaling import Name
from aezoo_plugins.mixture.tuning import tune

Size = Annotated[int, Ge(1), Le(256)]
Sizes = Annotated[tuple[Size, ...], MinLen(1), MaxLen(16)]
Shares = Annotated[tuple[Annotated[float, Ge(1e-4), Le(1e4)], ...], MinLen(1), MaxLen(16)]


@dataclass(frozen=True)
class _SelfTuning(ABC):
    model: ClassVar = Ensemble
    pieces: ClassVar[tuple[str, ...]]

    scalings: Annotated[tuple[Name, ...], MinLen(1), MaxLen(16)] = get_args(Name)
    members: aezoo.Count = 6

    @property
    @abstractmethod
    def expert(self) -> Expert: ...

    def build(self, spec: Spec, rngs: nnx.Rngs) -> Ensemble:
        return Ensemble.unfitted(self.expert, spec, self.pieces)

    def fit(self, data: Batch, ctx: Context) -> Ensemble:
        rng, units = _generator(ctx), ctx.spec.units
        shared = tune(self.expert, self.scalings, self.members, data.x, data.y, units, rng)
        return Ensemble.fitted(self.expert, shared, data.x, data.y, rng)

    def refit(self, model: Ensemble, data: Batch, ctx: Context) -> Ensemble:
        return Ensemble.fitted(self.expert, model.shared, data.x, data.y, _generator(ctx))


def _generator(ctx: Context) -> np.random.Generator:
    return np.random.default_rng(np.asarray(jax.random.key_data(ctx.rngs())))


@dataclass(frozen=True)
class Mixture(_SelfTuning):
    """Each class is a mixture of local subspaces. It tunes itself, and keeps no training rows.

    Attributes:
        scalings: The ways of measuring distance to try.
        members: How many candidates are averaged.
        cells: The numbers of subspaces a class to try.
        floors: The variance floors to try.
        rank: The most dimensions of a subspace.
        restarts: How many partitions into cells are averaged.
        freedom: The degrees of freedom of Student's t.
    """

    pieces: ClassVar = subspaces.PIECES

    cells: Sizes = (1, 4, 16, 64)
    floors: Shares = (0.003, 0.03, 0.15, 0.6, 3.0)
    rank: Size = 32
    restarts: Size = 3
    freedom: Annotated[float, Ge(1), Le(1000)] = 4.0

    @property
    def expert(self) -> Expert:
        return subspaces.Subspaces(self.cells, self.floors, self.rank, self.restarts, self.freedom)


@dataclass(frozen=True)
class Local(_SelfTuning):
    """How well a row is rebuilt from its nearest rows in each class. It keeps the training rows.

    Attributes:
        scalings: The ways of measuring distance to try.
        members: How many candidates are averaged.
        neighbours: The numbers of nearest rows to try.
        ridges: The penalties to try.
    """

    pieces: ClassVar = hulls.PIECES
    keeps_training_rows: ClassVar = True

    neighbours: Sizes = (2, 4, 10, 30)
    ridges: Shares = (0.1, 1.0)

    @property
    def expert(self) -> Expert:
        return hulls.Hulls(self.neighbours, self.ridges)
