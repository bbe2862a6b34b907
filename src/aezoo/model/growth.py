"""Adding and dropping classes, without the old data and without moving the other classes."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from aezoo.data import limits, sorted_classes
from aezoo.errors import AezooError, suggestion
from aezoo.model.rows import Chunk
from aezoo.pipeline import Fitted, Stage, StageCache
from aezoo.pipeline.classwise import cross_fitted, grows, refit, supervised, with_model
from aezoo.pipeline.context import Fitter
from aezoo.pipeline.prepared import class_indices
from aezoo.progress import log
from aezoo.protocols import Batch


def _classifier(fitted: Fitted) -> Stage:
    name = fitted.chain.classifier
    if not (name and grows(fitted.chain.stages[name].recipe)):
        raise AezooError(
            f"the classes of {fitted.combination} cannot change without refitting. "
            "Those of a residual classifier can."
        )
    return fitted.chain.stages[name]


def add_classes(fitted: Fitted, chunks: Iterable[Chunk], name: str | None) -> Fitted:
    stage, chain = _classifier(fitted), fitted.chain
    inputs, seen, labels = [], [], []
    for chunk in chunks:
        given = chunk.samples.labels if name is None else np.full(len(chunk.x), name, object)
        if given is None or (given == "").any():
            raise AezooError(
                f"{chunk.samples.origin} has samples without a label. "
                "To take all of it as one class, give --name."
            )
        # Behind a decoder, the classifier is fitted on samples and applied to reconstructions.
        seen.append(chunk.finite(chain.through(chain.to_classifier, chunk.x)))
        inputs.append(chunk.x if chain.decoder else seen[-1])
        labels.append(given)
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
    fitter = Fitter(StageCache(), fitted.seed, classes)
    added = refit(stage, Batch(x, y, x), new, fitter)
    chain = with_model(chain, stage.model.extend(added.model), len(classes))
    calibration = fitted.calibration
    if calibration:
        rows = Batch(x, y + len(fitted.classes), x)
        grown, asked = chain.stages[str(chain.classifier)], np.concatenate(seen)
        calibration = calibration.joined(cross_fitted(grown, rows, fitter, asked))
    for encoder in chain.encoders:
        if supervised(chain.stages[encoder].recipe):
            log.warning(
                'The encoder "%s" stays as it was: it was trained on the earlier classes only. '
                "A fresh fit on all classes may do better.",
                encoder,
            )
    size = fitted.train_size + len(x)
    return replace(fitted, chain=chain, classes=classes, calibration=calibration, train_size=size)


def drop_class(fitted: Fitted, name: str) -> Fitted:
    stage = _classifier(fitted)
    if name not in fitted.classes:
        raise AezooError(f'the model has no class "{name}". {suggestion(name, fitted.classes)}')
    if len(fitted.classes) == 1:
        raise AezooError(f'"{name}" is the model\'s only class.')
    dropped = fitted.classes.index(name)
    kept = [index for index in range(len(fitted.classes)) if index != dropped]
    return replace(
        fitted,
        chain=with_model(fitted.chain, stage.model.select(kept), len(kept)),
        classes=tuple(fitted.classes[index] for index in kept),
        label_values=fitted.label_values[:dropped] + fitted.label_values[dropped + 1 :],
        calibration=fitted.calibration and fitted.calibration.without(dropped),
    )
