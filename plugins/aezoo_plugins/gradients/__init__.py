"""A fixed picture encoder."""

import aezoo


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {}
