"""The arrays of a model that 0.1.0 saved, as today's."""

import numpy as np

from aezoo import Spec
from aezoo_plugins.mixture.class_models import ClassModel, Packed
from aezoo_plugins.mixture.classifier import TOO_SMALL, UNWEIGHTED, Arrays, Summaries
from aezoo_plugins.mixture.coordinates import Encoding
from aezoo_plugins.mixture.ensemble import Ensemble, Member
from aezoo_plugins.mixture.kmeans import LEAST_ROWS
from aezoo_plugins.mixture.scaling import Scaling, Stretch

_RENAMED = {"mean": "means", "share": "weights"}


def migrated(old: dict[str, np.ndarray], spec: Spec, kind: ClassModel) -> Arrays:
    """It is a blend alone, whose coordinates are all the features, one-hot ones included."""
    features = np.arange(old["least_reach"].size, dtype=np.int32)
    stretched = (old["scalings.gains"] != 1).any(axis=0)
    scalings = Scaling(
        np.tile(features, (len(old["weights"]), 1)),
        old["scalings.centre"],
        old["scalings.spread"],
        old["scalings.squashed"],
        old["scalings.weights"],
        Stretch(old["scalings.axes"][:, stretched], old["scalings.gains"][:, stretched]),
    )
    members = Member(scalings, old["layouts"], kind.grid[old["readings"]], old["weights"])
    pieces = {name.removeprefix("pieces."): old[name] for name in old if name.startswith("pieces.")}
    components = {_RENAMED.get(name, name): array for name, array in pieces.items()}
    models = Packed(components, old["spans"].reshape(-1, 2))
    blend = Ensemble(Encoding.of(spec, features), members, models)
    counts = old["extents.counts"]
    exposure = np.where(counts < LEAST_ROWS, TOO_SMALL, UNWEIGHTED).astype(np.int32)
    summaries = Summaries(np.log(counts), old["extents.centres"], old["extents.reaches"], exposure)
    return Arrays(blend, blend.emptied(), summaries, old["least_reach"])
