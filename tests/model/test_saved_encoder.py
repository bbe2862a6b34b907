from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import aezoo
from aezoo.pipeline import combination_key
from aezoo.registry import Registry

REGISTRY = """
models.pretrained = { recipe = "saved", file = "first.aezoo" }
combinations.two.encoder = ["pca", "pca2"]
combinations.labelled = { encoder = "pca2", classifier = "logistic" }
combinations.reused.encoder = "pretrained"
"""


@pytest.fixture(autouse=True)
def registry(_in_an_empty_folder):
    Path("registry.toml").write_text(REGISTRY)


def table(seed, colours):
    rng = np.random.default_rng(seed)
    numbers = {name: rng.normal(5 * seed, 1 + seed, 60) for name in "ab"}
    return pd.DataFrame(numbers | {"colour": rng.choice(colours, 60)})


def reused():
    return Registry.load().variants(["reused"], {})[0][0]


def test_other_data_gets_the_saved_models_own_codes_even_once_its_file_is_gone():
    first = aezoo.fit(table(0, ["red", "green", "blue"]), "two")
    first.save("first.aezoo")
    other = table(1, ["red", "blue", "pink"]).assign(more=np.linspace(0, 1, 60) ** 2).iloc[:, ::-1]
    aezoo.fit(other, "reused").save("second.aezoo")
    Path("first.aezoo").unlink()
    codes = aezoo.load("second.aezoo").encode(other)
    np.testing.assert_allclose(codes, first.encode(other), atol=1e-4)


def test_pictures_of_another_range_get_the_saved_models_own_codes(digits):
    first = aezoo.fit(digits[0][:100] * 900, "pca-2d")
    first.save("first.aezoo")
    dim = digits[0][100:200] * 400
    np.testing.assert_allclose(aezoo.fit(dim, "reused").encode(dim), first.encode(dim), atol=1e-4)


def test_data_that_the_saved_model_cannot_read_is_declined(digits):
    aezoo.fit(rows := table(0, ["red", "blue"]), "pca-2d").save("first.aezoo")
    with pytest.raises(aezoo.Unsuitable, match='needs a number column "b"'):
        aezoo.fit(rows.drop(columns="b"), "reused")
    with pytest.raises(aezoo.Unsuitable, match="was fitted on a table"):
        aezoo.fit(digits[0][:20], "reused")


def test_the_key_and_the_word_on_labels_follow_the_file(blobs):
    aezoo.fit(blobs[0], "pca-2d").save("first.aezoo")
    key = combination_key(reused())
    assert not reused().uses_labels
    aezoo.fit(blobs[0][::2], "pca-2d").save("first.aezoo")
    assert combination_key(reused()) != key
    aezoo.fit(blobs, "labelled").save("first.aezoo")
    assert reused().uses_labels
    assert aezoo.run("reused", data=blobs)["uses_labels"].all()


def test_a_missing_file_is_named():
    with pytest.raises(aezoo.AezooError, match=r"there is no model file .*first\.aezoo"):
        aezoo.run("reused")
