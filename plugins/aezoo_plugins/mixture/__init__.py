"""Residual classifiers that tune themselves.

    features -> coordinates -> scaling -> one density model a class -> weighted sum over members

`coordinates` and `additive` turn a table's columns into numbers, and `scaling` chooses how distance
is measured among them. `subspaces` and `local_hull` are the two kinds of class model. `tuning`
cross-validates their settings, `stacking` weights the best, and `classifier` is the fitted model.
"""

import aezoo
from aezoo_plugins.mixture.recipes import Local, Mixture


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"mixture": Mixture, "local": Local}
