"""Methods from outside the zoo, to measure on the same splits."""

import aezoo
from aezoo import SavedEncoder
from aezoo_plugins.references.estimator import Estimator
from aezoo_plugins.references.logistic import Logistic
from aezoo_plugins.references.neighbour import NearestNeighbour
from aezoo_plugins.references.pca import Pca


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {
        "nearest-neighbour": NearestNeighbour,
        "logistic": Logistic,
        "pca": Pca,
        "sklearn": Estimator,
        "saved": SavedEncoder,
    }
