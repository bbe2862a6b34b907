"""What makes a dataset an anomaly problem, and which of its rows may then be trained on."""

import numpy as np

from aezoo.data import Dataset, Samples
from aezoo.data.samples import quoted
from aezoo.errors import AezooError
from aezoo.pipeline.rows import labelled
from aezoo.progress import log


def implied_normal(dataset: Dataset) -> str | None:
    """The class of every training row, if the test part has both it and others."""
    train, test = dataset.train.labels, dataset.test and dataset.test.labels
    if train is None or test is None or not len(train) or (train != train[0]).any():
        return None
    return str(train[0]) if len(np.unique(test == train[0])) == 2 else None


def check_normal(name: str, normal: str, tested: Samples) -> None:
    """`tested` are the samples that the test rows come from."""
    if tested.labels is None:
        raise AezooError(
            f"{name} has no labels, so --normal has no test rows to count as anomalies. To find "
            "the odd rows of data without labels, use `aezoo outliers`."
        )
    is_normal = tested.labels[labelled(tested)] == normal
    if is_normal.all() or not is_normal.any():
        raise AezooError(
            f"{name} has no {'other' if is_normal.all() else 'such'} rows to test on, and "
            f"--normal needs both rows of the class {quoted(normal)} and others."
        )
    log.info("%s: %s is normal, and any other class is an anomaly.", name, quoted(normal))
