"""Which combinations an anomaly problem suits, and which data a detector can be measured on."""

from collections.abc import Iterator
from contextlib import contextmanager

from aezoo.errors import Diverged, Unavailable, Unsuitable, explain
from aezoo.files import WriteError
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


@contextmanager
def one_class_may_not_suit(combination: Combination, split: Split) -> Iterator[None]:
    """A classifier that needs several classes is skipped where there is one, and has not failed."""
    if len(split.train.classes) != 1 or combination.one_class or not combination.classifier:
        yield
        return
    needs_more = f"{combination.classifier} tells classes apart, and the training rows have one"
    model = combination.recipes[combination.classifier].model
    # Its one probability would be the same for any row.
    says_nothing = issubclass(model, Probabilistic) and not issubclass(model, NoveltyScorer)
    if says_nothing and not combination.decoder:
        raise Unsuitable(f"{needs_more}. Try the suite anomalies.")
    try:
        yield
    except (Diverged, MemoryError, Unavailable, Unsuitable, WriteError):
        raise
    except Exception as error:
        raise Unsuitable(f"{needs_more}: {explain(error)}") from error
