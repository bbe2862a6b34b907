"""A label-free 2-D embedder."""

import aezoo


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {}
