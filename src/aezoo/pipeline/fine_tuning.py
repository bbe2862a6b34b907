"""Training the end of a fitted chain as one model."""

from dataclasses import asdict, replace
from typing import Any

import jax
from flax import nnx

from aezoo.data.rows import Rows
from aezoo.pipeline.cache import StageResult
from aezoo.pipeline.chain import Chain, Step
from aezoo.pipeline.fitter import FitContext, Fitter, Started
from aezoo.protocols import Batch, Loss
from aezoo.settings import has_loss, uses_labels
from aezoo.training import Training
from aezoo.training.weights import Weights, under_prefix, weights_of, with_prefix


class _Joined(nnx.Module):
    """Steps through `models`, by position, and then the loss of the model at `last`."""

    def __init__(
        self, models: list[Any], steps: list[tuple[int, str]], last: int, decodes: bool
    ) -> None:
        self.models = nnx.List(models)
        self.steps, self.last, self.decodes = tuple(steps), last, decodes

    def loss(self, batch: Batch, rngs: nnx.Rngs) -> Loss:
        x = batch.x
        for position, method in self.steps:
            x = getattr(self.models[position], method)(x)
        # A stage that rebuilds its own input must not be able to win by shrinking that input.
        target = batch.target if self.decodes else jax.lax.stop_gradient(x)
        return self.models[self.last].loss(Batch(x, batch.y, target), rngs)


def fine_tune(
    chain: Chain, settings: Training, fitter: Fitter, rows: Rows, validation: Batch | None
) -> tuple[Chain, StageResult]:
    """A copy of `chain` whose trailing stages with a loss are trained by the last one's loss."""
    last, steps = _last_stage(chain)
    untrainable = [
        position + 1
        for position, (name, _) in enumerate(steps)
        if not has_loss(chain.stages[name].recipe)
    ]
    frozen = max(untrainable, default=0)
    names = list(dict.fromkeys([*(name for name, _ in steps[frozen:]), last]))
    stages = [chain.stages[name] for name in names]
    tuned_steps = [(names.index(name), method) for name, method in steps[frozen:]]
    decodes = last == chain.decoder
    if rows.labelled.all() or uses_labels(chain.stages[last].recipe):
        rows = rows.known
    else:
        rows, validation = rows.without_labels(), validation and validation._replace(y=None)

    def arriving(rows: Rows) -> Rows:
        return rows.with_values(chain.through(steps[:frozen], rows.x), rows.x if decodes else None)

    rows, validation = arriving(rows), validation and arriving(Rows.given(validation)).data

    def start(ctx: FitContext) -> Started:
        models = [stage.blueprint.restore(stage.weights) for stage in stages]

        def weights() -> Weights:
            parts = (with_prefix(i, weights_of(model)) for i, model in enumerate(models))
            return {name: array for part in parts for name, array in part.items()}

        joined = _Joined(models, tuned_steps, names.index(last), decodes)
        return Started(joined, rows.data, settings, weights)

    starts = [(stage.blueprint.identity, stage.weights) for stage in stages]
    inputs = (starts, tuned_steps, decodes, asdict(settings))
    key = fitter.key(inputs, rows, validation)
    result = fitter.trained("fine-tune", key, stages[0].spec, rows, validation, start)
    tuned = {
        name: replace(stage, weights=under_prefix(position, result.weights))
        for position, (name, stage) in enumerate(zip(names, stages, strict=True))
    }
    codes = None if any(stage.blueprint.encoder_key for stage in stages) else chain.codes
    return replace(chain, stages=chain.stages | tuned, codes=codes), result


def _last_stage(chain: Chain) -> tuple[str, list[Step]]:
    """The last stage, and the steps that lead to its own input."""
    if chain.head:
        return chain.head, chain.to_head
    if chain.decoder and chain.decoder not in chain.encoders:
        return chain.decoder, chain.to_code
    return chain.encoders[-1], chain.to_code[:-1]
