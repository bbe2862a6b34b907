"""Learning further rows and classes, and dropping classes, without the old data.

`update` and `add-class` take one path. `new_rows` reads the rows, and a `Lesson` teaches them. Of a
detector's normal rows, those unlike the earlier ones go to `modes`. Its other rows go to
`confirming`. `gains` says what came of it.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from aezoo.data import Samples, limits, sorted_classes
from aezoo.data.samples import listed
from aezoo.datasets import locate
from aezoo.errors import AezooError, suggestion
from aezoo.model.confirming import check_kinds, rejudged, with_faults, without_fault
from aezoo.model.description import disclosures
from aezoo.model.gains import UNMEASURED, FaultGain, Gain, say_gains
from aezoo.model.label_values import class_named, label_values, parsed, value_of
from aezoo.model.lesson import Lesson
from aezoo.model.modes import mode_rows, with_mode
from aezoo.model.new_rows import NewRows, labelled_samples
from aezoo.pipeline import Fitted, Stage, StageCache
from aezoo.pipeline.answers import prepared
from aezoo.pipeline.classwise import grows, is_detector, merges, supervised
from aezoo.pipeline.fitter import Fitter
from aezoo.progress import log, printable
from aezoo.registry import Registry
from aezoo.table_options import TableOptions
from aezoo.threads import one_thread
from aezoo.training.local_pca import LEAST_ROWS

_AS_FAULTS = " to the confirmed faults, which `predict` names if it is given a false-reject rate"


def update(
    fitted: Fitted,
    data: Any,
    registry: Registry,
    options: TableOptions,
    name: object = None,
    normal: object = None,
    *,
    only_new: bool = False,
) -> Fitted:
    """See `Model.update`. With `only_new`, a classifier takes no rows of a class that it has."""
    _growing_stage(fitted)
    detects, earlier = is_detector(fitted.chain), [*fitted.labels.values()]
    if normal is not None and not (detects and name is None):
        raise AezooError("--normal is for a detector, and for data that has labels of its own.")
    only_new &= not detects
    text = None if name is None else class_named(name, [*fitted.labels], earlier)
    if text == "":
        raise AezooError("--name needs the name of a class.")
    remembered = None if text else getattr(fitted.preparation, "label_column", None)
    if remembered and remembered.casefold() != "label":
        options = options.over(TableOptions(remembered))
    located = locate(data, registry, options.over(fitted.preparation.options))
    samples = labelled_samples(fitted, located, text, normal, respell=not only_new)
    _check_labels(fitted, sorted_classes(np.asarray(samples.labels)), only_new)

    widened = _widened(fitted, samples)
    learned, gains = learn(widened, NewRows.read(fitted.chain, prepared(widened, [samples])))
    if added := [*learned.labels][len(earlier) :]:
        log.info("added %s%s", printable(", ".join(added)), _AS_FAULTS * detects)
    changes = set(widened.preparation.describe()) - set(fitted.preparation.describe())
    for line in sorted(changes):
        log.info("%s", printable(line))
    say_gains(gains, detects=len(learned.classes) == 1, changed_columns=bool(changes))
    for sentence in disclosures(learned):
        log.warning("%s", sentence)

    if text is None:
        values = label_values(located.source, samples, added, earlier)
    else:
        values = parsed(added, earlier) if isinstance(name, str) else (value_of(name, text),)
    if faults := learned.chain.faults:
        faults = replace(faults, kinds=faults.kinds | dict(zip(added, values, strict=False)))
        return replace(learned, chain=replace(learned.chain, faults=faults))
    return replace(learned, label_values=(*earlier, *values[: len(added)]))


def _growing_stage(fitted: Fitted) -> Stage:
    """The last stage, if it is one whose classes can change."""
    name = fitted.chain.classifier
    if not (name and grows(fitted.chain.stages[name].recipe)):
        raise AezooError(
            f"{fitted.combination} cannot be updated, and its classes cannot change, without "
            "refitting. A residual classifier can, and so can the default detectors of tables "
            "and pictures."
        )
    return fitted.chain.stages[name]


def _check_labels(fitted: Fitted, labels: list[str], only_new: bool) -> None:
    """Refuse labels that the model cannot learn, before any sample is encoded."""
    known = [label for label in labels if label in fitted.classes]
    can_merge = merges(_growing_stage(fitted).recipe)
    if known and only_new:
        raise AezooError(
            f'the model already has the class "{known[0]}". Give only rows of new classes; '
            f"to replace a class, drop it first{'; to improve one, use `update`' * can_merge}."
        )
    if known and not can_merge:
        raise AezooError(
            f"{fitted.combination} can gain classes, but cannot be updated with further rows of "
            f"{listed(known, 3)}. Fit it again on all the rows, or fit the default, which can."
        )
    if is_detector(fitted.chain) and len(known) < len(labels):
        check_kinds(fitted, [label for label in labels if label not in known])
    if (count := len({*fitted.labels, *labels})) > limits.CLASSES:
        raise AezooError(f"that makes {count:,} classes; the limit is {limits.CLASSES:,}.")


def _widened(fitted: Fitted, samples: Samples) -> Fitted:
    """With a preparation that has seen these samples too, unless they are a detector's faults."""
    if is_detector(fitted.chain):
        samples = samples.take(samples.labels == fitted.classes[0])
    if not (len(samples) and hasattr(fitted.preparation, "widened")):
        return fitted
    return replace(fitted, preparation=fitted.preparation.widened(samples))


def learn(fitted: Fitted, new: NewRows) -> tuple[Fitted, list[Gain | FaultGain]]:
    """The model after these rows, and what it gained."""
    chain, fitter = fitted.chain, Fitter(StageCache(), fitted.seed, new.classes)
    for encoder in chain.encoders:
        if supervised(chain.stages[encoder].recipe):
            log.warning(
                'The encoder "%s" stays as it was: it was trained on the earlier rows only. '
                "A fresh fit on all of them may do better.",
                encoder,
            )
    if not is_detector(chain):
        lesson = Lesson(fitted, new, fitter)
        return _counted(lesson.learned(), fitted, new), [lesson.gain()]
    normal, faults = new.of(fitted.classes), new.of(set(new.classes) - set(fitted.classes))
    learned, of_normal, of_faults = fitted, None, None
    if normal.classes:
        learned, of_normal = _with_normal_rows(fitted, normal, fitter)
    if faults.classes or chain.faults:
        with one_thread("blas"):
            learned, of_faults = with_faults(fitted, learned, faults)
        of_normal = of_normal and rejudged(of_normal, fitted, learned)
    return _counted(learned, fitted, new), [*filter(None, [of_normal, of_faults])]


def _with_normal_rows(fitted: Fitted, normal: NewRows, fitter: Fitter) -> tuple[Fitted, Gain]:
    """Rows like the earlier ones are merged with those, and the others become a mode."""
    apart, gain = mode_rows(fitted, normal), UNMEASURED
    if not apart.all():
        lesson = Lesson(fitted, normal.take(~apart), fitter)
        fitted, gain = lesson.learned(), lesson.gain()
    if apart.any():
        fitted, of_mode = with_mode(fitted, normal.take(apart), fitter)
        gain = gain.joined(of_mode)
    return fitted, gain


def _counted(learned: Fitted, earlier: Fitted, new: NewRows) -> Fitted:
    """With the new rows among its counts, and its record of classes that got too few of them."""
    added = dict(zip(new.classes, np.bincount(new.rows.y).tolist(), strict=True))
    counts = dict(zip(earlier.classes, earlier.class_counts, strict=False))
    # A new class says so itself if it is too small.
    known = (name for name in new.classes if name in earlier.classes or name not in learned.classes)
    few = [name for name in known if len(new.of([name]).distinct()) < LEAST_ROWS]
    return replace(
        learned,
        train_size=earlier.train_size + len(new.rows),
        class_counts=earlier.class_counts
        and tuple(counts.get(name, 0) + added.get(name, 0) for name in learned.classes),
        given_away=tuple(dict.fromkeys([*earlier.given_away, *few])),
        held_out=None,
    )


def drop_class(fitted: Fitted, name: str) -> Fitted:
    stage = _growing_stage(fitted)
    if name not in fitted.labels:
        raise AezooError(f'the model has no class "{name}". {suggestion(name, fitted.labels)}')
    fitted = replace(fitted, given_away=tuple(each for each in fitted.given_away if each != name))
    if name not in fitted.classes:
        return without_fault(fitted, name)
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
