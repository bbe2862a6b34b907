"""Plain networks to compare against, and to finish a chain with."""

import aezoo
from aezoo_plugins.baselines.mirror import Mirror
from aezoo_plugins.baselines.mlp import Mlp
from aezoo_plugins.baselines.softmax import Softmax


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"mlp": Mlp, "softmax": Softmax, "mirror": Mirror}
