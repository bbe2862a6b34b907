"""Which parts of a loss move which parameters, and with which optimiser."""

import operator
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import optax
from flax import nnx
from jax import Array

from aezoo.errors import AezooError, suggestion
from aezoo.protocols import Loss, MultiObjective


def total_loss(loss: Loss) -> Array:
    """(n,) the sum of a loss's parts. For a model that adds to another model's loss.

    Args:
        loss: What a model's `loss` returned, with or without named parts.

    >>> total_loss({"reconstruction": 2.0, "divergence": 0.5})
    2.5
    """
    return reduce(operator.add, loss.values()) if isinstance(loss, dict) else loss


def named_parts(loss: Loss, rows: int, owner: str) -> dict[str, Array]:
    """A loss by part, once its shapes are checked. One without parts is the part named ""."""
    parts: Any = loss if isinstance(loss, dict) and loss else {"": loss}
    for name, part in parts.items():
        if not isinstance(name, str) or getattr(part, "shape", None) != (rows,):
            found = f"shape {part.shape}" if hasattr(part, "shape") else f"a {type(part).__name__}"
            raise AezooError(
                f"{owner}'s `loss` gave {found}{f' for {name!r}' if name != '' else ''}. Return "
                f"one value a row, of shape ({rows},), or a dict of such parts by name."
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
