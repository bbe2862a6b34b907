"""Reading data, preparing it for a model, splitting it, and writing samples back."""

from aezoo.data.labels import check_classes, sorted_classes, spelling_among
from aezoo.data.learning import learn_preparation, preparation_from_json
from aezoo.data.preparation import Preparation
from aezoo.data.samples import Dataset, Samples
from aezoo.data.sources import read_dataset, stream
from aezoo.data.writers import check_output, write_samples
from aezoo.kinds.pictures.learning import are_photographs

__all__ = [
    "Dataset",
    "Preparation",
    "Samples",
    "are_photographs",
    "check_classes",
    "check_output",
    "learn_preparation",
    "preparation_from_json",
    "read_dataset",
    "sorted_classes",
    "spelling_among",
    "stream",
    "write_samples",
]
