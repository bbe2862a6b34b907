from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aezoo.splits import (
    row_groups,
    row_identities,
    stratified_folds,
    stratified_split,
    stratified_subset,
)

LABELS = np.repeat(["a", "b", "c"], [60, 30, 10])


@pytest.mark.parametrize("held_out", [0.2, 20])
def test_each_class_gives_its_share(held_out):
    _, held = stratified_split(LABELS, 100, held_out, seed=0)
    assert Counter(LABELS[held].tolist()) == {"a": 12, "b": 6, "c": 2}


def test_the_seed_decides():
    first, again, other = (stratified_split(None, 100, 0.2, seed)[1] for seed in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()


def test_a_smaller_subset_lies_within_a_larger():
    small, large = (stratified_subset(LABELS, 100, size, 0) for size in (10, 50))
    assert Counter(LABELS[small].tolist()) == {"a": 6, "b": 3, "c": 1}
    assert set(small) < set(large)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from("abcdef"), min_size=1), st.integers(0, 30), st.integers(0, 9))
def test_a_split_is_a_sorted_partition_that_keeps_every_class(labels, held_out, seed):
    kept, held = stratified_split(np.array(labels), len(labels), held_out, seed)
    assert sorted([*kept, *held]) == list(range(len(labels)))
    assert [*kept, *held] == sorted(kept) + sorted(held)
    assert {labels[i] for i in kept} == set(labels)
    assert len(held) == min(held_out, len(labels) - len(set(labels)))


def subjects(seed, count=40, classes=3):
    """Groups of 1 to 9 rows in a shuffled table, each of one class."""
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(count), rng.integers(1, 10, count)))
    return groups % classes, groups


def test_equal_rows_get_one_identity_across_arrays():
    first = np.array([[1.0, 0.0], [2.0, np.nan], [1.0, -0.0]])
    second = np.array([[3.0, 0.0], [2.0, np.nan]])
    assert [each.tolist() for each in row_identities(first, second)] == [[0, 1, 0], [2, 1]]


@pytest.mark.parametrize("seed", range(5))
def test_a_split_keeps_groups_whole_and_classes_in_proportion(seed):
    labels, groups = subjects(seed)
    kept, held = stratified_split(labels, len(labels), 0.25, seed, groups)
    assert not set(groups[kept]) & set(groups[held])
    assert abs(len(held) - len(labels) / 4) <= 9
    assert np.abs(np.bincount(labels[held]) - np.bincount(labels) / 4).max() <= 9


@pytest.mark.parametrize("seed", range(5))
def test_folds_keep_groups_whole_and_classes_in_proportion(seed):
    labels, groups = subjects(seed)
    folds = stratified_folds(labels, len(labels), 5, seed, groups)
    assert all(len(set(folds[groups == group])) == 1 for group in set(groups))
    for fold in range(5):
        found = np.bincount(labels[folds == fold], minlength=3)
        assert np.abs(found - np.bincount(labels) / 5).max() <= 9


def test_a_class_of_one_group_is_never_held_out():
    labels = np.array([0] * 20 + [1] * 3)
    groups = np.array([*range(20), 5, 5, 5])
    folds = stratified_folds(labels, 23, 5, 0, groups)
    assert np.flatnonzero(folds < 0).tolist() == [5, 20, 21, 22]
    for seed in range(10):
        assert {5, 20, 21, 22} <= set(stratified_split(labels, 23, 0.5, seed, groups)[0])


def test_copies_form_groups_and_join_the_subjects_that_share_them():
    x = np.random.default_rng(0).normal(size=(30, 3))
    assert row_groups(x) is None
    x[29] = x[0]
    assert row_groups(x).tolist() == [*range(29), 0]
    assert row_groups(x, np.arange(30) // 2).tolist() == [*(np.arange(28) // 2), 0, 0]


def test_rows_of_a_few_categories_that_match_by_chance_are_not_copies():
    x = np.random.default_rng(0).integers(0, 3, size=(500, 3)).astype(np.float32)
    assert row_groups(x) is None
