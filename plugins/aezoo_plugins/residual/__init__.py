"""Classifiers with one independent model a class."""

import aezoo
from aezoo_plugins.residual.bank import ResidualBank
from aezoo_plugins.residual.ridge import RidgeSubspaces
from aezoo_plugins.residual.subspace import Subspace


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"residual-bank": ResidualBank, "ridge-subspaces": RidgeSubspaces, "subspace": Subspace}
