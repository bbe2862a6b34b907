"""A detector for time series: the residual rule on windows, at several lengths at once.

    series -> signals -> errors of several judges -> in units of their held-out spread -> one score

Start at `recipe`, whose `fit` calls all the rest.

- `layout` chooses the windows' lengths, and the blocks of time to hold out.
- `signals` cuts windows, says how far their gaps may mislead, and takes their errors back to steps.
- `judges` are the models of normal windows: local subspaces, and two regressions.
- `units` makes their errors comparable.
- `detector` is the fitted model, which joins them into a score.

It all runs in NumPy, since the arrays' shapes differ for each series and each piece of a stream.
"""

import aezoo
from aezoo_plugins.series.recipe import WindowSubspaces


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"window-subspaces": WindowSubspaces}
