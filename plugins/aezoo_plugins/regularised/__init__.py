"""Autoencoders held back by something other than a narrow code."""

import aezoo
from aezoo_plugins.regularised.contractive import ContractiveAe
from aezoo_plugins.regularised.rae import Rae
from aezoo_plugins.regularised.sparse import SparseAe


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"sparse-ae": SparseAe, "contractive-ae": ContractiveAe, "rae": Rae}
