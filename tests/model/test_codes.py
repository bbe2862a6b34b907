"""`encode` and `decode`."""

import numpy as np
import pandas as pd
import pytest

import aezoo


def test_a_code_as_wide_as_the_table_decodes_to_the_table():
    table = pd.DataFrame({"mass": [1500.5, 2000, 4100, 900] * 3, "sex": ["f", "m", "m"] * 4})
    model = aezoo.fit(table, "pca")
    pd.testing.assert_frame_equal(model.decode(model.encode(table)), table, rtol=1e-4)
    for codes, fault in [(np.zeros((2, 7)), "shape"), ([[np.nan] * 3], "finite"), ("a", "numbers")]:
        with pytest.raises(aezoo.AezooError, match=fault):
            model.decode(codes)
    with pytest.raises(aezoo.AezooError, match="no decoder"):
        aezoo.fit(table, "pca-2d").decode([[0, 0]])
