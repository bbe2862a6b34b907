"""A plugin is known by its code, wherever its file lies."""

import json
import logging
import shutil
import subprocess
import sys
import types
import zipfile
from pathlib import Path

import numpy as np
import pytest

import aezoo
from aezoo.registry import Registry, sources
from aezoo.tasks.evaluate import Measures

ROWS = np.random.default_rng(0).normal(size=(40, 3))
MODEL = """
from dataclasses import dataclass
from pathlib import Path
import numpy as np
from flax import nnx
import aezoo

def halved(z):
    return z * 0.5

class Half(nnx.Module):
    def encode(self, x):
        return x

    def decode(self, z):
        return halved(z)

@dataclass(frozen=True)
class Idea:
    model = Half

    def build(self, spec, rngs):
        return Half()

    def fit(self, data, ctx):
        assert np.ndim(data.x) == 2
        return Half()

WIRING = {"idea": {"encoder": "idea", "decoder": "idea"}}
"""
HOOKS = """
@aezoo.hookimpl
def aezoo_recipes():
    return {"idea": Idea}

@aezoo.hookimpl
def aezoo_combinations():
    return WIRING
"""
REGISTER = "aezoo.register(recipes={'idea': Idea}, combinations=WIRING)\n"
PLUGIN, EDITED = MODEL + HOOKS, MODEL.replace("0.5", "0.7") + HOOKS
CHANGED = 'The code of the recipe "idea" in the plugin "mine"'


@pytest.fixture(autouse=True)
def _clean_slate():
    yield
    sys.modules.pop("halving", None)


def install(text, folder=".", name="mine.py"):
    """Writes a plugin, and gives the registry that names it."""
    Path(folder).mkdir(exist_ok=True)
    Path(folder, name).write_bytes(text.encode())
    Path(folder, "registry.toml").write_text(f'plugins = ["{name}"]')
    return Path(folder, "registry.toml")


@pytest.fixture
def alarms(caplog):
    """alarms(path) loads a model, and gives what it warns of. `info` must say the same."""

    def load(path="m.aezoo", **options):
        caplog.clear()
        info = aezoo.load(path, **options).info()
        warned = [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING]
        assert [f"{path}: {line}" for line in info.splitlines() if "has changed" in line] == warned
        return "\n".join(warned)

    return load


@pytest.fixture
def saved():
    install(PLUGIN)
    model = aezoo.fit(ROWS, "idea")
    model.save("m.aezoo")
    return model


def test_a_model_warns_for_as_long_as_its_plugin_is_edited(saved, alarms, cli):
    assert not alarms()
    install(EDITED)
    assert CHANGED in alarms() and CHANGED in cli("info", "m.aezoo").out
    np.save("rows.npy", ROWS)
    assert CHANGED in cli("predict", "m.aezoo", "rows.npy").err
    install(PLUGIN)
    assert not alarms()


def test_an_edit_after_which_the_model_cannot_load_is_named_too(saved, caplog):
    install(PLUGIN.replace("z * 0.5", "z[:, :1]"))
    with pytest.raises(aezoo.AezooError, match="its decoder draws"):
        aezoo.load("m.aezoo")
    assert CHANGED in caplog.text


def test_saving_under_edited_code_records_the_code_that_fitted_the_model(saved, alarms):
    install(EDITED)
    aezoo.load("m.aezoo").save("copy.aezoo")
    saved.save("late.aezoo")
    assert CHANGED in alarms("copy.aezoo") and CHANGED in alarms("late.aezoo")
    install(PLUGIN)
    assert not alarms("copy.aezoo") and not alarms("late.aezoo")


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_moved_and_renamed_plugin_with_other_line_ends_is_the_same(saved, alarms, line_end):
    assert not alarms(registry=install(PLUGIN.replace("\n", line_end), "elsewhere", "other.py"))


def test_a_newer_library_is_no_change_of_the_plugin(saved, alarms, monkeypatch):
    version = sources._version
    monkeypatch.setattr(sources, "_version", lambda *place: version(*place) and "999")
    assert not alarms()


def test_an_edit_counts_in_a_file_that_the_plugin_imports(alarms):
    install(f"{MODEL}\nfrom halving import halved\n{HOOKS}")
    Path("halving.py").write_text("def halved(z): return z / 2")
    aezoo.fit(ROWS, "idea").save("m.aezoo")
    del sys.modules["halving"]
    Path("halving.py").write_text("def halved(z): return z / 30")
    assert CHANGED in alarms()


def test_an_edit_counts_in_the_member_of_a_built_in_bank(alarms, blobs):
    with install(PLUGIN).open("a") as registry:
        registry.write("\nmodels.bank = { recipe = 'residual-bank', member = 'idea' }")
        registry.write("\ncombinations.banked.classifier = 'bank'")
    aezoo.fit(blobs, "banked").drop_class(0).save("m.aezoo")
    assert not alarms()
    Path("mine.py").write_text(EDITED)
    aezoo.load("m.aezoo").drop_class(1).save("m.aezoo")
    assert alarms().count("has changed") == alarms().count(CHANGED) == 1


def test_a_runs_model_records_its_plugin_too(alarms):
    install(PLUGIN)
    aezoo.run("idea", data=ROWS)
    [path] = Path("aezoo-runs").glob("runs/*/model.aezoo")
    assert not alarms(path)
    install(EDITED)
    assert CHANGED in alarms(path)


def test_an_older_file_recorded_no_code_and_a_copy_claims_none(saved, alarms):
    with zipfile.ZipFile("m.aezoo") as new, zipfile.ZipFile("old.aezoo", "w") as old:
        manifest = json.loads(new.read("manifest.json")) | {"format": 2}
        del manifest["plugin_code"]
        old.writestr("manifest.json", json.dumps(manifest))
        for member in manifest["members"]:
            old.writestr(member, new.read(member))
    install(EDITED)
    aezoo.load("old.aezoo").save("copy.aezoo")
    install(PLUGIN)
    assert not alarms("old.aezoo") and not alarms("copy.aezoo")


def test_a_notebooks_model_warns_of_an_edit_and_not_of_other_variables(alarms, monkeypatch):
    def restart(source):
        monkeypatch.setitem(sys.modules, "notebook", notebook := types.ModuleType("notebook"))
        exec(source + REGISTER, vars(notebook))

    restart(f"x = 1\n{MODEL}")
    aezoo.fit(ROWS, "idea").save("m.aezoo")
    restart(f"x = 2\n{MODEL}")
    assert not alarms()
    restart(MODEL.replace("0.5", "0.7"))
    assert 'the recipe "idea" in the plugin "python"' in alarms()


def test_a_recipe_that_two_scripts_define_alike_is_the_same():
    fitting = "aezoo.fit(np.eye(40, 3), 'idea').save('m.aezoo')"
    for name, action in ("fit.py", fitting), ("use.py", "aezoo.load('m.aezoo')"):
        Path(name).write_text(MODEL + REGISTER + action)
        finished = subprocess.run([sys.executable, name], capture_output=True, text=True)
        assert not finished.returncode and "has changed" not in finished.stderr


MEASURING = """
import functools
HERE, RANDOM = Path(__file__).parent, np.random.default_rng(0)

class Mean:
    def __call__(self, found, weight=1):
        return weight * found.reconstructions.mean()

def scaled(weight):
    return lambda found: Mean()(found, weight)

@aezoo.hookimpl
def aezoo_metrics():
    return {"mean": aezoo.Metric("reconstruct", METRIC)}
"""


@pytest.mark.parametrize(
    "metric",
    [
        "lambda found: Mean()(found)",
        "lambda found: len(list(HERE.glob('*.txt'))) + bool(__file__) + RANDOM.random()",
        "scaled(2)",
        "Mean()",
        "functools.partial(Mean(), weight=scaled(2))",
        "functools.partial(scaled(2), file=HERE / 'weights.txt')",
    ],
)
def test_one_plugin_in_two_folders_measures_alike_and_an_edited_one_does_not(metric):
    text = PLUGIN + MEASURING.replace("METRIC", metric)
    versions = {"a": text, "b": text.replace("\n", "\r\n"), "c": text.replace("weight *", "2 *")}
    loaded = [Registry.load(install(each, folder)).plugins for folder, each in versions.items()]
    first, moved, edited = (Measures.usual(each).digest() for each in loaded)
    assert first == moved != edited


def test_runs_from_two_copies_of_a_plugin_merge_into_one_row(cli):
    np.save("rows.npy", ROWS)
    install(PLUGIN + MEASURING.replace("METRIC", "lambda found: Mean()(found)"), "a")
    shutil.copytree("a", "b")
    for seed, folder in enumerate("ab"):
        cli(
            "run",
            "idea",
            "--data",
            "rows.npy",
            "--seed",
            seed,
            "--registry",
            f"{folder}/registry.toml",
        )
    [row] = json.loads(cli("leaderboard", "--format", "json").out)
    assert row["repeats"] == 2
