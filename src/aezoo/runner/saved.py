"""A model file on a board. It is measured as it is, under its own preparation, and never refitted.

A model file does not hold its training rows, and its weights may have been trained anywhere. So
nothing can show that it has not seen the test rows, and every score carries that warning.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from aezoo import modelfile
from aezoo.data.rows import Rows
from aezoo.data.samples import listed
from aezoo.errors import AezooError, Unsuitable
from aezoo.files import MODEL_SUFFIXES, sha256
from aezoo.pipeline import Fitted
from aezoo.pipeline.steps import Split
from aezoo.recipes import Needs
from aezoo.records import Record
from aezoo.registry import Combination, Registry


def names_a_model_file(name: object, registry: Registry) -> bool:
    """Whether a name given to `run` is a path. A combination or a suite goes before a file."""
    if not isinstance(name, str | Path):
        raise AezooError(
            f"run takes names and paths, not {name!r:.60}. To measure a model, save it first."
        )
    if name in registry.entries["combinations"] or name in registry.entries["suites"]:
        return False
    suffix = Path(name).suffix.lower()
    return suffix == MODEL_SUFFIXES[0] or (suffix in MODEL_SUFFIXES and Path(name).is_file())


@dataclass(frozen=True)
class SavedModel:
    name: str
    """Its path, as the board shows it."""
    fitted: Fitted
    digest: str
    """Of the file's contents."""

    @classmethod
    def open(cls, path: Path, registry: Registry) -> Self:
        return cls(path.as_posix(), modelfile.load(path, registry.plugins), sha256(path))

    @property
    def combination(self) -> Combination:
        chain = self.fitted.chain
        return Combination(
            self.name,
            {name: stage.recipe for name, stage in chain.stages.items()},
            chain.encoders,
            chain.decoder,
            chain.classifier,
            detector=chain.detector,
            one_class=bool(chain.head) and len(self.fitted.classes) == 1,
            asked=Needs(preparation=self.fitted.preparation),
        )

    def facing(self, split: Split, run: Record) -> tuple[Fitted, Split]:
        """The model and the split with their classes numbered alike, or why they cannot be."""
        if run.train_limit or run.label_limit:
            raise Unsuitable("a model file is not refitted, so it cannot be given fewer rows.")
        fitted, ours, theirs = self.fitted, self.fitted.classes, split.train.classes
        if not fitted.chain.head or len(ours) == len(theirs) == 1:
            return replace(fitted, classes=theirs), split
        if len(ours) == 1:
            raise Unsuitable("it is a detector. Name the normal class with --normal.")
        if set(ours) != set(theirs):
            raise Unsuitable(
                f"it has the classes {listed(ours)}, and the training rows have "
                f"{listed(theirs) or 'none'}."
            )
        # A class that was added later stands last.
        train, test = _renumbered(split.train, ours), _renumbered(split.test, ours)
        return fitted, replace(split, train=train, test=test)


def _renumbered(rows: Rows, classes: tuple[str, ...]) -> Rows:
    if rows.y is None:
        return rows
    return rows.with_labels(np.array([*rows.classes, ""])[rows.y], (*classes, *rows.classes))


def flagged(record: Record) -> Record:
    """With the warning on each score that has no other."""
    warning = "it is a model file, which may have seen the test rows"
    metrics = {
        name: one.model_copy(update={"warning": one.warning or warning}) if one.task else one
        for name, one in record.metrics.items()
    }
    return record.model_copy(update={"metrics": metrics})
