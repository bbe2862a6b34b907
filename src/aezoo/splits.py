"""All cutting of rows: seeded, stratified by class, and keeping groups whole.

A *group* is the rows of one subject, the copies of one row, or a block of time. A model that has
seen part of a group knows the rest too well, so no group is cut between training and held-out rows.
`groups` is always (n,) integers, or None where every row stands alone.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

BLOCKS, _BLOCKS_OF_A_CLASS = 10, 5
"""Of time. More would have more edges, across which rows are still alike."""
_HASHED_VALUES = 2**20
_LEAST_GROUPS = 10
_REPEATED_SHARE, _MOST_VISITS = 0.75, 100
"""With more rows a subject, it is a machine's log, in which what varies is the point."""
_CHANCE_MATCHES = 0.1
"""Equal rows are no copies if this many other rows are expected to match them by chance."""
_COMMON_SHARE, _CLASS_SHARE, _COMMON_COPIES = 0.1, 0.01, 10
"""A row with more copies than these is a usual state, such as an idle machine's, and will recur."""


def row_identities(*arrays: Any) -> list[np.ndarray]:
    """For each array, (n,) integers that are equal where the rows are, across all the arrays."""
    hashes = [np.fromiter(_row_hashes(x), np.int64, len(x)) for x in arrays]
    return np.split(renumbered(np.concatenate(hashes)), np.cumsum([len(x) for x in arrays])[:-1])


def without_repeats(x: Any, subjects: np.ndarray) -> np.ndarray:
    """The sorted positions of the rows of `x`, less those that repeat a row of the same subject.

    A row also repeats its subject's first if only a little of it differs, such as the number of a
    visit. A cell counts by how rare its value is, so a table's zeros and usual categories do not.

    >>> without_repeats(np.array([[7], [7], [7], [8]]), subjects=np.array([0, 0, 1, 1]))
    array([0, 2, 3])
    """
    if len(np.unique(subjects)) == len(subjects):
        return np.arange(len(subjects))
    (identities,) = row_identities(x)
    rows = np.sort(np.unique(identities * len(x) + renumbered(subjects), return_index=True)[1])
    whose = renumbered(subjects[rows])
    if len(x.shape) != 2 or not whose.max() + 1 < len(rows) <= _MOST_VISITS * (whose.max() + 1):
        return rows
    first = np.unique(whose, return_index=True)[1][whose]
    shared, whole = np.zeros((2, len(rows)))
    for column in np.asarray(x[rows]).T:
        _, value, counts = np.unique(column, return_inverse=True, return_counts=True)
        information = np.log(len(rows) / counts)[value]
        shared, whole = shared + information * (value == value[first]), whole + information
    return rows[(first == np.arange(len(rows))) | (shared <= _REPEATED_SHARE * whole)]


def _row_hashes(x: Any) -> Iterator[int]:
    step = max(1, _HASHED_VALUES // max(1, math.prod(x.shape[1:])))
    for start in range(0, len(x), step):
        block = np.asarray(x[start : start + step]) + 0  # which makes -0.0 into 0.0
        rows = np.ascontiguousarray(block).reshape(len(block), -1)
        yield from map(hash, rows.view(f"V{rows[0].nbytes}").ravel().tolist())


def renumbered(values: np.ndarray) -> np.ndarray:
    """Equal values get equal numbers, counting from 0 in order of first appearance."""
    _, first, which = np.unique(values, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[which]


def row_groups(
    x: Any, subjects: np.ndarray | None = None, labels: np.ndarray | None = None
) -> np.ndarray | None:
    """The groups that the copies among the rows of `x` and their `subjects` make together."""
    return subjects_and_groups(x, subjects, labels)[1]


def subjects_and_groups(
    x: Any, subjects: np.ndarray | None, labels: np.ndarray | None = None
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The `subjects`, or without them the copies, which may each be one person's; and the groups.

    A very common row's copies are no group: held out together, they would be the strangest of all.
    Where `labels` vouch for the rows, it is enough to be far commoner than the rest of a class.
    Without them, a small group of copies may be outliers, which must not vouch for each other.
    """
    if (copies := _copies(x)) is None:
        return subjects, subjects
    sizes = np.bincount(copies)
    common = sizes[copies] > max(_COMMON_SHARE * len(x), _COMMON_COPIES)
    for label in () if labels is None else np.unique(labels[sizes[copies] > _COMMON_COPIES]):
        own = labels == label
        usual = np.median(sizes[np.unique(copies[own])])
        common[own] |= sizes[copies[own]] > max(_CLASS_SHARE * own.sum(), _COMMON_COPIES * usual)
    rare = renumbered(np.where(common, len(x) + np.arange(len(x)), copies))
    groups = _joined(rare, subjects) if rare.max() + 1 < len(x) else subjects
    return copies if subjects is None else subjects, groups


def _joined(copies: np.ndarray, subjects: np.ndarray | None) -> np.ndarray:
    if subjects is None:
        return copies
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    subjects, n = renumbered(subjects), len(copies)
    links = coo_array((np.ones(n), (subjects, n + copies)), shape=(2 * n, 2 * n))
    joined = renumbered(connected_components(links, directed=False)[1][subjects])
    # A few shared rows can chain every subject to the next, which would leave nothing to cut.
    return joined if joined.max() + 1 >= min(_LEAST_GROUPS, subjects.max() + 1) else subjects


def _copies(x: Any) -> np.ndarray | None:
    """Groups of equal rows, other than rows that are equal by chance.

    In a table of a few categories, unrelated rows match, and so will new ones. Holding out all
    rows of such a pattern would test the model on a case that never comes up.
    """
    (identities,) = row_identities(x)
    _, first, sizes = np.unique(identities, return_index=True, return_counts=True)
    repeated = np.flatnonzero(sizes > 1)
    if not len(repeated) or len(sizes) < _LEAST_GROUPS:
        return None
    if isinstance(x, np.ndarray) and x.ndim == 2:
        by_chance = repeated[_match_by_chance(x, first[repeated], sizes[repeated])]
        if len(by_chance) == len(repeated):
            return None
        alone = np.isin(identities, by_chance)
        identities[alone] = len(x) + np.flatnonzero(alone)
    return renumbered(identities)


def _match_by_chance(x: np.ndarray, rows: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Whether independent columns, as the other rows fill them, would produce each of `rows`."""
    expected = np.full(len(rows), float(len(x)))
    for column in x.T:
        _, which, counts = np.unique(column, return_inverse=True, return_counts=True)
        expected *= (counts[which[rows]] - sizes) / (len(x) - sizes)
        if expected.max() < _CHANCE_MATCHES:
            break
    return expected >= _CHANCE_MATCHES


def time_blocks(
    times: np.ndarray | None,
    labels: np.ndarray | None,
    groups: np.ndarray | None,
    count: int = BLOCKS,
) -> np.ndarray | None:
    """`groups`, joined into `count` equal blocks of time if the rows have `times`.

    A group goes where its first row does. A class that lies in few of the blocks, as it does where
    each class is one recording, is cut into blocks of its own, or it could never be held out.
    """
    if times is None:
        return groups
    by_time = np.argsort(times, kind="stable")
    group_of = renumbered(_codes(groups, len(times), alone=True)[by_time])
    sizes = np.bincount(group_of)
    classes = _codes(labels, len(times))[by_time][np.unique(group_of, return_index=True)[1]]

    def cut(sizes: np.ndarray, count: int) -> np.ndarray:
        return (count * (np.cumsum(sizes) - sizes / 2) / sizes.sum()).astype(int)

    blocks = cut(sizes, count)
    spanned = np.bincount(np.unique(classes * count + blocks) // count)
    can_be_cut = np.bincount(classes) >= _BLOCKS_OF_A_CLASS
    for label in np.flatnonzero(can_be_cut & (2 * spanned < min(count, BLOCKS))):
        own = classes == label
        blocks[own] = count + label * _BLOCKS_OF_A_CLASS + cut(sizes[own], _BLOCKS_OF_A_CLASS)
    return renumbered(blocks)[group_of][np.argsort(by_time)]


def stratified_split(
    labels: np.ndarray | None,
    n: int,
    held_out: int | float,
    seed: int,
    groups: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Sorted (kept, held) positions. `held_out` is a number of rows, or a fraction if a float.

    Every class keeps at least one group, so tiny classes can make the held part smaller than asked.
    """
    wanted = round(held_out * n) if isinstance(held_out, float) else held_out
    kept = stratified_subset(labels, n, n - max(wanted, int(held_out > 0)), seed, groups)
    return kept, np.setdiff1d(np.arange(n), kept, assume_unique=True)


def stratified_subset(
    labels: np.ndarray | None, n: int, size: int, seed: int, groups: np.ndarray | None = None
) -> np.ndarray:
    """Sorted positions of `size` rows, or as many as whole groups allow; every class is in them.

    With the same seed, a smaller subset lies within a larger one.
    """
    classes, group_of = _codes(labels, n), _codes(groups, n, alone=True)
    order, strata, sizes, before = _shuffled_groups(classes, group_of, seed)
    # Sainte-Laguë apportionment, after a first seat for every class.
    turn = (before + sizes / 2) / np.bincount(strata, sizes)[strata]
    place = np.argsort(order)[group_of]
    first_seats = np.full(classes.max(initial=-1) + 1, len(order))
    np.minimum.at(first_seats, classes, place)
    turn[first_seats] = 0
    queue = np.argsort(turn, kind="stable")
    seated = (np.cumsum(sizes[queue]) <= size) | (turn[queue] == 0)
    return np.flatnonzero(np.isin(place, queue[seated]))


def stratified_folds(
    labels: np.ndarray | None, n: int, count: int, seed: int, groups: np.ndarray | None = None
) -> np.ndarray:
    """(n,) each row's fold, from 0 to `count` - 1.

    No fold takes a whole class: rows that would leave their class with none are in fold -1.
    """
    classes, group_of = _codes(labels, n), _codes(groups, n, alone=True)
    order, strata, sizes, before = _shuffled_groups(classes, group_of, seed)
    totals = np.bincount(strata, sizes).astype(int)
    folds = (count * (before + sizes / 2) / totals[strata]).astype(int)
    # Each class starts at another fold, so that small classes don't all fall in the same few.
    folds = (folds + (np.cumsum(totals) - totals)[strata]) % count
    fold_of = folds[np.argsort(order)][group_of]
    spanned = np.bincount(np.unique(classes * count + fold_of) // count)
    return np.where(np.isin(group_of, group_of[spanned[classes] < 2]), -1, fold_of)


def partition(
    labels: np.ndarray | None, n: int, count: int, seed: int, groups: np.ndarray | None = None
) -> np.ndarray:
    """`stratified_folds` with every row in a fold, and no fold empty if there are enough groups."""
    group_of = _codes(groups, n, alone=True)
    sizes = np.bincount(group_of)
    folds = np.empty(len(sizes), int)
    folds[group_of] = stratified_folds(labels, n, count, seed, groups)
    for group in np.flatnonzero(folds < 0):
        folds[group] = np.bincount(folds[folds >= 0], sizes[folds >= 0], count).argmin()
    while (members := np.bincount(folds, minlength=count)).min() == 0 and members.max() > 1:
        folds[np.argmax(folds == members.argmax())] = members.argmin()
    return folds[group_of]


@dataclass(frozen=True)
class Splitter:
    """The cuts of n rows of which only some may have labels, each as sorted positions.

    Only labelled rows are counted, sampled and held out. The others stay in the training part,
    unless they are in a held-out row's group. Blocks of time are made anew for each cut. Of a
    series, the later part is held out, and no row within a window of a held-out one is trained on.
    """

    n: int
    labels: np.ndarray | None = None
    """Text, with "" for none."""
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    places: np.ndarray | None = None
    reach: int = 0
    """For a series. See `Samples`."""

    @property
    def labelled(self) -> np.ndarray:
        """The rows that have labels, or all the rows if none has."""
        return np.arange(self.n) if self.labels is None else np.flatnonzero(self.labels != "")

    def take(self, rows: np.ndarray) -> Self:
        names = "labels", "groups", "times", "places"
        kept: dict[str, Any] = {name: taken(getattr(self, name), rows) for name in names}
        return replace(self, n=len(rows), **kept)

    def blocks(self, folds: int = 0) -> np.ndarray | None:
        """What a cut keeps whole: the groups, or the blocks of time that hold them."""
        return time_blocks(self.times, self.labels, self.groups, max(folds, BLOCKS))

    def held_out(self, share: int | float, seed: int) -> np.ndarray:
        """A stratified number or fraction of the rows."""
        rows = self.labelled
        if self.reach:
            return self._latest(rows, share if isinstance(share, float) else share / len(rows))
        labels, blocks = taken(self.labels, rows), taken(self.blocks(), rows)
        return rows[stratified_split(labels, len(rows), share, seed, blocks)[1]]

    def folds(self, count: int, seed: int) -> list[np.ndarray]:
        """Each fold's rows. There are fewer than `count` if there are fewer groups."""
        rows = self.labelled
        labels, blocks = taken(self.labels, rows), taken(self.blocks(count), rows)
        fold_of = partition(labels, len(rows), count, seed, blocks)
        return [rows[fold_of == fold] for fold in np.unique(fold_of)]

    def rest(self, held: np.ndarray) -> np.ndarray:
        """What may be trained on while the rows `held` are held out."""
        groups = np.arange(self.n) if self.groups is None else self.groups
        out = np.isin(groups, groups[held])
        if self.times is not None and (blocks := self.blocks()) is not None:
            # An unlabelled row goes with its block, if that has labels and all are held out.
            others = np.setdiff1d(self.labelled, held)
            out |= np.isin(blocks, np.setdiff1d(blocks[held], blocks[others]))
        if self.places is not None:
            edges = np.sort(self.places[held])
            first = np.searchsorted(edges, self.places - self.reach)
            out |= np.searchsorted(edges, self.places + self.reach, "right") > first
        return np.flatnonzero(~out)

    def subset(self, among: np.ndarray, size: int, seed: int) -> np.ndarray:
        """Of the rows `among`, a stratified `size` of the labelled ones, and all the others."""
        rows = np.intersect1d(among, self.labelled)
        labels, groups = taken(self.labels, rows), taken(self.groups, rows)
        if self.reach:
            kept = self._latest(rows, size / len(rows))
        else:
            kept = rows[stratified_subset(labels, len(rows), size, seed, groups)]
        return np.setdiff1d(among, np.setdiff1d(rows, kept))

    def _latest(self, rows: np.ndarray, share: float) -> np.ndarray:
        """The last `share` of `rows`; or of each class, if one would lie all on one side."""
        rows = rows[np.argsort(np.asarray(self.times)[rows])]
        classes = _codes(taken(self.labels, rows), len(rows))
        first = len(rows) - min(round(share * len(rows)), len(rows))
        if set(classes[:first].tolist()) == set(classes[first:].tolist()):
            return np.sort(rows[first:])
        each = (rows[classes == label] for label in np.unique(classes))
        return np.sort(np.concatenate([own[::-1][: round(share * len(own))] for own in each]))


def taken(values: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
    """`values[rows]`, for labels, groups and the like, which there may be none of."""
    return None if values is None else values[rows]


def _codes(values: np.ndarray | None, n: int, *, alone: bool = False) -> np.ndarray:
    if values is None:
        return np.arange(n) if alone else np.zeros(n, int)
    return np.unique(values, return_inverse=True)[1]


def _shuffled_groups(
    classes: np.ndarray, group_of: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The groups in a random order; each one's class and size; its class's rows that precede it.

    A group of several classes counts as the rarest of them.
    """
    sizes = np.bincount(group_of)
    by_rarity = np.argsort(np.bincount(classes), kind="stable")
    rarest = np.full(len(sizes), len(by_rarity))
    np.minimum.at(rarest, group_of, np.argsort(by_rarity)[classes])
    order = np.random.default_rng(seed).permutation(len(sizes))
    strata, sizes = by_rarity[rarest][order], sizes[order]
    by_class, totals = np.argsort(strata, kind="stable"), np.bincount(strata, sizes)
    before = np.empty(len(sizes))
    before[by_class] = np.cumsum(sizes[by_class]) - sizes[by_class]
    return order, strata, sizes, before - (np.cumsum(totals) - totals)[strata]
