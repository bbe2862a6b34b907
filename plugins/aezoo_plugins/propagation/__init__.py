"""Learning from few labels, by spreading them over a neighbour graph."""

import aezoo


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {}
