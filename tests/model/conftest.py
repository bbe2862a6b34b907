import shutil
from pathlib import Path

import pytest

import aezoo


@pytest.fixture
def naive_bayes():
    """naive_bayes(data) fits that plugin, with unit variances, and saves it as m.aezoo."""
    shutil.copy(Path(__file__).with_name("naive_bayes.py"), ".")
    Path("registry.toml").write_text('plugins = ["naive_bayes.py"]')

    def fit(data, **options):
        model = aezoo.fit(data, "naive-bayes", **options)
        model.save("m.aezoo")
        return model

    return fit
