"""What a recipe is, and what its `fit` is given.

A recipe is a frozen dataclass of settings that builds and fits one model. An outside model's recipe
has `fit` and no `build`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar, runtime_checkable

from aezoo.errors import AezooError
from aezoo.series import SeriesDetector

if TYPE_CHECKING:
    from pathlib import Path

    import numpy as np
    import optax
    from flax import nnx
    from jax import Array

    from aezoo.protocols import Batch

CODES = "codes"
"""The `Spec.kind` of a stage that reads what an encoder gave."""

SCALINGS = ("columns", "shared", "none")
"""How a table's numbers may be scaled. See `RecipeOptions`."""

_MOST_ASPECT = 4.0
"""A longer strip is squeezed to this, so that its short side keeps some detail."""


@dataclass(frozen=True)
class PictureSize:
    """The value of a recipe's `picture_size`. Every picture is then stretched to suit, up or down.

    Attributes:
        side: The pictures get about `side` x `side` pixels.
        multiple: Their height and width are multiples of this, such as a network's patch size.
        keeps_shape: Whether they get the training pictures' usual aspect ratio, up to 4:1, or are
            square.
        channels: 1 for grey, or 3 for colour.

    >>> PictureSize(448, multiple=14, keeps_shape=True).shape(aspect=4 / 3)
    (392, 518, 3)
    """

    side: int
    multiple: int = 1
    keeps_shape: bool = False
    channels: int = 3

    def __post_init__(self) -> None:
        if min(self.side, self.multiple) < 1 or self.channels not in (1, 3):
            raise AezooError(f"{self} needs a positive side and multiple, and 1 or 3 channels.")

    def shape(self, aspect: float = 1.0) -> tuple[int, int, int]:
        """(height, width, channels) for pictures whose width is `aspect` times their height."""
        aspect = min(max(aspect, 1 / _MOST_ASPECT), _MOST_ASPECT) if self.keeps_shape else 1.0
        height, width = (
            self.multiple * max(1, round(self.side * factor / self.multiple))
            for factor in (1 / math.sqrt(aspect), math.sqrt(aspect))
        )
        return height, width, self.channels


@dataclass(frozen=True)
class Needs:
    """What a combination asks of the preparation of its samples. A kind meets those that it can.

    A first stage's recipe declares each under the same name: see `RecipeOptions`. Combinations with
    equal needs share their prepared rows.
    """

    picture_size: PictureSize | None = None
    scaling: str | None = None
    whole_series: bool | None = None
    """True for a `SeriesDetector`, which need not declare it."""
    preparation: Any = field(default=None, hash=False, repr=False)
    """For a saved model: its own preparation, in place of any that could be learned."""

    def __post_init__(self) -> None:
        if self.scaling not in (None, *SCALINGS):
            raise AezooError(f'scaling must be columns, shared or none, not "{self.scaling}".')

    @classmethod
    def of(cls, recipe: object) -> Self:
        options = vars(RecipeOptions.of(recipe))
        declared = {each.name: options.get(each.name) for each in fields(cls)}
        # A recipe may have a setting of this name, such as a factor, that means something else.
        if "scaling" in getattr(recipe, "__dict__", ()) and declared["scaling"] not in SCALINGS:
            del declared["scaling"]
        if issubclass(getattr(recipe, "model", object), SeriesDetector):
            declared["whole_series"] = True
        return cls(**declared)

    def over(self, defaults: Self) -> Self:
        """These needs, with `defaults` for those that are not stated."""
        return replace(defaults, **{k: v for k, v in vars(self).items() if v is not None})


NO_NEEDS = Needs()

Module = TypeVar("Module", bound="nnx.Module")


@dataclass(frozen=True)
class Spec:
    """All that a model's structure may depend on, besides its settings."""

    input_shape: tuple[int, ...]
    """(height, width, channels) for pictures, (features,) for tables."""
    target_shape: tuple[int, ...]
    """The shape of what a decoder should produce."""
    classes: int = 0
    """0 for a recipe that uses no labels."""
    bounded: bool = False
    """Whether the target lies in [0, 1], as pictures do."""
    units: tuple[float, ...] = ()
    """For a table's features: the original size of one prepared unit, or 0 for a category."""
    column_widths: tuple[int, ...] = ()
    """For a table: how many features each column has. A number has one, a category its one-hot."""
    kind: str = ""
    """What the input is: "table", "pictures", the name of a plugin's kind of data, or "codes".

    Left out, it is "pictures" for an input of three axes, and otherwise "table".
    """

    def __post_init__(self) -> None:
        if not self.kind:
            object.__setattr__(self, "kind", "pictures" if len(self.input_shape) == 3 else "table")

    @property
    def features(self) -> int:
        """The number of values in one input."""
        return math.prod(self.input_shape)

    @property
    def target_features(self) -> int:
        """The number of values in one target."""
        return math.prod(self.target_shape)

    @property
    def column_starts(self) -> list[int]:
        """For a table: each column's first feature."""
        return [0, *accumulate(self.column_widths)][:-1]

    @property
    def category_columns(self) -> list[slice]:
        """For a table: the features of each category column."""
        columns = zip(self.column_starts, self.column_widths, strict=True)
        return [slice(start, start + width) for start, width in columns if not self.units[start]]

    def of_codes(self, shape: Sequence[int]) -> Spec:
        """The spec of a model that reads codes of this shape."""
        return Spec(tuple(shape), tuple(shape), self.classes, kind=CODES)

    def of_decoder(self, shape: Sequence[int]) -> Spec:
        """The spec of a model that maps codes of this shape to this spec's target."""
        return Spec(tuple(shape), self.target_shape, self.classes, self.bounded, kind=CODES)


class Recipe(Protocol):
    """A frozen dataclass of settings that builds a model.

    A method `fit(data: Batch, ctx: Context)` returns the fitted model. Without one, the model is
    built and then trained, with those of `Training`'s settings that the recipe has. The recipe of
    an outside model has `fit` in place of `build`.

    `help(aezoo.training.RecipeOptions)` lists its optional attributes, such as `uses_labels`.
    """

    @property
    def model(self) -> type[nnx.Module]:
        """The class of the model, so that its roles are known before fitting."""

    def build(self, spec: Spec, rngs: nnx.Rngs) -> nnx.Module:
        """The model's structure, unfitted. Loading builds it, then fills in the saved arrays."""


@dataclass(frozen=True)
class RecipeOptions:
    """The optional attributes of a recipe, with their defaults. A recipe just declares its own.

    Attributes:
        uses_labels: Whether `fit` is given labels. By default it is if the model is a classifier,
            or if a recipe among the settings uses labels.
        uses_unlabelled: Asks for `ctx.unlabelled`. By default a recipe does if one among its
            settings does or needs no labels, unless its model is fitted class by class. A recipe
            that uses no labels need not ask: its `data` holds every row.
        supervised: False where the labels only pick a setting, and nothing is fitted to them.
        search_space: What `--tune` tries by default: for each setting, a list of values or a range
            written "LOW..HIGH". It should include the recipe's own values, which are tried first.
        needs_validation: Asks for validation rows.
        reads_in_batches: Promises that `fit` only indexes `x` and `target`, converts them with
            `np.asarray`, or hands them to aezoo. Pictures then stay as bytes until they are used,
            and an encoder's large or many codes stay in their file.
        picture_size: The size at which a combination's first stage wants its pictures. Without it,
            picture files are shrunk to at most 64 by 64, and arrays keep their size.
        scaling: How a combination's first stage wants a table's numbers: "columns", each by
            itself; "shared", all centred and divided by one number; or "none". `--scaling`
            overrules it, and with neither it is "columns".
        pretrained: Promises that the model's `encode` depends only on the recipe's settings, code
            and files, and not on the rows or the seed. Each sample is then encoded once, and a run
            store holds the model's large arrays once. The weights must be among those files, or a
            setting must identify them.
        is_detector: For a `Growable` model of one class. That class is then the normal one, and
            further labels are confirmed faults, where they would otherwise be further classes.
        reads_new_categories: A `Marginaliser` then gets NaN for empty cells only. A new category
            has 0 on all its column's features, so that the model can find it strange.
        refits_by_subject: `refitted_novelty` takes the further keyword `subjects`, which is what
            `ctx.subjects` would give for its `data`.
        decodes_roughly: `decode` is only for drawing explanations, and `loss` does not train it.
        keeps_training_rows: Lets users know that the model holds their data.
        loaded_files: The paths of the files or folders that `fit` reads and no setting names. A
            change to their contents causes a new fit, as it does for a setting of type `Path`.
        wrapped_classes: Classes that the settings name. A change to their code, or to their
            library's version, causes a new fit.
        needs_preparation: Asks for `ctx.preparation`, which says how the samples were prepared. It
            is None unless the recipe is a combination's first stage.
        opened: A method from the plugins to the recipe with settings that it has read from its
            files. It is called before any fitting, and reports a missing file itself.
        initial_model: For a recipe without `fit`, a method from the rows and the context to the
            model that training starts from. By default that is what `build` makes.
        from_format_1: A method from the arrays in a file of 0.1.0, and the spec, to today's arrays.
        later_arrays: A method that gives, by name, what to load for arrays that older files lack.
    """

    uses_labels: bool | None = None
    uses_unlabelled: bool | None = None
    supervised: bool | None = None
    search_space: Mapping[str, Sequence[Any] | str] | None = None
    needs_validation: bool = False
    reads_in_batches: bool = False
    picture_size: PictureSize | None = None
    scaling: str | None = None
    pretrained: bool = False
    is_detector: bool = False
    reads_new_categories: bool = False
    refits_by_subject: bool = False
    decodes_roughly: bool = False
    keeps_training_rows: bool = False
    loaded_files: Iterable[str | Path] = ()
    wrapped_classes: Iterable[type] = ()
    needs_preparation: bool = False
    opened: Callable[[Any], Recipe] | None = None
    initial_model: Callable[[Batch, Context], nnx.Module] | None = None
    from_format_1: Callable[[dict[str, np.ndarray], Spec], dict[str, np.ndarray]] | None = None
    later_arrays: Callable[[], dict[str, np.ndarray]] = dict

    @classmethod
    def of(cls, recipe: object) -> Self:
        """The options that `recipe` declares, and the defaults of the rest."""
        names = (each.name for each in fields(cls))
        return cls(**{name: getattr(recipe, name) for name in names if hasattr(recipe, name)})


@runtime_checkable
class Refitter(Protocol):
    """The recipe of a `Growable` model."""

    def refit(self, model: Any, data: Batch, ctx: Context) -> nnx.Module:
        """A model of `data`'s classes, with all that `model`'s classes share left as it is.

        That is its scaling and its tuned settings. A class may have as few as one row. There are
        no unlabelled rows here.
        """


@runtime_checkable
class NoveltyRefitter(Protocol):
    """A `Refitter` with a shortcut for calibration, which needs only novelty from a refit."""

    def refitted_novelty(self, model: Any, data: Batch, rows: Batch, *, seed: int) -> np.ndarray:
        """(n,) the novelty of each of `rows` under its own class, once refitted on `data`.

        `model` has the same classes as `data`.
        """


class Context(Protocol):
    """What the core lends to a recipe's `fit`."""

    spec: Spec
    validation: Batch | None
    """Held-out training rows, for early stopping and tuning."""

    @property
    def rngs(self) -> nnx.Rngs:
        """Seeded by the run's seed alone."""

    @property
    def unlabelled(self) -> Batch | None:
        """Training rows that have no label, for a recipe that `uses_unlabelled`; or else None."""

    @property
    def seed(self) -> int:
        """The run's seed, for another library's random numbers."""

    def train(
        self,
        model: Module,
        data: Batch,
        optimizer: optax.GradientTransformation,
        *,
        epochs: int,
        batch_size: int,
        schedule: Callable[[Array], Array] | None = None,
        patience: int | None = None,
    ) -> Module:
        """Lower the mean of `model.loss` by moving its `nnx.Param`s in place, and return it.

        Args:
            model: A `Trainable` model, which may have several objectives.
            data: The rows, which are shuffled for each epoch.
            optimizer: That of the main objective. Passing the same object again saves compiling.
            epochs: Passes over the rows.
            batch_size: Rows in a step.
            schedule: Maps progress, from 0 to 1, to a factor on the learning rate.
            patience: Stop after this many epochs without a better validation loss, and keep the
                best.
        """

    def fit(
        self,
        recipe: Recipe,
        data: Batch,
        *,
        spec: Spec | None = None,
        validation: Batch | None = None,
    ) -> Any:
        """Fit another recipe, or fetch the same fit from the cache. The model is yours to change.

        Without a `spec`, the recipe gets this context's spec and validation rows. Given the `data`
        that `fit` was given, it also gets the unlabelled rows, if it can use them.
        """

    def fit_by_class(self, recipe: Recipe, data: Batch) -> list[Any]:
        """Fit a label-free recipe to each class's rows, several at a time."""

    def folds(self, data: Batch, count: int) -> np.ndarray:
        """(n,) each row's fold for cross-validation, from 0 to `count` - 1.

        The folds are stratified, and keep together a subject's rows, a row's copies and neighbours
        in time. Rows whose class could not do without them are in fold -1.
        """

    def subjects(self, data: Batch) -> np.ndarray:
        """(n,) integers that are equal for one subject's rows; or, if none is named, for copies.

        A model that promises to summarise several people, and to keep no one's row, counts these.
        """

    def report_held_out(self, rows: np.ndarray, scores: np.ndarray) -> None:
        """Offer (n, classes) scores for these positions in `data`, to save aezoo from refitting.

        Each row's scores must come from a model that was neither fitted nor tuned on its fold.
        A recipe that reports them promises that the softmax of its scores is calibrated.
        """
