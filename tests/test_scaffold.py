import importlib
import json
import sys
import tomllib
from pathlib import Path

import pytest

import aezoo
from aezoo.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*words):
        with pytest.raises(SystemExit) as stopped:
            main(list(words))
        return stopped.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def install(tmp_path, monkeypatch):
    """What an editable install leaves behind. `.ci/scaffold` does it with pip itself."""
    modules = set(sys.modules)

    def link(folder):
        project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        record = tmp_path / "site" / f"{project['name'].replace('-', '_')}-0.1.0.dist-info"
        record.mkdir(parents=True)
        (record / "METADATA").write_text(f"Name: {project['name']}\nVersion: 0.1.0\n")
        ((name, module),) = project["entry-points"]["aezoo"].items()
        (record / "entry_points.txt").write_text(f"[aezoo]\n{name} = {module}\n")
        # The working directory comes first, as under `python -m`.
        for path in (folder.absolute() / "src", record.parent, tmp_path):
            monkeypatch.syspath_prepend(path)

    yield link
    for name in set(sys.modules) - modules:
        if str(tmp_path) in (getattr(sys.modules[name], "__file__", None) or ""):
            del sys.modules[name]


def test_the_new_plugin_gives_a_leaderboard_row_with_no_edit(command, install):
    status, out, _ = command("new-plugin", "My-Model")
    assert status == 0 and "pip install -e My-Model" in out
    install(Path("My-Model"))
    status, out, _ = command("run", "My-Model", "--set", "My-Model.epochs=30", "--format", "json")
    (row,) = json.loads(out)
    assert (status, row["combination"]) == (0, "My-Model")
    # Always answering with the mean digit has an error of 0.073.
    assert row["metrics"]["reconstruction_mse"]["mean"] < 0.04


def test_the_model_file_is_short_and_pip_has_nothing_to_fetch(command):
    command("new-plugin", "mine")
    assert len(Path("mine/src/aezoo_mine/model.py").read_text().splitlines()) <= 40
    assert tomllib.loads(Path("mine/pyproject.toml").read_text())["project"]["dependencies"] == []
    assert 'parametrize_with_checks("mine")' in Path("mine/tests/test_conformance.py").read_text()


@pytest.mark.parametrize(
    "typed", ["json", "numpy", "class", "2d_net", "aezoo", "aezoo_x", "deep/er/mine/", "x"]
)
def test_an_awkward_name_installs_and_shadows_nothing(command, install, typed):
    name = Path(typed).name
    assert command("new-plugin", typed)[0] == 0
    install(Path(typed))
    found = json.loads(command("list", "--format", "json")[1])
    assert not found["broken_plugins"]
    (recipe,) = (each for each in found["recipes"] if each["name"] == name)
    assert recipe["roles"] == ["encoder", "decoder"] and recipe["origin"].startswith("aezoo-")
    assert name in [each["name"] for each in found["combinations"]]
    assert [path.name[:6] for path in Path(typed, "src").iterdir()] == ["aezoo_"]
    assert importlib.util.find_spec("aezoo").origin == aezoo.__file__


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("mlp", 'the model "mlp"'),
        ("SAE", 'the model "sae"'),
        ("residual-svd", "the combination"),
        ("quick", "the suite"),
        ("baselines", "the plugin"),
        ("plugins", "the Python module aezoo_plugins"),
        *((name, "cannot name a plugin") for name in ("my model", "a.b", "é", "x-", '"', "x" * 41)),
        (".", "already exists"),
        ("x" * 300, "cannot"),
    ],
)
def test_a_taken_or_invalid_name_is_refused_and_nothing_is_written(command, name, words):
    status, _, err = command("new-plugin", name)
    assert status == 2 and words in err
    assert not list(Path().iterdir())


def test_a_name_that_would_replace_an_installed_plugin_is_refused(command, install):
    command("new-plugin", "my-model")
    install(Path("my-model"))
    status, _, err = command("new-plugin", "my_model")
    assert status == 2 and "the installed package aezoo-my-model" in err


def test_a_name_in_the_users_registry_is_taken(command):
    Path("registry.toml").write_text('[combinations.mine]\nclassifier = "mlp"')
    assert 'the combination "mine"' in command("new-plugin", "mine")[2]


def test_an_existing_folder_is_never_written_to(command):
    Path("mine").mkdir()
    Path("mine/README.md").write_text("my notes")
    status, _, err = command("new-plugin", "mine")
    assert status == 2 and "already exists" in err
    assert [path.read_text() for path in Path("mine").iterdir()] == ["my notes"]
