import numpy as np
import pytest

from aezoo.data import check_classes, sorted_classes
from aezoo.errors import AezooError


def test_classes_sort_as_numbers_only_if_all_are():
    assert sorted_classes(["10", "2", "-1.5", "007", "2"]) == ["-1.5", "2", "007", "10"]
    assert sorted_classes(["10", "2", "nan"]) == ["10", "2", "nan"]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([f"{n % 30 / 7:.2f}" for n in range(100)], "a measurement"),
        (
            [str(25 * round(g)) for g in np.random.default_rng(0).normal(170, 30, 300)],
            "a measurement",
        ),
        ([f"row{n}" for n in range(100)], "an id"),
        ([f"c{n}" for n in range(1001)] * 3, "limit is 1,000 classes"),
    ],
)
def test_labels_that_are_not_classes_are_refused(labels, message):
    with pytest.raises(AezooError, match=message):
        check_classes(labels)
