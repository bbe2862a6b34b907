"""Which combinations an anomaly problem suits, and which data a detector can be measured on."""

from aezoo.errors import Unsuitable
from aezoo.protocols import NoveltyScorer, Probabilistic
from aezoo.registry import Combination
from aezoo.runner.split import Split


def require_a_test(combination: Combination, split: Split) -> None:
    """Decline, before it is fitted, a detector that the test rows could say nothing of."""
    labels, classes = split.test.y, split.train.classes
    if combination.one_class and labels is None:
        raise Unsuitable(
            "a detector is measured on labelled test rows, and needs --normal to say which label "
            "is the normal one. To find the odd rows of data without labels, use `aezoo outliers`."
        )
    only_detects = len(classes) == 1 and combination.head and not combination.decoder
    if only_detects and labels is not None and not split.novel and labels.any() == labels.all():
        raise Unsuitable(
            f'the training rows are all of the class "{classes[0]}", so it is measured as a '
            f"detector, and the test rows hold no {'normal rows' if labels.any() else 'anomalies'}."
        )


def require_classes(combination: Combination, split: Split) -> None:
    """Decline, on rows of one class, a classifier whose one probability could say nothing."""
    name = combination.classifier
    if len(split.train.classes) != 1 or not name or combination.one_class or combination.decoder:
        return
    model = combination.recipes[name].model
    if issubclass(model, Probabilistic) and not issubclass(model, NoveltyScorer):
        raise Unsuitable(
            f"{name} tells classes apart, and the training rows have one. Try the suite anomalies."
        )
