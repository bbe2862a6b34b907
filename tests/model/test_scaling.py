"""--scaling: each column by itself, all by one number, or not at all."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA

import aezoo
from aezoo.estimators import ZooTransformer
from aezoo.records import Store
from aezoo_plugins.references import Pca

FOUR = {"pca.components": 4}


@pytest.fixture(scope="module")
def embeddings():
    """A few wide columns that vary freely, and many narrow ones that move together."""
    rng = np.random.default_rng(0)
    narrow = rng.normal(size=(300, 4)) @ rng.normal(size=(4, 12)) + rng.normal(size=(300, 12))
    return np.hstack([rng.normal(size=(300, 3)) * [9, 7, 5], 0.3 * narrow]) + np.arange(15) * 10


@pytest.fixture
def table():
    """A wide column, a narrow one far from 0 and in step with it, and a category."""
    rng = np.random.default_rng(0)
    wide = rng.normal(size=200) * 3000
    narrow = 0.002 + 1e-8 * wide + rng.normal(size=200) * 1e-6
    return pd.DataFrame({"wide": wide, "narrow": narrow, "kind": ["a", "b"] * 100})


@dataclass(frozen=True)
class SharedPca(Pca):
    scaling: ClassVar = "shared"


def offer(recipe):
    combinations = {"own": {"encoder": "own", "decoder": "own"}}
    aezoo.register(recipes={"own": recipe}, combinations=combinations)


@pytest.mark.parametrize("scaling", ["shared", "none"])
def test_pca_has_scikit_learns_error_unless_it_is_scaled_by_column(scaling, embeddings):
    train, test = embeddings[:200], embeddings[200:]
    reference = PCA(4).fit(train)
    least = np.mean((reference.inverse_transform(reference.transform(test)) - test) ** 2)

    def error(**options):
        aezoo.fit(train, "pca", settings=FOUR, **options).save("m.aezoo")
        return np.mean((aezoo.load("m.aezoo").reconstruct(test) - test) ** 2)

    assert error(scaling=scaling) == pytest.approx(least, rel=1e-4)
    assert error() > 2 * least


def test_each_scaling_follows_its_formula_and_fills_a_gap_with_the_mean(table):
    numbers, gappy = table[["wide", "narrow"]], table.assign(narrow=np.nan)
    centred = (numbers - numbers.mean()).to_numpy()
    expected = {
        "columns": centred / centred.std(axis=0),
        "shared": centred / np.sqrt(np.mean(centred**2)),
        "none": numbers.to_numpy(),
    }
    for scaling, values in expected.items():
        model = aezoo.fit(table, "pca-2d", scaling=scaling)
        np.testing.assert_allclose(model.prepare(table)[:, :2], values, rtol=1e-5)
        np.testing.assert_array_equal(model.prepare(table)[:2, 2:], np.eye(2))
        filled = model.prepare(gappy)[:, 1]
        np.testing.assert_allclose(filled, values[:, 1].mean(), rtol=1e-5, atol=1e-12)


def test_a_recipe_declares_its_scaling_and_the_option_overrules_it(embeddings, cli):
    offer(SharedPca)
    np.save("x.npy", embeddings)
    for arguments, used in [
        (["pca"], "columns"),
        (["own"], "shared"),
        (["own", "--scaling", "none"], "none"),
    ]:
        assert (
            f"scaling: {used} (" in cli("fit", "x.npy", "-o", "m", "--combination", *arguments).err
        )
        assert f"scaling: {used} (" in cli("info", "m").out


def test_a_setting_named_scaling_that_means_something_else_is_left_alone(embeddings):
    @dataclass(frozen=True)
    class Stretched(Pca):
        scaling: float = 2.0

    offer(Stretched)
    assert "scaling: columns" in aezoo.fit(embeddings, "own").info()


def test_runs_under_two_scalings_are_ranked_together_only_on_what_is_free_of_units(embeddings, cli):
    np.save("x.npy", embeddings)
    cli("run", "pca", "--data", "x.npy", "--set", "pca.components=4")
    cli("run", "pca", "--data", "x.npy", "--set", "pca.components=4", "--scaling", "shared")

    usual, shared = sorted(Store(Path("aezoo-runs")).records(), key=lambda record: record.name)
    assert shared.name == "pca pca.components=4 scaling=shared"
    assert shared.data_hash == usual.data_hash
    assert "reconstruct" in usual.tasks
    assert "reconstruct (shared scaling)" in shared.tasks
    board = aezoo.leaderboard(metric="explained_variance")
    assert board[["variant", "rank"]].values.tolist() == [[shared.variant, 1], [usual.variant, 2]]


def test_a_datasets_scaling_holds_for_fit_and_run_and_changing_it_refits(embeddings):
    np.save("x.npy", embeddings)
    for scaling in "shared", "none":
        Path("registry.toml").write_text(f'[datasets.x]\nsource = "x.npy"\nscaling = "{scaling}"')
        aezoo.run("pca-2d", data="x", tune=1, search={"pca2.components": [2]})
        assert f"scaling: {scaling}" in aezoo.load_run("aezoo-runs", "pca-2d").info()
        assert f"scaling: {scaling}" in aezoo.fit("x", "pca-2d").info()
    assert "scaling: columns" in aezoo.fit("x", "pca-2d", scaling="columns").info()


@pytest.mark.parametrize("scaling", ["shared", "none"])
def test_an_imputed_cell_keeps_the_precision_of_its_own_column(scaling, table):
    model = aezoo.fit(
        table[["wide", "narrow"]], "pca", scaling=scaling, settings={"pca.components": 1}
    )
    found = model.impute(table[["wide", "narrow"]].assign(narrow=np.nan))["narrow"]
    np.testing.assert_allclose(found, table["narrow"], atol=5e-6)


def test_an_explanation_does_not_depend_on_where_the_numbers_are_centred(blobs):
    x, y = blobs[0] + 50, blobs[1]
    shared, none = (
        aezoo.fit((x, y), "nearest-neighbour", scaling=scaling).explain(x, [1]).contributions[0]
        for scaling in ("shared", "none")
    )
    np.testing.assert_allclose(
        none.columns / none.margin, shared.columns / shared.margin, atol=1e-2
    )


def test_a_saved_encoder_gives_its_own_codes_under_any_other_scaling(embeddings):
    aezoo.register(
        models={"saved": {"recipe": "saved", "file": str(Path("m.aezoo").absolute())}},
        combinations={"reused": {"encoder": "saved"}},
    )
    for theirs, ours in ("none", "columns"), ("shared", "none"):
        saved = aezoo.fit(embeddings, "pca", settings=FOUR, scaling=theirs)
        saved.save("m.aezoo")
        reused = aezoo.fit(embeddings[:50], "reused", scaling=ours)
        np.testing.assert_allclose(reused.encode(embeddings), saved.encode(embeddings), atol=1e-3)


def test_the_transformer_keeps_distances_unscaled(embeddings):
    codes = ZooTransformer("pca", settings=FOUR, scaling="none").fit_transform(embeddings)
    np.testing.assert_allclose(np.abs(codes), np.abs(PCA(4).fit_transform(embeddings)), atol=1e-2)


@pytest.mark.parametrize(
    ("data", "scaling", "message"),
    [
        (np.eye(4), "global", 'must be columns, shared or none, not "global"'),
        (np.eye(4) * 1e7, "none", 'column "x0" has numbers beyond 1,000,000'),
        (np.eye(64).reshape(-1, 8, 8), "shared", 'the data is of the kind "pictures"'),
    ],
)
def test_a_scaling_that_cannot_be_had_is_refused(data, scaling, message):
    with pytest.raises(aezoo.AezooError, match=message):
        aezoo.fit(data, "pca-2d", scaling=scaling)
    with pytest.raises(aezoo.AezooError, match=message):
        aezoo.run("pca-2d", data=data, scaling=scaling)
