"""Learning from few labels, by spreading them over a neighbour graph.

    rows -> (picture codes) -> neighbour graph -> guessed labels -> residual classifier

The fitted model and its recipe are here. `graph` joins the rows and moves labels along its edges.
`guessing` fits a classifier to the result, and cross-validates the whole method.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar, Self

import jax
import numpy as np
from annotated_types import Ge, Le
from flax import nnx
from jax import Array

import aezoo
from aezoo import Batch, Context, Recipe, Spec
from aezoo_plugins.propagation.graph import Graph, graph_space
from aezoo_plugins.propagation.guessing import (
    Guesser,
    class_scores,
    cross_validate,
    temperature_for,
)

_FOLDS, _MOST_SPARE_ROWS = 5, 500
_MOST_LABELS_A_GUESS = 4
_SCALINGS_FOR_GUESSES = ("standard", "whitened")
"""Guesses follow the graph, so the others learn them no better, and take three times as long."""


class PropagatedClassifier(nnx.Module):
    """It has the abilities of its classifier, whose scores it divides by a temperature.

    A classifier that was fitted to guesses knows how well it predicts those, and not the truth.
    """

    def __init__(self, encoder: Any, classifier: Any, temperature: Any = 1.0) -> None:
        self.encoder, self.classifier = encoder, classifier
        self.temperature = nnx.Variable(jax.numpy.asarray(temperature, np.float32))

    def runs_in_numpy(self, method: str, x: np.ndarray) -> bool:
        inner = self.encoder is None and isinstance(self.classifier, aezoo.NumpyRunner)
        return (
            inner and method != "class_probabilities" and self.classifier.runs_in_numpy(method, x)
        )

    def class_scores(self, x: Array) -> Array:
        scores = self.classifier.class_scores(self._codes(x))
        return scores / scores.__array_namespace__().asarray(self.temperature[...])

    def class_probabilities(self, x: Array) -> Array:
        return jax.nn.softmax(self.class_scores(x))

    def class_log_priors(self) -> np.ndarray:
        return self.classifier.class_log_priors() / np.asarray(self.temperature[...])

    def class_novelty(self, x: Array) -> Array:
        return self.classifier.class_novelty(self._codes(x))

    def reconstruct_by_class(self, x: Array) -> Array:
        drawn = self.classifier.reconstruct_by_class(self._codes(x))
        if self.encoder is None:
            return drawn
        return jax.lax.map(self.encoder.decode, drawn.swapaxes(0, 1)).swapaxes(0, 1)

    def select(self, classes: Sequence[int]) -> Self:
        return self.with_classifier(self.classifier.select(classes))

    def extend(self, other: Self) -> Self:
        return self.with_classifier(self.classifier.extend(other.classifier))

    def for_gaps(self, missing: np.ndarray) -> Self:
        return self.with_classifier(self.classifier.for_gaps(missing))

    def impute(self, x: Array) -> Array:
        return self.classifier.impute(x)

    def disclosures(self, classes: Sequence[str]) -> list[str]:
        parts = self.encoder, self.classifier
        return [s for p in parts if isinstance(p, aezoo.Discloser) for s in p.disclosures(classes)]

    def with_classifier(self, classifier: Any) -> Self:
        return type(self)(self.encoder, classifier, self.temperature[...])

    def _codes(self, x: Array) -> Array:
        return x if self.encoder is None else self.encoder.encode(x)


@dataclass(frozen=True)
class Propagated:
    """A residual classifier of the labelled rows, and of the others under labels that it guesses.

    Rows are joined to their nearest neighbours, in a space that no label has shaped. Each starts
    from a blend of two opinions: that of a classifier fitted to the labels alone, and that of
    Poisson learning (Calder and others 2020). These are smoothed along the graph, and the
    classifier is fitted again to every row's likeliest class. The graph is not kept.

    The whole method is cross-validated on the labelled rows. That sets the blend, calibrates the
    probabilities, and keeps the classifier of the labels alone if the guesses do not help. That
    classifier is also kept if there are more than four labelled rows to each unlabelled one.

    Attributes:
        neighbours: How many nearest rows each row is joined to.
        unlabelled_rows: The most unlabelled rows to use. More than this are sampled.
        encoder: What makes codes of pictures. It must decode too, and not be trained on labels.
        picture_classifier: The classifier of those codes: a model of the recipe `mixture`.
        table_classifier: The same for tables, and for all else that is not pictures.
    """

    model: ClassVar = PropagatedClassifier
    uses_unlabelled: ClassVar = True
    reads_in_batches: ClassVar = True
    refits_by_subject: ClassVar = True
    search_space: ClassVar = {"neighbours": "4..30"}

    neighbours: Annotated[int, Ge(2), Le(100)] = 10
    unlabelled_rows: aezoo.Count = 100_000
    encoder: Recipe = aezoo.model_named("gradients")
    picture_classifier: Recipe = aezoo.model_named("code-mixture")
    table_classifier: Recipe = aezoo.model_named("mixture")

    def __post_init__(self) -> None:
        aezoo.require_roles(self.encoder, "encoder", aezoo.Encoder, aezoo.Decoder)
        supervised = aezoo.RecipeOptions.of(self.encoder).supervised
        if aezoo.uses_labels(self.encoder) and supervised is not False:
            raise ValueError("encoder must not be trained on labels, since some are held out.")
        for setting in ("picture_classifier", "table_classifier"):
            recipe = getattr(self, setting)
            if not (hasattr(recipe, "scalings") and issubclass(recipe.model, aezoo.Marginaliser)):
                raise ValueError(f'{setting} must be a model of the recipe "mixture".')

    def build(self, spec: Spec, rngs: nnx.Rngs) -> PropagatedClassifier:
        encoder = self.encoder.build(spec, rngs) if _is_pictures(spec) else None
        return PropagatedClassifier(
            encoder, self._classifier(encoder).build(_code_spec(encoder, spec), rngs)
        )

    def fit(self, data: Batch, ctx: Context) -> PropagatedClassifier:
        encoder = ctx.fit(self.encoder, data) if _is_pictures(ctx.spec) else None
        spec, labelled = _code_spec(encoder, ctx.spec), _codes(encoder, data)
        recipe = self._classifier(encoder)
        fit_to_labels = partial(ctx.fit, recipe, spec=spec)
        fit_to_guesses = partial(ctx.fit, _for_guesses(recipe), spec=spec)
        alone, pool, rng = fit_to_labels(labelled), ctx.unlabelled, np.random.default_rng(ctx.seed)
        sample = pool and pool.take(rng.permutation(len(pool.x))[: self.unlabelled_rows])
        if not sample or _MOST_LABELS_A_GUESS * len(sample.x) < len(data.x) or spec.classes < 2:
            return PropagatedClassifier(encoder, alone)

        x = np.concatenate([labelled.x, _codes(encoder, sample).x])
        points = graph_space(x.reshape(len(x), -1), rng, unit_length=encoder is not None)
        graph = Graph.of(points, self.neighbours, rng)
        guesser = Guesser(x, data.y, graph, fit_to_labels, fit_to_guesses)
        known, unlabelled = np.split(np.arange(len(x)), [len(data.x)])
        verdict = cross_validate(guesser, ctx.folds(data, _FOLDS), unlabelled)
        if verdict.held_out:
            ctx.report_held_out(*verdict.held_out)
        if not verdict.use_guesses:
            aezoo.log.info(
                "Guessing the missing labels did not help on held-out rows, so the classifier is "
                "fitted to the labelled rows alone."
            )
            return PropagatedClassifier(encoder, alone)
        # A classifier is surer of its own rows, so a few are kept from it to set its temperature.
        spare, rest = np.split(unlabelled, [np.clip(len(unlabelled) // 10, 1, _MOST_SPARE_ROWS)])
        opinions = guesser.opinions(known, alone)
        taught = guesser.taught(opinions, verdict.poisson_share, rest)
        accuracy = verdict.accuracy or guesser.agreement(opinions)
        temperature = temperature_for(class_scores(taught, x[spare]), accuracy)
        return PropagatedClassifier(encoder, taught, temperature)

    def refit(self, model: PropagatedClassifier, data: Batch, ctx: Context) -> PropagatedClassifier:
        of_codes = copy(ctx)
        of_codes.spec = _code_spec(model.encoder, ctx.spec)
        recipe, codes = self._classifier(model.encoder), _codes(model.encoder, data)
        return model.with_classifier(recipe.refit(model.classifier, codes, of_codes))

    def refitted_novelty(
        self,
        model: PropagatedClassifier,
        data: Batch,
        rows: Batch,
        *,
        seed: int,
        subjects: np.ndarray,
    ) -> np.ndarray:
        codes = (_codes(model.encoder, each) for each in (data, rows))
        recipe = self._classifier(model.encoder)
        return recipe.refitted_novelty(model.classifier, *codes, seed=seed, subjects=subjects)

    def _classifier(self, encoder: Any) -> Any:
        return self.table_classifier if encoder is None else self.picture_classifier


def _for_guesses(mixture: Any) -> Any:
    quick = tuple(name for name in mixture.scalings if name in _SCALINGS_FOR_GUESSES)
    return replace(mixture, scalings=quick or mixture.scalings)


def _is_pictures(spec: Spec) -> bool:
    return spec.kind == "pictures" and spec.bounded


def _codes(encoder: Any, data: Batch) -> Batch:
    return data if encoder is None else aezoo.encoded(encoder, data)


def _code_spec(encoder: Any, spec: Spec) -> Spec:
    if encoder is None:
        return spec
    picture = jax.ShapeDtypeStruct((1, *spec.input_shape), np.float32)
    return spec.of_codes(jax.eval_shape(encoder.encode, picture).shape[1:])


@aezoo.hookimpl
def aezoo_recipes() -> dict[str, type]:
    return {"propagated": Propagated}
