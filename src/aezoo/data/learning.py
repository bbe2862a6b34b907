"""Where a preparation comes from: training samples, or a model file."""

from typing import Any

from pydantic import ValidationError

from aezoo.data.preparation import Preparation
from aezoo.data.samples import ArraySamples, Samples
from aezoo.errors import AezooError
from aezoo.kinds.pictures.learning import learn_picture_array, learn_picture_files
from aezoo.kinds.pictures.preparation import PicturePreparation
from aezoo.kinds.pictures.samples import PictureSamples
from aezoo.kinds.tables.preparation import TablePreparation, learn_array
from aezoo.progress import printable
from aezoo.recipes import PictureSize


def learn_preparation(train: Samples, size: PictureSize | None = None) -> Preparation:
    """Pictures get the `size` that the model asks for, if it asks. A table takes no notice."""
    if not len(train):
        raise AezooError(f"{train.origin} has no rows to learn from.")
    learned = _learned(train, size)
    return learned.model_copy(update={"unlabelled": train.mark}) if train.mark else learned


def _learned(train: Samples, size: PictureSize | None) -> Preparation:
    if isinstance(train, PictureSamples):
        return learn_picture_files(train, size)
    if isinstance(train, ArraySamples):
        return learn_array(train) if train.values.ndim == 2 else learn_picture_array(train, size)
    from aezoo.kinds.tables.learning import learn_table
    from aezoo.kinds.tables.samples import TableSamples

    assert isinstance(train, TableSamples)
    return learn_table(train)


def preparation_from_json(stored: Any) -> Preparation:
    pictures = isinstance(stored, dict) and stored.get("kind") == "pictures"
    try:
        return (PicturePreparation if pictures else TablePreparation).model_validate(stored)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, ("preparation", *fault["loc"])))
        raise AezooError(printable(f"the stored {place} is not valid: {fault['msg']}.")) from error
