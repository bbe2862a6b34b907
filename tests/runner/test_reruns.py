"""What a later run does to the earlier ones of a store."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import aezoo

pytestmark = pytest.mark.usefixtures("project")

PLUGIN = """
from dataclasses import dataclass
import aezoo
from aezoo_plugins.references import Pca

@dataclass(frozen=True)
class Mine(Pca):
    note: int = 0

@aezoo.hookimpl
def aezoo_recipes():
    return {"mine": Mine}
"""
REGISTRY = """
plugins = ["idea.py"]
[models.mine]
components = 3
[combinations.mine]
encoder = "mine"
decoder = "mine"
"""


@pytest.fixture
def project(blobs, _in_an_empty_folder):
    Path("idea.py").write_text(PLUGIN)
    Path("registry.toml").write_text(REGISTRY)
    np.savez("first.npz", x=blobs[0], y=blobs[1])
    np.savez("second.npz", x=blobs[0] ** 2, y=blobs[1])


def ranked():
    return {(row.dataset, row.variant) for row in aezoo.leaderboard().itertuples()}


@pytest.mark.parametrize(
    ("file", "edited"),
    [("idea.py", PLUGIN + "# edited"), ("registry.toml", REGISTRY.replace("3", "4"))],
    ids=["code", "settings"],
)
def test_an_edit_outdates_other_datasets_and_variants_until_it_is_undone(file, edited):
    aezoo.run("mine", data="first.npz")
    aezoo.run("mine", data="second.npz")
    aezoo.run("mine", data="first.npz", settings={"mine.note": 1})
    everything = ranked()
    assert len(everything) == 3
    original = Path(file).read_text()
    Path(file).write_text(edited)
    aezoo.run("mine", data="first.npz")
    assert ranked() == {("first", "")}
    assert [record.dataset for record in aezoo.clean(dry_run=True).runs] == ["first"]
    Path(file).write_text(original)
    aezoo.run("mine", data="second.npz")
    assert ranked() == everything


def test_an_edit_to_a_setting_does_not_outdate_a_variant_that_overrides_it():
    aezoo.run("mine", data="first.npz", settings={"mine.components": 5})
    Path("registry.toml").write_text(REGISTRY.replace("3", "4"))
    aezoo.run("mine", data="first.npz")
    assert ranked() == {("first", ""), ("first", "mine.components=5")}


@pytest.mark.parametrize("form", ["arrays", "frame", "function"])
def test_other_data_from_memory_gets_a_board_beside_the_first(blobs, form):
    for x in (blobs[0], blobs[0] ** 2):
        aezoo.register(datasets={"made": lambda x=x: (x, blobs[1])})
        frame = pd.DataFrame(x, columns=list("abcdef")).assign(label=blobs[1])
        aezoo.run("mine", data={"arrays": (x, blobs[1]), "frame": frame, "function": "made"}[form])
    assert aezoo.clean().runs == []
    assert aezoo.leaderboard()["data_hash"].nunique() == 2


def test_another_label_column_gets_a_board_and_an_edited_file_replaces_its_own(blobs, cli):
    frame = pd.DataFrame(blobs[0][:, :5], columns=list("abcde"))
    frame = frame.assign(kind=blobs[1], side=np.where(blobs[0][:, 5] > 0, "left", "right"))
    frame.to_csv("rows.csv", index=False)
    for column in ("kind", "side"):
        aezoo.run("mine", data="rows.csv", label_column=column)
    frame.assign(a=-frame["a"]).to_csv("rows.csv", index=False)
    aezoo.run("mine", data="rows.csv", label_column="side")
    assert len(aezoo.clean().runs) == 1
    board = cli("leaderboard").out
    assert "rows (label_column=kind)" in board and "rows (label_column=side)" in board
