"""A fitted model, and the data that it is fitted on, in words."""

from collections.abc import Iterator

import numpy as np

from aezoo.data import Dataset
from aezoo.data.rows import Rows
from aezoo.data.samples import listed
from aezoo.model.abilities import Explainer, Imputer, Writer
from aezoo.modelfile import code_changes
from aezoo.pipeline import Fitted
from aezoo.pipeline.classwise import grows, merges
from aezoo.pipeline.reconstruction import draws_classes
from aezoo.pipeline.sampling import can_sample
from aezoo.progress import log, printable
from aezoo.protocols import Discloser
from aezoo.recipes import RecipeOptions
from aezoo.registry import Plugins
from aezoo.settings import nested
from aezoo.training.local_pca import LEAST_ROWS

_LISTED_CLASSES = 50
_FEW_ROWS = 5


def say_what_was_read(dataset: Dataset, train: Rows) -> None:
    noun = train.preparation.noun
    log.info("read %s %s from %s", f"{len(dataset.train):,}", noun, dataset.train.origin)
    for line in (*dataset.notes, *train.preparation.describe()):
        log.info("  %s", line)
    if (gaps := train.known.gaps) is not None:
        log.info("  %s rows have empty cells", f"{gaps.any(axis=1).sum():,}")
    if len(train.classes) == 1:
        log.info("  1 class: %s (%s)", train.classes[0], f"{len(train.data.x):,}")
    elif train.classes:
        counts = dict(zip(train.classes, np.bincount(train.data.y).tolist(), strict=True))
        named = ", ".join(f"{name} ({count:,})" for name, count in list(counts.items())[:30])
        log.info("  %d classes: %s%s", len(counts), named, ", ..." * (len(counts) > 30))
        if few := [name for name, count in counts.items() if count < _FEW_ROWS]:
            log.warning(
                "There are fewer than %d %s of %s%s. A class's own model is capped at the "
                "dimensions that its rows span, and will be crude.",
                *(_FEW_ROWS, noun, ", ".join(few[:10]), ", ..." * (len(few) > 10)),
            )


def describe(fitted: Fitted, plugins: Plugins) -> list[str]:
    return [printable(line) for line in _lines(fitted, plugins)]


def _lines(fitted: Fitted, plugins: Plugins) -> Iterator[str]:
    chain, classes = fitted.chain, fitted.classes
    yield f"combination: {fitted.combination}"
    yield f"fitted on: {fitted.train_size:,} samples, seed {fitted.seed}"
    if len(classes) == 1:
        yield f"1 class: {classes[0]}"
    elif classes:
        more = ", ..." if len(classes) > _LISTED_CLASSES else ""
        yield f"{len(classes):,} classes: {', '.join(classes[:_LISTED_CLASSES])}{more}"
    if chain.faults:
        counts = zip(chain.faults.kinds, chain.faults.counts, strict=True)
        named = [f"{name} ({count:,})" for name, count in counts]
        more = ", ..." * (len(named) > _LISTED_CLASSES)
        yield f"confirmed faults: {', '.join(named[:_LISTED_CLASSES])}{more}"
    if fitted.balanced:
        yield "class priors: equal (--balanced)"
    yield "expects:"
    yield from (f"  {line}" for line in fitted.preparation.describe())
    yield "stages:"
    for name, stage in chain.stages.items():
        described = plugins.describe(stage.recipe)
        slots = {"encoder": chain.encoders, "decoder": [chain.decoder]}
        slots["detector" if chain.detects else "classifier"] = [chain.head]
        roles = [role for role, models in slots.items() if name in models]
        origin = f"recipe {described['recipe']}, plugin {described['plugin']}"
        changed = ", with weights that were changed after the fit" * (name in fitted.changed)
        yield f"  {name}: {' and '.join(roles)} ({origin}){changed}"
    yield from code_changes(fitted, plugins)
    yield f"can: {', '.join(_abilities(fitted, plugins))}"
    if fitted.calibration:
        yield f"rejection: calibrated on {len(fitted.calibration.labels):,} held-out rows"
    yield from disclosures(fitted)


def disclosures(fitted: Fitted) -> Iterator[str]:
    """What the model's file gives away of its training rows."""
    chain = fitted.chain
    recipes = (inner for stage in chain.stages.values() for inner in nested(stage.recipe))
    if any(RecipeOptions.of(recipe).keeps_training_rows for recipe in recipes):
        yield "This model keeps its training rows: whoever has the file has the data."
    elif chain.head and isinstance(model := chain.stages[chain.head].model, Discloser):
        yield from model.disclosures(fitted.classes)
    if fitted.given_away:
        yield (
            f"An update brought fewer than {LEAST_ROWS} distinct rows, too few to summarise, of: "
            f"{listed(fitted.given_away, _LISTED_CLASSES)}. Whoever has the model file may "
            "recover those rows, or nearly."
        )


def _abilities(fitted: Fitted, plugins: Plugins) -> Iterator[str]:
    chain = fitted.chain
    last = chain.stages[chain.classifier] if chain.classifier else None
    kind = plugins.kinds().get(fitted.preparation.kind)
    abilities = {
        "predict": last or chain.detects,
        "explain": chain.is_sparse or (isinstance(kind, Explainer) and kind.can_explain(fitted)),
        "update": last and merges(last.recipe),
        "add-class, drop-class": last and grows(last.recipe),
        "impute": isinstance(kind, Imputer) and (chain.marginalises or chain.decoder),
        "embed": chain.encoders,
        "reconstruct": isinstance(kind, Writer) and (chain.decoder or draws_classes(chain)),
        "sample": isinstance(kind, Writer) and can_sample(fitted),
    }
    return (name for name, present in abilities.items() if present)
