"""Residual classifiers that tune themselves."""

import aezoo
from aezoo_plugins.mixture.recipes import Local, Mixture


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"mixture": Mixture, "local": Local}
