"""The usual training settings, for recipes that want them ready-made."""

import math
from dataclasses import dataclass, fields
from typing import Any, Literal

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import Array

from aezoo.protocols import Batch
from aezoo.recipes import Context, Module, RecipeOptions
from aezoo.settings import Count, Fraction, NonNegative, Positive
from aezoo.training.devices import placed
from aezoo.training.sparse import squared_lengths
from aezoo.training.steps import Rated


@dataclass(frozen=True, kw_only=True)
class Training:
    """An optimiser and its schedule. A recipe that inherits these settings needs no `fit`.

    Attributes:
        epochs: Passes over the rows. Unset, it is `usual_epochs`, or more on small data.
        usual_epochs: The passes when `epochs` is unset, raised if need be to make `least_steps`.
        least_steps: The fewest steps when `epochs` is unset.
        batch_size: Rows in a step.
        optimizer: Adam, Adadelta (rho 0.95), SGD with momentum 0.9, or "row-rmsprop". That moves
            each row of a matrix by about `learning_rate` in length, and keeps one number a row.
        learning_rate: The peak learning rate.
        weight_decay: Decoupled for Adam; added to the gradient for the others.
        schedule: How the learning rate falls to zero: along a half cosine, not at all, or for
            "trapezoid" in a line over the last 30% of the steps.
        warmup: The share of the steps over which the learning rate first rises from zero.
        patience: Stop after this many epochs without a better validation loss, and keep the best.

    Example:
        >>> Training(batch_size=100).epochs_for(60_000), Training(batch_size=100).epochs_for(300)
        (20, 500)
    """

    epochs: Count | None = None
    usual_epochs: Count = 20
    least_steps: Count = 1500
    batch_size: Count = 128
    optimizer: Literal["adam", "adadelta", "sgd", "row-rmsprop"] = "adam"
    learning_rate: Positive = 2e-3
    weight_decay: NonNegative = 0.0
    schedule: Literal["cosine", "constant", "trapezoid"] = "cosine"
    warmup: Fraction = 0.0
    patience: Count | None = None

    @property
    def needs_validation(self) -> bool:
        """Whether it stops early, and so needs validation rows."""
        return self.patience is not None

    @property
    def search_space(self) -> dict[str, Any]:
        """What `--tune` tries: learning rates around this one, and some weight decay."""
        # Only Adam's is decoupled, and so scaled by the learning rate.
        decays = [0.0, 0.01, 0.1, 1.0] if self.optimizer == "adam" else [0.0, 1e-5, 1e-4, 1e-3]
        return {
            "learning_rate": f"{self.learning_rate / 8:g}..{self.learning_rate * 4:g}",
            "weight_decay": sorted({self.weight_decay, *decays}),
        }

    def epochs_for(self, rows: int) -> int:
        """The passes to make over this number of `rows`."""
        steps_per_epoch = math.ceil(rows / self.batch_size)
        return self.epochs or max(self.usual_epochs, math.ceil(self.least_steps / steps_per_epoch))

    def train(self, model: Module, data: Batch, ctx: Context) -> Module:
        """Train `model` in place with these settings, and return it.

        Args:
            model: A `Trainable` model.
            data: The rows to train on.
            ctx: The context that `fit` was given.
        """
        return ctx.train(model, data, **train_arguments(self, data))

    def fit(self, data: Batch, ctx: Context) -> nnx.Module:
        """Build the recipe's model for `ctx.spec`, and then train it on `data`."""
        return self.train(initial_model(self, data, ctx), data, ctx)


def train_arguments(settings: Training, data: Batch) -> dict[str, Any]:
    """The keyword arguments of `Context.train`."""
    decays = settings.weight_decay > 0 and settings.optimizer != "adam"
    return {
        "optimizer": Rated(
            _Optimizer(settings.optimizer, decays),
            (float(settings.learning_rate), float(settings.weight_decay)),
        ),
        "epochs": settings.epochs_for(len(data.x)),
        "batch_size": settings.batch_size,
        "schedule": _Schedule(settings.schedule, settings.warmup),
        "patience": settings.patience,
    }


def initial_model(recipe: Any, data: Batch, ctx: Context) -> Any:
    """The model that training starts from: the recipe's `initial_model`, or else its `build`.

    It is made on the CPU, since drawing weights is a stream of operations too small for a GPU.

    Args:
        recipe: The recipe that is being fitted.
        data: The rows that its `fit` was given.
        ctx: The context that its `fit` was given.
    """
    initialise = RecipeOptions.of(recipe).initial_model
    with placed(small=True):
        return initialise(data, ctx) if initialise else recipe.build(ctx.spec, ctx.rngs)


def plain_training(recipe: Any) -> Training | None:
    """The settings of a recipe that only builds and then trains; None if it has its own way."""
    if isinstance(recipe, Training):
        kind = type(recipe)
        return recipe if (kind.fit, kind.train) == (Training.fit, Training.train) else None
    if hasattr(recipe, "fit"):
        return None
    names = (field.name for field in fields(Training))
    return Training(**{name: getattr(recipe, name) for name in names if hasattr(recipe, name)})


def fit_recipe(recipe: Any, data: Batch, ctx: Context) -> nnx.Module:
    """The recipe's `fit`, or what stands for it."""
    if settings := plain_training(recipe):
        return settings.train(initial_model(recipe, data, ctx), data, ctx)
    return recipe.fit(data, ctx)


@dataclass(frozen=True)
class _Optimizer:
    """This and `_Schedule` are values and not closures, so that equal settings compile once."""

    name: str
    decays: bool
    """Whether the weights are read for a decay that is added to the gradient."""

    def __call__(self, rate: Any, decay: Any) -> optax.GradientTransformation:
        if self.name == "adam":
            return optax.adamw(rate, weight_decay=decay)
        decayed = optax.add_decayed_weights(decay) if self.decays else optax.identity()
        if self.name == "adadelta":
            return optax.chain(decayed, optax.scale_by_adadelta(0.95, 1e-7), optax.scale(-rate))
        if self.name == "row-rmsprop":
            return optax.chain(decayed, _scale_by_row_rms(0.99), optax.scale(-rate))
        return optax.chain(decayed, optax.sgd(rate, momentum=0.9))


def _scale_by_row_rms(decay: float) -> optax.GradientTransformation:
    """g / sqrt(v) for each row g of a gradient, where v is a running mean of |g|^2.

    A sparse dictionary's step is bound by memory, and Adam would pass over three times as much.
    """

    def squares(array: Array) -> Array:
        return squared_lengths(array)[..., None] if array.ndim else array**2

    def init(params: Any) -> Any:
        return jnp.zeros(()), jax.tree.map(lambda array: jnp.zeros_like(squares(array)), params)

    def update(gradients: Any, state: Any, params: Any = None) -> Any:
        steps = state[0] + 1
        share = (1 - decay) / (1 - decay**steps)  # so that the mean has no bias towards its start
        means = optax.incremental_update(jax.tree.map(squares, gradients), state[1], share)
        scaled = jax.tree.map(lambda g, v: g * jax.lax.rsqrt(v + 1e-30), gradients, means)
        return scaled, (steps, means)

    return optax.GradientTransformation(init, update)


@dataclass(frozen=True)
class _Schedule:
    shape: str
    warmup: float

    def __call__(self, progress: Array) -> Array:
        factor = jnp.ones(())
        if self.shape == "cosine":
            factor = (1 + jnp.cos(jnp.pi * progress)) / 2
        elif self.shape == "trapezoid":
            factor = jnp.minimum((1 - progress) / 0.3, 1)
        return factor * jnp.minimum(progress / self.warmup, 1) if self.warmup else factor
