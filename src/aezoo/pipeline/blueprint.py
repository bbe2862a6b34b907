"""All that a recipe and a spec decide before any fitting."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from flax import nnx

from aezoo.errors import AezooError
from aezoo.pipeline.cache import recipe_digest, stage_key
from aezoo.recipes import Recipe, RecipeOptions, Spec
from aezoo.training.weights import Weights, rebuilder, weights_of

_draws_left: ContextVar[float] = ContextVar("draws_left", default=math.inf)


@dataclass(frozen=True)
class Blueprint:
    """The members of a bank share one, so that their structure is traced only once."""

    recipe: Recipe
    spec: Spec

    @cached_property
    def identity(self) -> Any:
        """Its part of a stage's key."""
        return recipe_digest(self.recipe), asdict(self.spec)

    @cached_property
    def encoder_key(self) -> str | None:
        """For a pretrained recipe, the key of all that decides a sample's code."""
        return stage_key(self.identity[0]) if RecipeOptions.of(self.recipe).pretrained else None

    @cached_property
    def restore(self) -> Callable[[Weights], Any]:
        """From arrays to a fitted model. Fresh, cached and loaded models are all made this way."""
        return rebuilder(lambda: self.recipe.build(self.spec, _counted_rngs()))


@contextmanager
def limited_draws(most: int) -> Iterator[None]:
    """Stop a `build` inside the block once it has drawn this many random keys.

    Building is traced, so a layer's size costs nothing, but each layer takes time and draws keys.
    This ends a build whose settings ask for millions of layers.
    """
    token = _draws_left.set(most)
    try:
        yield
    finally:
        _draws_left.reset(token)


class _CountedStream(nnx.RngStream):
    def __call__(self) -> Any:
        if _draws_left.get() < 1:
            raise AezooError("the settings ask for far more layers than there are arrays.")
        _draws_left.set(_draws_left.get() - 1)
        return super().__call__()


def _counted_rngs() -> Any:
    rngs: Any = nnx.Rngs()
    rngs.default = _CountedStream(0, tag="default")
    return rngs


def saved_weights(name: str, model: Any, blueprint: Blueprint) -> Weights:
    model.eval()  # as a restored model is
    weights = weights_of(model)
    _refuse_unsaved_changes(name, model, blueprint.restore(weights))
    return weights


def _refuse_unsaved_changes(name: str, fitted: nnx.Module, restored: nnx.Module) -> None:
    """Only arrays are saved, so anything else that `fit` learns would silently be lost."""
    rebuilt = dict(nnx.iter_modules(restored))
    for path, module in nnx.iter_modules(fitted):
        if type(module).__module__.startswith("flax."):
            continue
        for attribute, value in vars(module).items():
            plain = isinstance(value, int | float | str | np.generic) and attribute[0] != "_"
            if plain and getattr(rebuilt.get(path), attribute, None) != value:
                raise AezooError(
                    f"{name}: `fit` changed {type(module).__name__}.{attribute}, which is not "
                    "saved. Keep whatever is learned in an nnx.Variable."
                )
