"""Deep support vector data description."""

import aezoo
from aezoo_plugins.svdd.deep_svdd import DeepSvdd


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"deep-svdd": DeepSvdd}
