import io

import pandas as pd
import pytest


@pytest.fixture
def predict(cli):
    """predict(data, ...) gives what `aezoo predict m.aezoo` prints, as text cells."""

    def call(*arguments):
        out = cli("predict", "m.aezoo", *arguments).out
        return pd.read_csv(io.StringIO(out), dtype=str, keep_default_na=False)

    return call
