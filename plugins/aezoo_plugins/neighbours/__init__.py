"""A label-free 2-D embedder."""

import aezoo
from aezoo_plugins.neighbours.embedding import NeighbourEmbedding


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"neighbours": NeighbourEmbedding}
