"""Reading any kind of data, and preparing it for a model."""

from aezoo.data.kinds import learn_preparation, preparation_from_json
from aezoo.data.labels import check_classes, sorted_classes, spelling_among
from aezoo.data.preparation import Preparation
from aezoo.data.samples import Dataset, Samples
from aezoo.data.sources import read_dataset, stream

__all__ = [
    "Dataset",
    "Preparation",
    "Samples",
    "check_classes",
    "learn_preparation",
    "preparation_from_json",
    "read_dataset",
    "sorted_classes",
    "spelling_among",
    "stream",
]
