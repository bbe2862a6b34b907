"""A fixed picture encoder."""

import aezoo
from aezoo_plugins.gradients.encoder import Gradients


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"gradients": Gradients}
