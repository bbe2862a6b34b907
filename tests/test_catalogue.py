import json
from pathlib import Path

import pytest

from aezoo.cli import main

PLUGIN = '''
from dataclasses import dataclass, field
from typing import Literal
from flax import nnx
import aezoo

class Net(nnx.Module):
    def encode(self, x): ...
    def sample(self, n, *, key): ...

@dataclass(frozen=True)
class Base(aezoo.Training):
    """Not the summary.

    Attributes:
        share: A share, described over
            two lines: with a colon.
        kind: Replaced below.
    """
    model = Net
    share: aezoo.Fraction = 0.25
    kind: Literal["a", "b"] = "a"
    def build(self, spec, rngs): ...
    def fit(self, data, ctx): ...

@dataclass(frozen=True, kw_only=True)
class Idea(Base):
    """A [bold]fine[/bold] idea\\x1b[2J.

    Attributes:
        kind (str): Which kind.

    References:
        sizes: Not a setting's description.
    """
    width: int
    sizes: tuple[int, ...] = field(default_factory=lambda: (3, 2))
    limit: float = float("inf")
    batch_size: aezoo.Count = 7

@dataclass(frozen=True)
class Bare(Base):
    pass

def blobs():
    """Two blobs."""

@aezoo.hookimpl
def aezoo_recipes():
    return {"idea": Idea, "bare": Bare}

@aezoo.hookimpl
def aezoo_combinations():
    return {"idea-2d": {"encoder": "idea", "description": "Flat."}}

@aezoo.hookimpl
def aezoo_datasets():
    return {"blobs": blobs}

@aezoo.hookimpl
def aezoo_metrics():
    return {"worst": aezoo.Metric("reconstruct", max, higher_is_better=False)}
'''


@pytest.fixture
def listing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("idea.py").write_text(PLUGIN)
    Path("cracked.py").write_text("raise RuntimeError('no \\x1b[31m luck')")
    Path("own.toml").write_text(
        'plugins = ["idea.py", "cracked.py"]\n[models.wide]\nrecipe = "idea"\nwidth = 9'
    )

    def run(*words):
        with pytest.raises(SystemExit, match="0"):
            main(["list", "--registry", "own.toml", *words])
        return capsys.readouterr().out

    return run


@pytest.fixture
def found(listing):
    sections = json.loads(listing("--format", "json"), parse_constant=pytest.fail)
    return {key: {each["name"]: each for each in entries} for key, entries in sections.items()}


def test_a_recipe_has_its_origin_roles_and_abilities(found, tmp_path):
    idea, stack = found["recipes"]["idea"], found["recipes"]["greedy-sae"]
    assert (idea["plugin"], idea["origin"]) == ("idea", str(tmp_path / "idea.py"))
    assert (idea["roles"], idea["abilities"], idea["built_in"]) == (["encoder"], ["sample"], False)
    assert stack["roles"] == ["encoder", "classifier"] and stack["built_in"]
    assert found["recipes"]["bare"]["summary"] == ""


def test_settings_have_defaults_ranges_and_inherited_descriptions(found):
    settings = {
        each["name"]: (each["default"], each["type"], each["description"], each["required"])
        for each in found["recipes"]["idea"]["settings"]
    }
    share = "A share, described over two lines: with a colon."
    assert settings["share"] == (0.25, "number >= 0 and < 1", share, False)
    assert settings["kind"] == ("a", '"a" or "b"', "Which kind.", False)
    assert settings["sizes"] == ([3, 2], "list, each integer", "", False)
    assert settings["width"] == (None, "integer", "", True)
    assert settings["batch_size"] == (7, "integer >= 1 and <= 10,000,000", "Rows in a step.", False)


def test_every_kind_of_name_is_listed_with_where_it_came_from(found, tmp_path):
    file = str(tmp_path / "idea.py")
    assert found["models"]["wide"]["origin"] == "own.toml"
    assert found["models"]["wide"]["fields"] == {"recipe": "idea", "width": 9}
    assert found["combinations"]["idea-2d"]["origin"] == file
    assert found["datasets"]["blobs"]["description"] == "Two blobs."
    assert found["metrics"]["worst"]["higher_is_better"] is False
    assert found["suites"]["quick"]["built_in"] and found["metrics"]["accuracy"]["built_in"]
    assert found["broken_plugins"]["cracked"]["origin"] == str(tmp_path / "cracked.py")
    assert "RuntimeError" in found["broken_plugins"]["cracked"]["reason"]


def test_the_table_fits_80_columns_and_a_strangers_text_stays_text(listing):
    text = listing()
    assert max(map(len, text.splitlines())) <= 80
    assert "\x1b" not in text and r"A [bold]fine[/bold] idea\x1b[2J." in text
    words = " ".join(text.split())
    for expected in ("RuntimeError: no", "width = required", "batch_size = 7", "blobs ("):
        assert expected in words
