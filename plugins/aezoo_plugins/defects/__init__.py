"""Finding defects in pictures, patch by patch."""

import aezoo
from aezoo_plugins.defects.recipe import PatchSubspaces


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"patch-subspaces": PatchSubspaces}
