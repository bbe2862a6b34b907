"""Strangers' plugins: a broken one costs only its own names, and a sound one reaches a run."""

import json
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import aezoo
from aezoo.cli import main
from aezoo.registry import Registry
from aezoo.registry.sources import source_digest

MODEL = """
import functools
from dataclasses import dataclass
import numpy as np
from flax import nnx
import aezoo

def level(x):
    return 0 * x + 0.25

class Flat(nnx.Module):
    def encode(self, x):
        return x

    def decode(self, z):
        return level(z)

@dataclass(frozen=True)
class Idea:
    model = Flat
    unused: int = 1

    def build(self, spec, rngs):
        return Flat()

    def fit(self, data, ctx):
        return Flat()
"""
HOOKS = """
@aezoo.hookimpl
def aezoo_recipes():
    return {"idea": Idea}

@aezoo.hookimpl
def aezoo_models():
    return {"idea2": {"recipe": "idea", "unused": 2}}

@aezoo.hookimpl
def aezoo_combinations():
    return {"idea": {"encoder": "idea2", "decoder": "idea2"}}

@aezoo.hookimpl
def aezoo_datasets():
    return {"made-up": lambda: np.random.default_rng(0).random((40, 4, 4, 1))}

@aezoo.hookimpl
def aezoo_metrics():
    return {"level": aezoo.Metric("reconstruct", lambda found: found.reconstructions.mean())}
"""


@pytest.fixture(autouse=True)
def clean_slate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("idea.py").write_text(MODEL + HOOKS)


def hook(name, body, arguments="", decorator="@aezoo.hookimpl"):
    return f"{MODEL}\n{decorator}\ndef {name}({arguments}):\n    {body}\n"


BROKEN = {
    "missing import": ("import absent_library", "No module named 'absent_library'"),
    "syntax error": ("def (", "SyntaxError"),
    "error at import": ("\n\nundefined", "rival.py, line 3"),
    "exit at import": ("raise SystemExit(3)", "SystemExit"),
    "no hooks": ("", "none of the hooks"),
    "misspelled hook": (hook("aezoo_recipe", "return {}"), 'Did you mean "aezoo_recipes"?'),
    "misspelled and bare": (hook("aezoo_model", "return {}", "", ""), '"aezoo_models"?'),
    "no decorator": (hook("aezoo_recipes", "return {}", "", ""), "@aezoo.hookimpl"),
    "hook with arguments": (hook("aezoo_recipes", "return {}", "x"), "aezoo_recipes must be a"),
    "hook raises": (hook("aezoo_recipes", "1 / 0"), "ZeroDivisionError"),
    "no return": (hook("aezoo_recipes", "{'a': Idea}"), "must return a dict by name, not None"),
    "a list": (hook("aezoo_recipes", "return [Idea]"), "must return a dict"),
    "an instance": (hook("aezoo_recipes", "return {'a': Idea()}"), 'recipe "a" must be a type'),
    "the model": (hook("aezoo_recipes", "return {'a': Flat}"), "must be a dataclass"),
    "a bare metric": (hook("aezoo_metrics", "return {'a': len}"), "must be a Metric"),
    "a kind's class": (hook("aezoo_kinds", "return {'a': Idea}"), "as in Idea()"),
    "half a kind": (hook("aezoo_kinds", "return {'a': Idea()}"), 'kind "a" has no `name`'),
    "extends nothing": (
        hook("aezoo_kinds", "return {'a': type('A', (), {'extends': 'sound'})}"),
        'cannot extend the kind "sound"',
    ),
    "no such task": (hook("aezoo_metrics", "return {'a': aezoo.Metric('x', len)}"), "classify"),
}


@pytest.mark.parametrize(("source", "reason"), BROKEN.values(), ids=BROKEN)
def test_a_broken_plugin_is_reported_by_name_and_the_rest_keep_working(source, reason, caplog):
    Path("rival.py").write_text(source)
    Path("registry.toml").write_text('plugins = ["rival.py", "idea.py"]')
    registry = Registry.load()
    assert reason in registry.plugins.broken["rival"]
    assert 'plugin "rival"' in caplog.text and reason in caplog.text
    assert registry.combination("idea").decoder == "idea2"
    assert type(registry.model("mlp")).__name__ == "Mlp"


@pytest.mark.parametrize(
    ("name", "source", "reason"),
    [
        ("rival", *BROKEN["missing import"]),
        ("baselines", hook("aezoo_recipes", "return {'a': Idea}"), "has the same name"),
    ],
    ids=["import", "plugin's name"],
)
def test_a_broken_installed_plugin_never_displaces_a_built_in(monkeypatch, name, source, reason):
    record = Path("site/aaa-1.0.dist-info")
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Name: aaa\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text(f"[aezoo]\n{name} = aaa_module\n")
    Path("site/aaa_module.py").write_text(source)
    monkeypatch.syspath_prepend(Path("site").absolute())
    registry = Registry.load()
    sys.modules.pop("aaa_module", None)
    assert reason in registry.plugins.broken[name]
    assert registry.plugins.broken_origins[name] == "aaa 1.0"
    assert type(registry.model("mlp")).__name__ == "Mlp"


def test_a_missing_file_is_reported():
    Path("registry.toml").write_text('plugins = ["gone.py"]')
    assert "gone.py is not a Python file" in Registry.load().plugins.broken["gone"]


def test_all_that_a_local_file_offers_reaches_a_run_and_an_edit_refits(capsys):
    def run():
        with pytest.raises(SystemExit, match="0"):
            main(["run", "idea", "--data", "made-up", "--format", "json"])
        out, err = capsys.readouterr()
        (row,) = json.loads(out)
        assert (row["combination"], row["dataset"]) == ("idea", "made-up")
        assert 'plugin "rival"' in err
        return row["metrics"]["level"]["mean"], "already stored" in err

    Path("rival.py").write_text("import absent_library")
    Path("registry.toml").write_text('plugins = ["rival.py", "idea.py"]')
    assert [run(), run()] == [(0.25, False), (0.25, True)]
    Path("idea.py").write_text(MODEL.replace("0.25", "0.75") + HOOKS)
    assert run() == (0.75, False)


@pytest.fixture
def cell(monkeypatch):
    """Runs code as a notebook does: in one module, which has no file."""
    notebook = types.ModuleType("notebook")
    monkeypatch.setitem(sys.modules, "notebook", notebook)

    def run(source):
        exec(source, vars(notebook))
        return notebook

    return run


def level_of(name):
    rows = np.zeros((40, 4, 4, 1), np.float32)
    rows[0] = 1
    board = aezoo.run(name, data=rows)
    return round(float(board["level"].item()), 6)


def test_a_notebooks_recipe_is_never_served_stale(cell, caplog):
    caplog.set_level("INFO", "aezoo")
    register = (
        "aezoo.register(recipes={'idea': Idea}, "
        "combinations={'idea': {'encoder': 'idea', 'decoder': 'idea'}})"
    )
    metric = aezoo.Metric("reconstruct", lambda found: found.reconstructions.mean())
    aezoo.register(metrics={"level": metric})
    cell(MODEL + register)
    assert level_of("idea") == 0.25
    cell(MODEL + register)
    assert "already stored" not in caplog.text
    assert level_of("idea") == 0.25 and "already stored" in caplog.text
    cell(MODEL.replace("0.25", "0.5") + register)
    assert level_of("idea") == 0.5
    # Only a function changes here. The classes, by which JAX keeps its traces, stay.
    cell("def level(x): return 0 * x + 0.75")
    assert level_of("idea") == 0.75


@pytest.mark.parametrize(
    "source",
    [
        "class A:\n _scale = {}",
        "class A:\n @staticmethod\n def _f(): return {}",
        "class A:\n @classmethod\n def f(cls): return {}",
        "class A:\n @property\n def _f(self): return {}",
        "class A:\n @functools.cached_property\n def f(self): return {}",
        "g = functools.partial(max, {})\nclass A:\n def f(self): return g",
        "class C: pass\nc = C()\nc.rate = {}\nclass A:\n def f(self): return c.rate",
        "import jax\nk = jax.random.key({})\nclass A:\n def f(self): return k",
        "A = functools.partial(level, {})",
    ],
)
def test_a_notebooks_digest_changes_with_an_edit_and_only_then(cell, source):
    cell(MODEL)
    # All are kept alive, so that none can take another's address.
    made = [(found := cell(source.format(value)).A, source_digest(found)) for value in (1, 1, 2)]
    assert made[0][1] == made[1][1] != made[2][1]


def test_classes_that_one_function_makes_have_their_own_digests():
    def make(scale):
        class Scaled:
            def encode(self, x):
                return scale * x

        return Scaled

    assert source_digest(make(1)) == source_digest(make(1)) != source_digest(make(2))


@pytest.mark.parametrize(("folder", "counts"), [("beside", True), ("lent/site-packages", False)])
def test_an_imported_file_counts_unless_it_is_a_library(monkeypatch, folder, counts):
    Path(folder).mkdir(parents=True)
    monkeypatch.syspath_prepend(Path(folder).absolute())
    Path("idea.py").write_text("import borrowed\n" + MODEL + HOOKS)
    Path("registry.toml").write_text('plugins = ["idea.py"]')
    digests = []
    for text in ("rate = 1", "rate = 22"):
        Path(folder, "borrowed.py").write_text(text)
        digests.append(source_digest(type(Registry.load().model("idea"))))
        del sys.modules["borrowed"]
    assert (digests[0] != digests[1]) == counts


def test_registering_a_taken_name_raises_and_loses_nothing(cell):
    idea = cell(MODEL).Idea
    Path("registry.toml").write_text('plugins = ["idea.py"]')
    aezoo.register(recipes={"mine": idea})
    with pytest.raises(aezoo.AezooError, match='"idea2" is taken by plugin "idea"'):
        aezoo.register(recipes={"idea2": idea})
    with pytest.raises(aezoo.AezooError, match="must return a dict"):
        aezoo.register(recipes=[idea])
    assert isinstance(Registry.load().model("mine"), idea)


def test_a_module_with_hooks_can_be_registered_again(cell):
    aezoo.register(cell(MODEL + HOOKS))
    aezoo.register(cell(MODEL.replace("unused: int = 1", "unused: int = 5")))
    assert Registry.load().model("idea").unused == 5


def test_a_users_plugin_wins_any_built_in_name_with_a_note(cell, caplog):
    idea = cell(MODEL).Idea
    with caplog.at_level("INFO", "aezoo"):
        aezoo.register(
            recipes={"mlp": idea, "sae": idea},
            combinations={"quick": {"encoder": "sae"}},
            datasets={"digits": list},
            observers={"mlflow": print},
            metrics={"psnr": aezoo.Metric("embed", len)},
        )
    names = Registry.load()
    assert not names.plugins.broken
    assert isinstance(names.model("mlp"), idea)
    assert isinstance(names.combination("quick").recipes["sae"], idea)
    assert "digits" not in names.entries["datasets"] and "digits" in names.dataset_names()
    assert names.plugins.offered("observers")["mlflow"] is print
    taken = 'recipe "mlp"', 'recipe "sae"', 'combination "quick"', 'dataset "digits"'
    for name in (*taken, 'observer "mlflow"'):
        assert f'{name} of plugin "python" takes the place' in caplog.text


def test_a_built_in_combination_never_gets_a_users_model_in_silence(cell, caplog):
    # The first is named in the bank's entry, and the second only in its recipe's defaults.
    idea = cell(MODEL).Idea
    with caplog.at_level("INFO", "aezoo"):
        aezoo.register(recipes={"subspace": idea, "gradients": idea})
    (note,) = [line for line in caplog.messages if "now use your model" in line]
    assert "residual-svd" in note and "residual-propagated" in note
    assert "residual-svd" not in Registry.load().suite("classic").combinations


def test_what_needs_a_replaced_recipe_is_left_out_and_every_suite_still_resolves(cell):
    aezoo.register(recipes={"greedy-sae": cell(MODEL).Idea})
    names = Registry.load()
    assert not {"sae-layer1", "embed-stacked", "denoise-mlp"} & {*names.entries["combinations"]}
    assert names.suite("quick").combinations == ["residual-svd", "residual-ae", "mlp"]
    assert all(names.suite(name) for name in names.entries["suites"])


def test_a_saved_model_keeps_its_built_in_recipe_when_a_user_takes_the_name(cell, caplog):
    x = np.random.default_rng(0).normal(size=(60, 5))
    model = aezoo.fit((x, np.arange(60) % 2), "residual-svd")
    model.save("m.aezoo")
    aezoo.register(recipes={"subspace": cell(MODEL).Idea})
    aezoo.load("m.aezoo").save("copy.aezoo")
    np.testing.assert_array_equal(aezoo.load("copy.aezoo").predict(x), model.predict(x))
    assert "has changed" not in caplog.text


@pytest.mark.parametrize(
    "own", ['combinations.iwae.classifier = "mlp"', 'models.iwae.recipe = "mlp"', "a recipe"]
)
def test_a_built_in_suite_goes_on_without_a_member_whose_name_the_user_has_taken(own, cell):
    whole = Registry.load().suite("families")
    if own == "a recipe":
        aezoo.register(recipes={"iwae": cell(MODEL).Idea})
    else:
        Path("registry.toml").write_text(own)
    suite = Registry.load().suite("families")
    assert suite.combinations == [name for name in whole.combinations if name != "iwae"]
    assert suite.sweep.keys() == whole.sweep.keys() - {"iwae.binarise"}
