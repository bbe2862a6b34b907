"""Reading the labelled rows that a fitted model is to learn, as its last stage takes them."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from aezoo.data import Samples, check_classes, read_dataset, sorted_classes
from aezoo.data.labels import normal_class, spelling_among
from aezoo.data.order import with_order
from aezoo.data.preparation import class_indices
from aezoo.data.rows import Rows
from aezoo.datasets import Located
from aezoo.errors import AezooError
from aezoo.pipeline import Chain, Fitted
from aezoo.progress import log
from aezoo.series import Windows
from aezoo.splits import row_identities, subjects_and_groups, time_blocks, without_repeats


class NewRows(NamedTuple):
    """Labelled rows that a model has not seen."""

    rows: Rows
    """As its last stage is fitted on them, with their own `classes`, groups and subjects."""
    asked: np.ndarray
    """As they reach that stage in predicting. Behind a decoder, these are reconstructions."""

    @classmethod
    def read(cls, chain: Chain, chunks: Iterable[Rows]) -> "NewRows":
        """From prepared `chunks`, whose samples all have labels."""
        inputs, asked, labels, subjects, times = [], [], [], [], []
        blocks: list[np.ndarray] = []
        for chunk in chunks:
            if isinstance(chunk.x, Windows):  # of which only those within a block of time are used
                own = chunk.x.blocks(chunk.samples.times, chunk.samples.labels)
                usable = chunk.x.trainable(own)
                blocks.append(own[usable] + len(chunk) * len(blocks))
                chunk = chunk.take(usable)
            codes = chain.through(chain.to_head, chunk.x)
            asked.append(chunk.finite(codes) if chain.to_head else codes)
            inputs.append(chunk.x if chain.decoder else asked[-1])
            labels.append(np.asarray(chunk.samples.labels))
            subjects += [] if chunk.samples.groups is None else [chunk.samples.groups]
            times += [] if chunk.samples.times is None else [chunk.samples.times]
        classes = tuple(sorted_classes(np.concatenate(labels)))
        x, y = np.concatenate(inputs), class_indices(np.concatenate(labels), classes)
        whose, groups = subjects_and_groups(x, np.concatenate(subjects) if subjects else None, y)
        groups = time_blocks(np.concatenate(times) if times else None, y, groups)
        whose, groups = (None, np.concatenate(blocks)) if blocks else (whose, groups)
        groups, whose = (np.arange(len(x)) if each is None else each for each in (groups, whose))
        rows = Rows(x, x, y, groups=groups, subjects=whose, classes=classes)
        return cls(rows, np.concatenate(asked) if chain.decoder else x)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.rows.classes

    def take(self, kept: np.ndarray) -> "NewRows":
        """The rows of this mask, and only the classes that they have."""
        rows = self.rows.take(kept)
        present, y = np.unique(rows.y, return_inverse=True)
        classes = tuple(self.classes[label] for label in present)
        return NewRows(replace(rows, y=y.astype(np.int32), classes=classes), self.asked[kept])

    def of(self, names: Collection[str]) -> "NewRows":
        """The rows of these classes."""
        return self.take(np.array([name in names for name in self.classes], bool)[self.rows.y])

    def distinct(self) -> np.ndarray:
        """The position of one row for each that differs, and is no repeat of its subject's."""
        once = without_repeats(self.rows.x, self.rows.subjects)
        return once[np.unique(row_identities(self.rows.x[once])[0], return_index=True)[1]]


def labelled_samples(
    fitted: Fitted, located: Located, name: str | None, normal: Any, *, respell: bool
) -> Samples:
    """The samples that have a label, which is `name` if that is given.

    A detector's label `normal` becomes the name of its class. With `respell`, a `name` that
    differs from a known label only in letter case is that label.
    """
    dataset = read_dataset(
        located.source,
        located.options,
        kinds=located.kinds,
        classes=[*fitted.labels],
        keep_unlabelled=name is not None,
    )
    dataset = with_order(dataset, None)
    for note in dataset.notes:
        log.info("%s", note)
    samples = dataset.train
    if name is not None:
        spell = spelling_among(fitted.labels if respell else ())
        return replace(samples, labels=np.full(len(samples), spell(name)))
    if samples.labels is None:
        example = f", as in --name {fitted.classes[0]}" * (len(fitted.classes) == 1)
        raise AezooError(
            f"{samples.origin} has no labels. To take all of it as one class, give --name{example}."
        )
    labels = samples.labels
    if normal is not None:
        labels = np.where(labels == normal_class(normal, samples), fitted.classes[0], labels)
    new = labels[~np.isin(labels, fitted.classes)]
    check_classes(new.tolist(), by_folder=samples.labelled_by_folder)
    return replace(samples, labels=labels)
