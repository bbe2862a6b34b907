"""Adding and dropping classes, without the old data and without moving the other classes."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from aezoo.data import limits, sorted_classes
from aezoo.data.preparation import class_indices
from aezoo.data.rows import Rows
from aezoo.errors import AezooError, suggestion
from aezoo.pipeline import Fitted, Stage, StageCache
from aezoo.pipeline.classwise import grows, refit, supervised
from aezoo.pipeline.cross_fitting import calibration_folds, held_out_novelty, held_out_scores
from aezoo.pipeline.fitter import Fitter
from aezoo.pipeline.sampling import with_added_mixtures
from aezoo.progress import log
from aezoo.series import Windows
from aezoo.splits import subjects_and_groups, time_blocks


def _classifier(fitted: Fitted) -> Stage:
    name = fitted.chain.classifier
    if not (name and grows(fitted.chain.stages[name].recipe)):
        raise AezooError(
            f"the classes of {fitted.combination} cannot change without refitting. "
            "Those of a residual classifier can."
        )
    return fitted.chain.stages[name]


def add_classes(fitted: Fitted, chunks: Iterable[Rows], name: str | None) -> Fitted:
    stage, chain = _classifier(fitted), fitted.chain
    inputs, seen, labels, subjects, times = [], [], [], [], []
    blocks: list[np.ndarray] = []
    for chunk in chunks:
        if isinstance(chunk.x, Windows):  # of which only those within a block of time are used
            own = chunk.x.blocks(chunk.samples.times, chunk.samples.labels)
            usable = chunk.x.trainable(own)
            blocks.append(own[usable] + len(chunk) * len(blocks))
            chunk = chunk.take(usable)
        given = chunk.samples.labels if name is None else np.full(len(chunk.x), name, object)
        if given is None or (given == "").any():
            raise AezooError(
                f"{chunk.samples.origin} has samples without a label. "
                "To take all of it as one class, give --name."
            )
        # Behind a decoder, the classifier is fitted on samples and applied to reconstructions.
        codes = chain.through(chain.to_head, chunk.x)
        seen.append(chunk.finite(codes) if chain.to_head else codes)
        inputs.append(chunk.x if chain.decoder else seen[-1])
        labels.append(given)
        subjects += [] if chunk.samples.groups is None else [chunk.samples.groups]
        times += [] if chunk.samples.times is None else [chunk.samples.times]
    new = tuple(sorted_classes(np.concatenate(labels)))
    if known := [label for label in new if label in fitted.classes]:
        raise AezooError(
            f'the model already has the class "{known[0]}". Give only rows of new classes; '
            "to replace a class, drop it first."
        )
    classes = fitted.classes + new
    if len(classes) > limits.CLASSES:
        raise AezooError(f"that makes {len(classes):,} classes; the limit is {limits.CLASSES:,}.")
    x, y = np.concatenate(inputs), class_indices(np.concatenate(labels), new)
    whose, groups = subjects_and_groups(x, np.concatenate(subjects) if subjects else None, y)
    groups = time_blocks(np.concatenate(times) if times else None, y, groups)
    whose, groups = (None, np.concatenate(blocks)) if blocks else (whose, groups)
    groups, whose = (np.arange(len(x)) if each is None else each for each in (groups, whose))
    data, earlier = Rows(x, x, y, groups=groups, subjects=whose), len(fitted.classes)
    fitter = Fitter(StageCache(), fitted.seed, new)

    def joined(added: Stage) -> Stage:
        return stage.with_model(stage.model.extend(added.model), len(classes))

    def grown(kept: np.ndarray) -> Stage:
        return joined(refit(stage, data.take(kept), new, fitter))

    added = refit(stage, data, new, fitter)
    counts, calibration = tuple(np.bincount(y).tolist()), fitted.calibration
    if calibration:
        asked, folds = np.concatenate(seen), calibration_folds(data, fitted.seed)
        scored, novelty = held_out_novelty(added, data, asked, folds, fitter)
        calibration = calibration.with_rows(scored + earlier, novelty)
        if math.isnan(calibration.temperature):  # one class alone could not set it
            scores = held_out_scores(grown, y + earlier, asked, folds, fitted.seed)
            found = scores.temperature(np.array((0,) * earlier + counts)) if scores else math.nan
            calibration = replace(calibration, temperature=found)
    for encoder in chain.encoders:
        if supervised(chain.stages[encoder].recipe):
            log.warning(
                'The encoder "%s" stays as it was: it was trained on the earlier classes only. '
                "A fresh fit on all classes may do better.",
                encoder,
            )
    fitted = replace(
        fitted,
        chain=chain.with_classifier(joined(added)),
        classes=classes,
        calibration=calibration,
        train_size=fitted.train_size + len(x),
        class_counts=fitted.class_counts and fitted.class_counts + counts,
        held_out=None,
    )
    return with_added_mixtures(fitted, data.data, whose, new)


def drop_class(fitted: Fitted, name: str) -> Fitted:
    stage = _classifier(fitted)
    if name not in fitted.classes:
        raise AezooError(f'the model has no class "{name}". {suggestion(name, fitted.classes)}')
    if len(fitted.classes) == 1:
        raise AezooError(f'"{name}" is the model\'s only class.')
    dropped, mixtures = fitted.classes.index(name), fitted.code_mixtures
    kept = [index for index in range(len(fitted.classes)) if index != dropped]
    return replace(
        fitted,
        chain=fitted.chain.with_classifier(stage.with_model(stage.model.select(kept), len(kept))),
        class_counts=fitted.class_counts[:dropped] + fitted.class_counts[dropped + 1 :],
        held_out=None,
        classes=tuple(fitted.classes[index] for index in kept),
        label_values=fitted.label_values[:dropped] + fitted.label_values[dropped + 1 :],
        calibration=fitted.calibration and fitted.calibration.without(dropped),
        code_mixtures=mixtures and {key: each for key, each in mixtures.items() if key != name},
        undrawn=tuple(each for each in fitted.undrawn if each != name),
    )
