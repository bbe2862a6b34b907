"""A layer whose code is a point in the unit square."""

import aezoo
from aezoo_plugins.embedder.embedder import Embedder


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"embedder": Embedder}
