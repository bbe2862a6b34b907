"""The two self-tuning residual classifiers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, get_args

import jax
import numpy as np
from annotated_types import Ge, Le, MaxLen, MinLen
from flax import nnx
from threadpoolctl import threadpool_limits

from aezoo import Batch, Context, Spec
from aezoo_plugins.mixture import hulls, subspaces
from aezoo_plugins.mixture.ensemble import Ensemble
from aezoo_plugins.mixture.pieces import Expert
from aezoo_plugins.mixture.scaling import Name
from aezoo_plugins.mixture.tuning import tune

Size = Annotated[int, Ge(1), Le(256)]
Sizes = Annotated[tuple[Size, ...], MinLen(1), MaxLen(16)]
Freedom = Annotated[float, Ge(1), Le(1000)]
Shares = Annotated[tuple[Annotated[float, Ge(1e-4), Le(1e4)], ...], MinLen(1), MaxLen(16)]


@dataclass(frozen=True)
class _SelfTuning(ABC):
    model: ClassVar = Ensemble
    pieces: ClassVar[tuple[str, ...]]

    scalings: Annotated[tuple[Name, ...], MinLen(1), MaxLen(16)] = get_args(Name)
    members: Size = 8

    @property
    @abstractmethod
    def expert(self) -> Expert: ...

    def build(self, spec: Spec, rngs: nnx.Rngs) -> Ensemble:
        return Ensemble.unfitted(self.expert, spec, self.pieces)

    def fit(self, data: Batch, ctx: Context) -> Ensemble:
        with _fitting(ctx) as rng:
            units = ctx.spec.units
            shared = tune(self.expert, self.scalings, self.members, data.x, data.y, units, rng)
            return Ensemble.fitted(self.expert, shared, data.x, data.y, rng)

    def refit(self, model: Ensemble, data: Batch, ctx: Context) -> Ensemble:
        with _fitting(ctx) as rng:
            return Ensemble.fitted(self.expert, model.shared, data.x, data.y, rng)


@contextmanager
def _fitting(ctx: Context) -> Iterator[np.random.Generator]:
    # On thousands of small matrices, BLAS's threads only spin and take the cores from XLA's.
    with threadpool_limits(1, user_api="blas"):
        yield np.random.default_rng(np.asarray(jax.random.key_data(ctx.rngs())))


@dataclass(frozen=True)
class Mixture(_SelfTuning):
    """Each class is a mixture of local subspaces. It tunes itself, and keeps no training rows.

    k-means cuts a class into cells, and each cell gets its principal axes, as in a mixture of
    probabilistic PCA (Tipping and Bishop 1999). A row's score is the log of the class's row count
    plus a log density, which counts the residual off a subspace and the distance along it.

    Every scaling, number of cells, tail and floor is cross-validated on at most 12,000 rows, and
    the best few are blended. A subspace summarises six rows or more, except in a smaller class:
    one of two rows keeps their mean, and one of a single row can only keep that row.

    Attributes:
        scalings: The ways of measuring distance to try, shared by all classes. "raw" is in the
            columns' own units, and "standard" in standard deviations. "whitened" evens out the
            covariance within classes. "relevant" weights each column by what it alone says of the
            class. "robust" squashes outliers, and weights columns by what they say together.
            "learned" weights them so too, and stretches the directions that part the classes.
        members: The most candidates to blend. Fewer make a smaller and faster model.
        cells: The numbers of cells a class to try. Those too many for the data are left out.
        cell_rows: A class gets no more cells than leave this many rows to each, on average.
        restarts: How many different cuts into cells are averaged; twice this under 128 rows.
        rank: The most dimensions of a subspace.
        tails: The densities to try: Student's t with these degrees of freedom, or "plain" for the
            distance alone, whatever the cell's volume.
        floors: The variances to try adding in every direction, as shares of that within classes.
    """

    pieces: ClassVar = subspaces.PIECES

    cells: Sizes = (1, 4, 16, 64)
    cell_rows: Annotated[int, Ge(6)] = 6
    restarts: Annotated[int, Ge(1), Le(16)] = 3
    rank: Size = 32
    tails: Annotated[tuple[Freedom | Literal["plain"], ...], MinLen(1), MaxLen(16)] = (
        4,
        50,
        "plain",
    )
    floors: Shares = (0.003, 0.03, 0.15, 0.6, 3.0)

    @property
    def expert(self) -> Expert:
        return subspaces.Subspaces(
            self.cells, self.floors, self.rank, self.restarts, self.tails, self.cell_rows
        )


@dataclass(frozen=True)
class Local(_SelfTuning):
    """The residual of rebuilding a row from its nearest rows in each class. It keeps those rows.

    The rebuilding is a ridge regression within the neighbours' affine hull (Vincent and Bengio
    2002). It tunes itself as `mixture` does. The model holds every training row, once for each
    member, so share it only where you would share the data. Predicting takes time in proportion.

    Attributes:
        scalings: The ways of measuring distance to try, as for `mixture`.
        members: The most candidates to blend.
        neighbours: The numbers of nearest rows to try.
        ridges: The penalties to try, as shares of the mean squared distance to the neighbours.
    """

    pieces: ClassVar = hulls.PIECES
    keeps_training_rows: ClassVar = True

    neighbours: Sizes = (2, 4, 10, 30)
    ridges: Shares = (0.1, 0.5, 2.5)

    @property
    def expert(self) -> Expert:
        return hulls.Hulls(self.neighbours, self.ridges)
