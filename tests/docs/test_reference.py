import runpy
from pathlib import Path

import pytest

import aezoo
from aezoo.registry import Registry
from aezoo.registry.catalogue import catalogue

ROOT = Path(__file__).parents[2]


@pytest.fixture
def reference():
    return runpy.run_path(str(ROOT / "tools/release/generate_reference.py"))["reference"]


def test_the_reference_has_not_drifted(reference):
    page = (ROOT / "docs" / "recipes.md").read_text(encoding="utf-8")
    assert page == reference(), "Run: python tools/release/generate_reference.py"


def test_a_users_own_names_stay_out_of_the_reference(reference, tmp_path, monkeypatch):
    plain = reference()
    monkeypatch.chdir(tmp_path)
    Path("registry.toml").write_text("[models.sae]\nsizes = [3]")
    aezoo.register(combinations={"mine": {"classifier": "mlp"}}, datasets={"own": list})
    assert reference() == plain


def test_every_built_in_setting_is_described():
    undescribed = [
        f"{recipe['name']}.{setting['name']}"
        for recipe in catalogue(Registry.load())["recipes"]
        for setting in recipe["settings"]
        if recipe["built_in"] and not setting["description"]
    ]
    assert not undescribed
