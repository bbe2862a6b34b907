"""Residual classifiers that tune themselves, and detectors made of the same parts.

    features -> coordinates -> scaling -> one density model a class -> weighted sum over members

- `recipes` has the classifiers' settings and `fit`, `one_class` the detectors', and
  `density_recipe` what they share. `classifier` is the fitted model, which holds `ensemble`s.
- `coordinates` and `additive` turn a table's columns into numbers, and `scaling` and `relevance`
  choose how distance is measured among them.
- `class_rows` makes a class's rows distinct, and says how much a repeated one counts.
- `subspaces` and `local_hull` are the two kinds of class model that `class_models` describes. The
  first is fitted by `kmeans` and `local_pca`, and scored by `density`.
- `tuning` picks the members: `search` lists the candidates, `cross_validation` scores them, and
  `stacking` weights the best.
- A detector is not tuned. `trimming` leaves out its remote rows, and `marginals` scores each cell.
  Its mixtures are `small_subspaces`, and it fills the gaps in new rows by `completion`.
"""

import aezoo
from aezoo_plugins.mixture.one_class import OneClassLocal, OneClassMixture
from aezoo_plugins.mixture.recipes import Local, Mixture


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {
        "mixture": Mixture,
        "local": Local,
        "one-class-mixture": OneClassMixture,
        "one-class-local": OneClassLocal,
    }
