"""A fitted model in words."""

from collections.abc import Iterator

from aezoo.model.reconstruction import draws_classes
from aezoo.pipeline import Fitted
from aezoo.pipeline.classwise import grows
from aezoo.progress import printable
from aezoo.protocols import Discloser, Sampler
from aezoo.recipes import RecipeOptions
from aezoo.registry import Plugins
from aezoo.settings import nested

_LISTED_CLASSES = 50


def describe(fitted: Fitted, plugins: Plugins) -> list[str]:
    return [printable(line) for line in _lines(fitted, plugins)]


def _lines(fitted: Fitted, plugins: Plugins) -> Iterator[str]:
    chain, classes = fitted.chain, fitted.classes
    yield f"combination: {fitted.combination}"
    yield f"fitted on: {fitted.train_size:,} samples, seed {fitted.seed}"
    if classes:
        more = ", ..." if len(classes) > _LISTED_CLASSES else ""
        yield f"{len(classes):,} classes: {', '.join(classes[:_LISTED_CLASSES])}{more}"
    if fitted.balanced:
        yield "class priors: equal (--balanced)"
    yield "expects:"
    yield from (f"  {line}" for line in fitted.preparation.describe())
    yield "stages:"
    for name, stage in chain.stages.items():
        described = plugins.describe(stage.recipe)
        slots = {"encoder": chain.encoders, "decoder": [chain.decoder]}
        roles = [k for k, v in (slots | {"classifier": [chain.classifier]}).items() if name in v]
        origin = f"recipe {described['recipe']}, plugin {described['plugin']}"
        yield f"  {name}: {' and '.join(roles)} ({origin})"
    yield f"can: {', '.join(_abilities(fitted))}"
    if fitted.calibration:
        yield f"rejection: calibrated on {len(fitted.calibration.labels):,} held-out rows"
    yield from disclosures(fitted)


def disclosures(fitted: Fitted) -> Iterator[str]:
    """What the model's file gives away of its training rows."""
    chain = fitted.chain
    recipes = (inner for stage in chain.stages.values() for inner in nested(stage.recipe))
    if any(RecipeOptions.of(recipe).keeps_training_rows for recipe in recipes):
        yield "This model keeps its training rows: whoever has the file has the data."
    elif chain.classifier and isinstance(model := chain.stages[chain.classifier].model, Discloser):
        yield from model.disclosures(fitted.classes)


def _abilities(fitted: Fitted) -> Iterator[str]:
    chain = fitted.chain
    last = chain.stages[chain.classifier] if chain.classifier else None
    abilities = {
        "predict": last,
        "explain": draws_classes(chain) or (last and fitted.preparation.kind == "table"),
        "add-class, drop-class": last and grows(last.recipe),
        "impute": chain.marginalises or (chain.decoder and fitted.preparation.kind == "table"),
        "embed": chain.encoders,
        "reconstruct": chain.decoder or draws_classes(chain),
        "sample": isinstance(next(iter(chain.stages.values())).model, Sampler),
    }
    return (name for name, present in abilities.items() if present)
