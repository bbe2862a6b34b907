"""A dataset as the runner uses it: the same training and test rows for every combination."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from aezoo.data import Dataset, Samples, check_classes, read_dataset, sorted_classes
from aezoo.data.labels import check_minus_one, normal_class, normal_rows, trainable
from aezoo.data.limits import held_share
from aezoo.data.order import with_order
from aezoo.data.rows import splitter_of
from aezoo.data.samples import quoted
from aezoo.data.sources import pooled
from aezoo.datasets import Located
from aezoo.errors import AezooError, suggestion
from aezoo.pipeline.steps import Split
from aezoo.progress import log
from aezoo.recipes import NO_NEEDS, Needs
from aezoo.registry.sources import digest
from aezoo.splits import Splitter, stratified_subset
from aezoo.table_options import TableOptions


class Draw(NamedTuple):
    """Which of a benchmark's rows one fit gets, and how they must be prepared."""

    seed: int = 0
    train_limit: int | None = None
    label_limit: int | None = None
    fold: int | None = None
    needs: Needs = NO_NEEDS

    @property
    def phrases(self) -> list[str]:
        found = [f"{self.train_limit:,} rows"] if self.train_limit else []
        found += [f"{self.label_limit:,} labels"] if self.label_limit else []
        return [*found, f"seed {self.seed}", *([] if self.fold is None else [f"fold {self.fold}"])]


@dataclass
class Benchmark:
    name: str
    place: str
    train: Samples
    """With folds, all the rows."""
    test: Samples | None
    """None with folds."""
    digest: str
    table_options: str
    folds: int | None = None
    unknown: tuple[str, ...] = ()
    normal: str | None = None
    """On an anomaly problem, the only class that is trained on."""
    named_normal: str | None = None
    """The same, unless the training part has no other rows, and so says it itself."""
    _partitions: dict[int, list[np.ndarray]] = field(default_factory=dict, repr=False)
    _last: tuple[Draw, Split] | None = field(default=None, repr=False)

    @classmethod
    def read(
        cls,
        located: Located,
        unknown: Sequence[str] = (),
        folds: int | None = None,
        normal: str | None = None,
        *,
        need_labels: bool,
    ) -> "Benchmark":
        if unknown and normal is not None:
            raise AezooError(
                "--normal already leaves every other class out of the fit, so leave out --unknown."
            )
        need_labels = need_labels and normal is None
        dataset = read_dataset(
            located.source,
            located.options,
            need_labels=need_labels or bool(unknown),
            keep_unlabelled=True,
            kinds=located.kinds,
        )
        implied = implied_normal(dataset)
        normal = implied if normal is None else normal_class(normal, dataset.train, dataset.test)
        dataset = with_order(pooled(dataset) if folds else dataset, located.options.order)
        name, train, test = located.name or dataset.name, dataset.train, dataset.test
        for note in dataset.notes:
            log.info("%s: %s", name, note)
        labels = [] if train.labels is None else train.labels[labelled(train)].tolist()
        if labels and not need_labels:  # they still split and measure the rows
            check_classes(labels, by_folder=train.labelled_by_folder)
            if located.options.unlabelled is None:
                check_minus_one(np.array(labels))
        if normal is not None:
            check_normal(name, normal, train if test is None else test)
        if test is None and not folds:
            train, test = _held_out(name, train, located.test_fraction, normal)
        if normal is not None and not folds:
            train = normal_rows(train, normal)
        classes = sorted_classes(labels) if unknown else []
        for label in set(unknown) - set(classes):
            raise AezooError(f'{name} has no class "{label}". {suggestion(label, classes)}')
        # The label column and the encoding already show in the rows.
        reading = _spelled(replace(located.options, label_column=None))
        # Blocks of time decide the folds. Elsewhere the two parts already show what they decided.
        cut = [train] if test is None else [replace(part, times=None) for part in (train, test)]
        parts = [part.digest() for part in cut]
        data_hash = digest(*parts, *filter(None, [reading, folds and normal]))
        left_out = tuple(label for label in classes if label in unknown)
        options = _spelled(located.options)
        named = None if normal == implied else normal
        return cls(
            name, located.place, train, test, data_hash, options, folds, left_out, normal, named
        )

    def sizes(self, draw: Draw) -> tuple[int, int]:
        """The numbers of training and test rows. It refuses a draw that the data cannot give."""
        if self.test is None:
            held, normal = self._fold(draw), self.normal
            usable = labelled(self.train) if normal is None else trainable(self.train, normal)
            kept, tested = np.setdiff1d(usable, held), self.train.take(held)
        else:
            kept, tested = labelled(self.train), self.test
        kept, known = kept[self._known(self.train)[kept]], self._known(tested)
        if self.unknown and not (len(kept) and known.any() and not known.all()):
            where = " in each fold" if self.folds else ""
            raise AezooError(
                f"{self.name} needs test rows of both known and unknown classes{where}."
            )
        if self.folds and self.normal and len(np.unique(tested.labels == self.normal)) < 2:
            raise AezooError(
                f"{self.name} has too few normal rows or anomalies to put both in each of "
                f"{self.folds} folds. Use fewer folds."
            )
        if draw.label_limit and self.normal is not None:
            raise AezooError(
                f"every training row of {self.name} is normal, so leave out --labels. To use fewer "
                "rows, give --train-size."
            )
        if draw.label_limit and self.train.labels is None:
            raise AezooError(f"{self.name} has no labels, so leave out --labels.")
        rows, where = len(kept), f"a fold of {self.name}" if self.folds else self.name
        for what, limit in ("train size", draw.train_limit), ("number of labels", draw.label_limit):
            if limit is None:
                continue
            if limit > rows:
                raise AezooError(f"the {what} is {limit:,}, but {where} has {rows:,} rows.")
            classes = 0 if self.train.labels is None else len(np.unique(self.train.labels[kept]))
            if limit < classes and self.normal is None:
                raise AezooError(f"the {what} is {limit}, but {self.name} has {classes} classes.")
            rows = limit
        return draw.train_limit or len(kept), int(known.sum())

    def training_rows(self, draw: Draw) -> Samples:
        """All that a fit, or a search for its settings, may see."""
        rows = self._splitter.rest(self._fold(draw)) if self.folds else np.arange(len(self.train))
        rows = rows[self._known(self.train)[rows]]
        if self.folds and self.normal is not None:
            rows = np.intersect1d(rows, trainable(self.train, self.normal))
        samples = self.train if len(rows) == len(self.train) else self.train.take(rows)
        if self.folds and self.normal is not None:
            samples = normal_rows(samples, self.normal)
        if draw.train_limit:
            splitter = replace(self._splitter.take(rows), labels=samples.labels)
            samples = samples.take(
                splitter.subset(np.arange(len(rows)), draw.train_limit, draw.seed)
            )
            if abs((size := len(labelled(samples))) - draw.train_limit) > draw.train_limit / 10:
                log.warning(
                    "%s: train size %d takes %d rows, since subjects and copies stay whole.",
                    *(self.name, draw.train_limit, size),
                )
        return (
            _with_few_labels(samples, draw.label_limit, draw.seed) if draw.label_limit else samples
        )

    def split(self, draw: Draw) -> Split:
        """Jobs come in the order of their draws, so only the latest split is kept."""
        if draw == Draw(draw.seed, needs=draw.needs):
            draw = draw._replace(seed=0)
        if self._last is None or self._last[0] != draw:
            self._last = None
            self._last = draw, self._prepare(draw)
        return self._last[1]

    def _prepare(self, draw: Draw) -> Split:
        test = self.train.take(self._fold(draw)) if self.test is None else self.test
        known = self._known(test)
        test, novel = (test.take(known), test.take(~known)) if self.unknown else (test, None)
        split = Split.of(self.training_rows(draw), test, novel, draw.needs)
        if split.unseen_classes and len(split.train.classes) > 1:
            log.warning(
                "%s: no training row has the class %s. Such test rows count as mistakes.",
                *(self.name, ", ".join(split.unseen_classes[:5])),
            )
        if self.test is not None:
            return split
        held, groups = self._fold(draw), self._splitter.blocks(self.folds or 0)
        held = np.concatenate([held[known], held[~known]])
        return replace(split, test_rows=held, groups=None if groups is None else groups[held])

    def _fold(self, draw: Draw) -> np.ndarray:
        """The positions of a fold's test rows. Each seed cuts the data anew."""
        assert self.folds and draw.fold is not None
        if draw.seed not in self._partitions:
            self._partitions[draw.seed] = self._splitter.folds(self.folds, draw.seed)
        if (found := len(self._partitions[draw.seed])) < self.folds:
            raise AezooError(
                f"{self.name} has rows or groups for only {found} folds, not {self.folds}. "
                "Subjects and copies stay whole."
            )
        return self._partitions[draw.seed][draw.fold]

    def _known(self, samples: Samples) -> np.ndarray:
        if samples.labels is None or not self.unknown:
            return np.ones(len(samples), bool)
        return ~np.isin(samples.labels, self.unknown)

    @cached_property
    def _splitter(self) -> Splitter:
        if self.normal is None or not self.folds:
            return _separable(self.train)
        # As one class, so that every fold gets anomalies however many kinds there are.
        labels = np.asarray(self.train.labels)
        if self.train.reach:  # an anomaly is only seen among the rows around it
            return _separable(replace(self.train, labels=np.where(labels == "", "", "any")))
        kinds = np.where(np.isin(labels, [self.normal, ""]), labels, f"not {self.normal}")
        return _separable(replace(self.train, labels=kinds))


def labelled(samples: Samples) -> np.ndarray:
    return Splitter(len(samples), samples.labels).labelled


def _with_few_labels(samples: Samples, count: int, seed: int) -> Samples:
    """The same rows, of which a stratified `count` keep their labels."""
    assert samples.labels is not None
    rows = labelled(samples)
    kept = rows[stratified_subset(samples.labels[rows], len(rows), count, seed)]
    labels = np.full_like(samples.labels, "")
    labels[kept] = samples.labels[kept]
    return replace(samples, labels=labels)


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


def _held_out(
    name: str, samples: Samples, share: float, normal: str | None
) -> tuple[Samples, Samples]:
    """A training and a test part. No anomaly can be trained on, so they are all tested.

    Of a series, only the later part is tested, with whatever anomalies it has.
    """
    every, share = np.arange(len(samples)), held_share(share, getattr(samples, "values", None))
    if normal is not None and samples.reach:
        cut, rows = every, _separable(replace(samples, labels=None))
    else:
        cut = every if normal is None else trainable(samples, normal)
        rows = _separable(samples if normal is None else samples.take(cut))
    # Not the run's seed: repeats and rivals can only be paired on the same test rows.
    if not len(held := rows.held_out(share, 0)):
        raise AezooError(f"{name} has too few rows or groups to hold any out for testing.")
    return samples.take(cut[rows.rest(held)]), samples.take(
        np.union1d(cut[held], np.delete(every, cut))
    )


def _separable(samples: Samples) -> Splitter:
    """Copies stay together, unless each class is nothing but copies of one row."""
    rows = splitter_of(samples)
    return rows if len(rows.held_out(0.5, 0)) else replace(rows, groups=samples.groups)


def _spelled(options: TableOptions) -> str:
    """The options that were given about columns, as in "ignore_column=a,b label_column=c"."""
    given = vars(replace(options, encoding=None)).items()
    return " ".join(
        f"{name}={','.join(sorted(map(str, value))) if isinstance(value, tuple) else value}"
        for name, value in sorted(given)
        if value
    )
