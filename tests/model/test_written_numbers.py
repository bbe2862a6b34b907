"""How answers that are numbers are spelled."""

import numpy as np
import pytest

from aezoo.output import write_csv


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_many_numbers_are_written_as_numpy_writes_each(tmp_path, dtype):
    rng = np.random.default_rng(0)
    sizes = 10.0 ** rng.integers(-9, 20, 5000)
    numbers = np.r_[np.nan, 0, -0.0, 3, np.inf, rng.normal(size=5000) * sizes].astype(dtype)
    write_csv(path := tmp_path / "out.csv", [{"sample": range(len(numbers)), "score": numbers}])
    found = [line.partition(",")[2] for line in path.read_text().splitlines()[1:]]
    assert found == ["", *map(str, numbers[1:])]
