"""All that a recipe and a spec decide before any fitting."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from flax import nnx

from aezoo.pipeline.cache import recipe_digest
from aezoo.protocols import Recipe, Spec
from aezoo.training.weights import Weights, rebuilder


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
    def restore(self) -> Callable[[Weights], Any]:
        """From arrays to a fitted model. Fresh, cached and loaded models are all made this way."""
        return rebuilder(lambda: self.recipe.build(self.spec, nnx.Rngs(0)))
