from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aezoo.data import check_classes, sorted_classes, stratified_split, stratified_subset
from aezoo.errors import AezooError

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


def test_classes_sort_as_numbers_only_if_all_are():
    assert sorted_classes(["10", "2", "-1.5", "007", "2"]) == ["-1.5", "2", "007", "10"]
    assert sorted_classes(["10", "2", "nan"]) == ["10", "2", "nan"]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([f"{n % 30 / 7:.2f}" for n in range(100)], "a measurement"),
        ([str(2700 + 25 * (n % 90)) for n in range(300)], "a measurement"),
        ([f"row{n}" for n in range(100)], "an id"),
        ([f"c{n}" for n in range(1001)] * 3, "limit is 1,000 classes"),
    ],
)
def test_labels_that_are_not_classes_are_refused(labels, message):
    with pytest.raises(AezooError, match=message):
        check_classes(labels)
