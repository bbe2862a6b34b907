"""A model file's encoders as one frozen stage of another combination."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from aezoo import modelfile
from aezoo.errors import AezooError, Unsuitable
from aezoo.model.abilities import Converter, kind_with
from aezoo.pipeline import Fitted
from aezoo.protocols import Batch
from aezoo.recipes import PictureSize, Recipe, RecipeOptions, Spec
from aezoo.registry import Plugins
from aezoo.settings import uses_labels


class Conversion(nnx.Module):
    """From the rows as they are prepared here to the rows as the saved model prepared its own.

    Each of the saved model's features has a row in `table`: the feature here that it comes from,
    a factor, an offset and two bounds.
    """

    def __init__(self, table: Any) -> None:
        self.table = nnx.Variable(jnp.asarray(table, jnp.float32))

    def __call__(self, x: jax.Array) -> jax.Array:
        source, factor, offset, low, high = self.table[...].T[:, None]
        features = x.reshape(len(x), -1)[:, source[0].astype(int)]
        return jnp.clip(features * factor + offset, low, high)


class Encoders(nnx.Module):
    def __init__(self, conversion: Conversion, shape: tuple[int, ...], models: list[Any]) -> None:
        self.conversion, self.shape, self.models = conversion, shape, nnx.List(models)

    def encode(self, x: jax.Array) -> jax.Array:
        x = self.conversion(x).reshape(len(x), *self.shape)
        for model in self.models:
            x = model.encode(x)
        return x


@dataclass(frozen=True)
class SavedEncoder:
    """The encoders of a model file, frozen. It must be a combination's first encoder.

    Attributes:
        file: A model file from `aezoo fit`. The other settings are read from it.
        encoder: The recipe of its first encoder.
        spec: That encoder's shapes.
        later: The encoders after it.
        uses_labels: Whether any of the file's stages was given labels.
    """

    model: ClassVar = Encoders
    reads_in_batches: ClassVar = True
    needs_preparation: ClassVar = True

    file: Path
    encoder: Recipe | None = None
    spec: Spec | None = None
    later: Recipe | None = None
    uses_labels: bool = False
    saved: Fitted | None = field(default=None, init=False, repr=False, compare=False)
    converter: Converter | None = field(default=None, init=False, repr=False, compare=False)

    @property
    def picture_size(self) -> PictureSize | None:
        """What its first encoder asks for."""
        return RecipeOptions.of(self.encoder).picture_size

    def opened(self, plugins: Plugins) -> "SavedEncoder":
        """With the file's recipes among its settings, so that `build` does not need the file."""
        saved = modelfile.load(self.file, plugins)
        stages, recipe = saved.chain.stages, None
        # Fine-tuning may have carried a later stage's labels into the encoders.
        labelled = any(uses_labels(stage.recipe) for stage in stages.values())
        for stage in map(stages.__getitem__, reversed(saved.chain.encoders)):
            recipe = SavedEncoder(self.file, stage.recipe, stage.spec, recipe, labelled)
        if recipe is None:
            raise AezooError(f"{self.file} has no encoder. Name a model that `aezoo embed` takes.")
        object.__setattr__(recipe, "saved", saved)
        object.__setattr__(recipe, "converter", kind_with(Converter, saved.preparation, plugins))
        return recipe

    def build(self, spec: Spec, rngs: nnx.Rngs) -> Encoders:
        assert self.spec
        models = []
        link: Any = self
        while link:
            models.append(link.encoder.build(link.spec, rngs))
            link = link.later
        return Encoders(Conversion(np.zeros((1, 5))), self.spec.input_shape, models)

    def fit(self, data: Batch, ctx: Any) -> Encoders:
        if not (self.saved and self.converter and ctx.preparation):
            raise AezooError(f"the encoder in {self.file} must be a combination's first stage.")
        chain, theirs = self.saved.chain, self.saved.preparation
        try:
            conversion = Conversion(self.converter.conversion(ctx.preparation, theirs))
        except Unsuitable as error:
            raise Unsuitable(f"{self.file} cannot read this data: {error}") from None
        stages = [replace(chain.stages[name]) for name in chain.encoders]
        return Encoders(conversion, tuple(theirs.shape), [stage.model for stage in stages])
