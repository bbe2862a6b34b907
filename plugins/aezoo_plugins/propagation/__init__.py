"""Learning from few labels, by spreading them over a neighbour graph.

    rows -> (picture codes) -> neighbour graph -> guessed labels -> residual classifier

`recipe` has the settings and `fit`, and `classifier` the fitted model. `graph` joins the rows,
`spreading` moves labels along its edges, and `guessing` fits classifiers to the result. `evidence`
judges, from labelled rows that were held out, how far to trust all this.
"""

import aezoo
from aezoo_plugins.propagation.recipe import Propagated


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"propagated": Propagated}
