"""A frozen, pretrained vision transformer.

`transformer` is the network, `checkpoints` finds its weights, `conversion` puts them into it,
`encoders` makes codes of its tokens, and `recipes` holds the settings.
"""

import aezoo
from aezoo_plugins.dinov2.recipes import Dinov2, Dinov2Patches


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"dinov2": Dinov2, "dinov2-patches": Dinov2Patches}
