"""Residual classifiers that tune themselves, and detectors made of the same parts.

    features -> encoding -> scaling -> one density model a class -> weighted sum over members

Start at `recipes`, whose `fit` calls all the rest, or at `detectors`, which are not tuned.

- `encoding` turns a table's columns into coordinates, and `scaling` learns a metric among them.
- `class_rows` prepares the rows that one class's model is fitted to.
- `subspaces` and `local_hull` are the two families of density model. The first is fitted by the
  core's `local_pca`, and scored by `density`, which also marginalises a row's gaps (empty cells).
- `ensemble` sums several members, each a scaling and one model a class. `tuning` cross-validates
  the candidate members, and `stacking` weights the best.
- `classifier` is the fitted model, and `modes` lets a detector learn further ways of being normal.

Fitting is in NumPy. Scoring takes NumPy and JAX arrays alike: a small table is answered without
compiling (0.05 CPU seconds against 1.3), and a large one or an exported model by XLA.
"""

import aezoo
from aezoo_plugins.mixture.detectors import OneClassLocal, OneClassMixture
from aezoo_plugins.mixture.recipes import Local, Mixture


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {
        "mixture": Mixture,
        "local": Local,
        "one-class-mixture": OneClassMixture,
        "one-class-local": OneClassLocal,
    }
