"""A model file's encoders as one frozen stage of another combination."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from aezoo import modelfile
from aezoo.data import Preparation
from aezoo.errors import AezooError, Unsuitable
from aezoo.kinds.pictures.preparation import PicturePreparation
from aezoo.kinds.tables.preparation import TablePreparation
from aezoo.pipeline import Fitted
from aezoo.progress import log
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
        if not (self.saved and ctx.preparation):
            raise AezooError(f"the encoder in {self.file} must be a combination's first stage.")
        chain, theirs = self.saved.chain, self.saved.preparation
        try:
            conversion = Conversion(_conversion(ctx.preparation, theirs))
        except Unsuitable as error:
            raise Unsuitable(f"{self.file} cannot read this data: {error}") from None
        stages = [replace(chain.stages[name]) for name in chain.encoders]
        return Encoders(conversion, tuple(theirs.shape), [stage.model for stage in stages])


def _conversion(ours: Preparation, theirs: Preparation) -> Any:
    if isinstance(ours, TablePreparation) and isinstance(theirs, TablePreparation):
        return _table_conversion(ours, theirs)
    if not (isinstance(ours, PicturePreparation) and isinstance(theirs, PicturePreparation)):
        raise Unsuitable(f"it was fitted on {'pictures' if theirs.bounded else 'a table'}.")
    if ours.shape != theirs.shape:
        raise Unsuitable(f"its pictures have shape {theirs.shape}, and these have {ours.shape}.")
    if ours.resize != theirs.resize:
        log.warning("The saved encoder had pictures of other proportions stretched, not padded.")
    factor, offset, span = 1.0, 0.0, theirs.high - theirs.low
    # Where both run from a file's black to its white, the depth of the files does not matter.
    if not all(each.file_range in ("guessed", (each.low, each.high)) for each in (ours, theirs)):
        factor, offset = (ours.high - ours.low) / span, (ours.low - theirs.low) / span
    return [(pixel, factor, offset, 0, 1) for pixel in range(np.prod(ours.shape))]


def _table_conversion(ours: TablePreparation, theirs: TablePreparation) -> list[tuple[float, ...]]:
    if not (ours.named and theirs.named) and ours.shape != theirs.shape:
        raise Unsuitable(f"it has {theirs.shape[0]} features, and this data has {ours.shape[0]}.")
    starts = zip(ours.columns, ours.column_starts, strict=True)
    here: dict[str, tuple[Any, int]] = {column.name: (column, start) for column, start in starts}
    table: list[tuple[float, ...]] = []
    for column in theirs.columns:
        own, start = here.get(column.name, (None, 0))
        if own is None or own.kind != column.kind:
            raise Unsuitable(f'it needs a {column.kind} column "{column.name}".')
        if column.kind == "category":
            codes = {category: start + code for code, category in enumerate(own.categories)}
            table += [(codes.get(each, 0), each in codes, 0, 0, 1) for each in column.categories]
        elif own.notation != column.notation or own.unit not in ("", column.unit):
            raise Unsuitable(f'its column "{column.name}" is in other units.')
        else:
            factor, offset = own.scale / column.scale, (own.mean - column.mean) / column.scale
            table.append((start, factor, offset, -column.limit, column.limit))
    return table
