"""Losses, one a row: the usual ones, their named parts, and which parameters each part moves."""

import operator
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import Array

from aezoo.errors import AezooError, suggestion
from aezoo.protocols import Loss, MultiObjective


@jax.custom_jvp
def sigmoid_cross_entropy(logits: Array, target: Array) -> Array:
    """-t log p - (1 - t) log(1 - p) for p = sigmoid(logits), element by element.

    Args:
        logits: Of any shape.
        target: t, in [0, 1], of the same shape.
    """
    return jnp.maximum(logits, 0) - logits * target + jnp.log1p(jnp.exp(-jnp.abs(logits)))


# Differentiating the stable formula above term by term costs several more passes over the batch,
# and is wrong where a logit is exactly 0.
sigmoid_cross_entropy.defjvps(
    lambda tangent, _, logits, target: tangent * (jax.nn.sigmoid(logits) - target),
    lambda tangent, _, logits, target: -tangent * logits,
)


@jax.custom_jvp
def _summed_cross_entropy(logits: Array, target: Array) -> Array:
    """(n,) row sums of `sigmoid_cross_entropy`, with one logarithm for up to eight elements.

    log(1 + exp(-|z|)) is -log max(p, 1 - p), and the gradient needs p anyway. Such factors are at
    least a half, so that their product cannot underflow. On MNIST this halves the time of the task
    `likelihood`, and takes 8% off a training step.
    """
    groups = max(count for count in range(1, 9) if logits.shape[1] % count == 0)
    p = jax.nn.sigmoid(logits)
    linear = jnp.split(jnp.maximum(logits, 0) - logits * target, groups, axis=1)
    likelier = jnp.split(jnp.maximum(p, 1 - p), groups, axis=1)
    return (reduce(jnp.add, linear) - jnp.log(reduce(jnp.multiply, likelier))).sum(axis=1)


_summed_cross_entropy.defjvps(
    lambda tangent, _, logits, target: (tangent * (jax.nn.sigmoid(logits) - target)).sum(axis=1),
    lambda tangent, _, logits, target: (-tangent * logits).sum(axis=1),
)


def squash(output: Array, bounded: bool) -> Array:
    """A decoder's last linear output as samples.

    Args:
        output: Of any shape.
        bounded: Whether samples lie in [0, 1], as `Spec.bounded` says. If so, it takes a sigmoid.
    """
    return jax.nn.sigmoid(output) if bounded else output


def reconstruction_loss(output: Array, target: Array, bounded: bool) -> Array:
    """(n,) mean loss over features of `squash(output, bounded)` against `target`.

    If bounded, that is -t log p - (1 - t) log(1 - p) for p = sigmoid(output). If not, it is
    (output - t)^2.

    Args:
        output: (n, *any) a decoder's last linear output.
        target: (n, *any) t, with as many values.
        bounded: Whether the target lies in [0, 1], as `Spec.bounded` says.

    >>> reconstruction_loss(jnp.array([[1.0, 3.0]]), jnp.zeros((1, 2)), bounded=False).tolist()
    [5.0]
    """
    output, target = output.reshape(len(output), -1), target.reshape(len(target), -1)
    if bounded:
        return _summed_cross_entropy(output, target) / output.shape[1]
    return ((output - target) ** 2).mean(axis=1)


def one_versus_rest_loss(logits: Array, labels: Array) -> Array:
    """(n,) mean cross-entropy of one sigmoid output a class.

    With p = sigmoid(logits), it is -(log p[label] + sum of log(1 - p[other])) / classes.

    Args:
        logits: (n, classes).
        labels: (n,) class indices.
    """
    return sigmoid_cross_entropy(logits, jax.nn.one_hot(labels, logits.shape[1])).mean(axis=1)


def total_loss(loss: Loss) -> Array:
    """(n,) the sum of a loss's parts. For a model that adds to another model's loss.

    Args:
        loss: What a model's `loss` returned, with or without named parts.

    >>> total_loss({"reconstruction": 2.0, "divergence": 0.5})
    2.5
    """
    return reduce(operator.add, loss.values()) if isinstance(loss, dict) else loss


def named_parts(loss: Loss, rows: int, owner: str, method: str = "loss") -> dict[str, Array]:
    """A loss by part, once its shapes are checked. One without parts is the part named ""."""
    parts: Any = loss if isinstance(loss, dict) and loss else {"": loss}
    for name, part in parts.items():
        if not isinstance(name, str) or getattr(part, "shape", None) != (rows,):
            found = f"shape {part.shape}" if hasattr(part, "shape") else f"a {type(part).__name__}"
            raise AezooError(
                f"{owner}'s `{method}` gave {found}{f' for {name!r}' if name != '' else ''}. "
                f"Return one value a row, of shape ({rows},), or a dict of such parts by name."
            )
    return parts


@dataclass(frozen=True)
class Update:
    """One gradient step: an objective, with its parameters as paths within the trained model."""

    parts: frozenset[str]
    paths: frozenset[tuple[Any, ...]]
    optimizer: optax.GradientTransformation | None = field(default=None, compare=False)
    """None for the main one. It is not compared, as a model may make a new one at each call."""

    def split(self, params: Any) -> Any:
        """The parameters that this moves, and the others."""
        return nnx.split_state(params, lambda path, _: path in self.paths, ...)


def updates_of(model: nnx.Module, parts: tuple[str, ...]) -> tuple[Update, ...]:
    """The main objective, and then those that `model` and the modules within it declare.

    A model that wraps another, and passes on its loss, so inherits its objectives.
    """
    path_of = {id(param): path for path, param in nnx.to_flat_state(nnx.state(model, nnx.Param))}
    main_parts, main_paths, others = set(parts), set(path_of.values()), []
    for _, module in nnx.iter_modules(model):
        for objective in module.objectives() if isinstance(module, MultiObjective) else ():
            where = f"{type(module).__name__}.objectives"
            names = {objective.parts} if isinstance(objective.parts, str) else set(objective.parts)
            if unknown := sorted(names - set(parts)):
                if module is not model:
                    continue  # an inner model whose own loss plays no part in this training
                hint = suggestion(unknown[0], filter(None, parts))
                raise AezooError(f'{where}: `loss` has no part named "{unknown[0]}". {hint}')
            paths = {path_of.get(id(node)) for _, node in nnx.iter_graph(objective.trains)}
            own = frozenset(filter(None, paths))
            if not (names and own):
                raise AezooError(f"{where}: each needs a part, and some of the model's nnx.Params.")
            main_parts -= names
            main_paths -= set() if objective.shared else own
            others.append(Update(frozenset(names), own, objective.optimizer))
    if others and not (main_parts and main_paths):
        raise AezooError(
            f"{type(model).__name__}.objectives must leave a part of `loss` and some parameters "
            "to the main objective. Leave that one out of the list."
        )
    return Update(frozenset(main_parts), frozenset(main_paths)), *others
