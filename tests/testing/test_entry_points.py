"""The three ways to run the checks: the command, the function and the parametriser."""

import subprocess
import sys
from pathlib import Path

import pytest

import aezoo
from aezoo import testing
from aezoo.cli import main

PLUGIN = """
from dataclasses import dataclass
from flax import nnx
import aezoo

class Scaled(nnx.Module):
    def __init__(self, scale):
        self.scale = scale

    def encode(self, x):
        return float(x.max()) if self.scale < 0 else x * self.scale

@dataclass(frozen=True)
class Scaling:
    model = Scaled
    scale: float = 1.0

    def build(self, spec, rngs):
        return Scaled(self.scale)

    def fit(self, data, ctx):
        return Scaled(self.scale)

@dataclass(frozen=True, kw_only=True)
class Demanding(Scaling):
    width: int

@aezoo.hookimpl
def aezoo_recipes():
    return {"scaling": Scaling, "demanding": Demanding}

@aezoo.hookimpl
def aezoo_models():
    return {"blank": {"recipe": "scaling", "scale": 0}, "eager": {"recipe": "scaling", "scale": -1}}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("idea.py").write_text(PLUGIN)
    Path("cracked.py").write_text("import absent_library")
    Path("own.toml").write_text('plugins = ["idea.py", "cracked.py"]')


@pytest.fixture
def command(capsys):
    def run(*names):
        with pytest.raises(SystemExit) as stopped:
            main(["check", *names, "--registry", "own.toml"])
        return stopped.value.code, *capsys.readouterr()

    return run


def test_a_sound_recipe_exits_with_0(command):
    status, out, _ = command("scaling")
    assert (status, out.splitlines()[-1]) == (0, "8 passed")


def test_a_failure_exits_with_1_and_the_next_recipe_is_still_checked(command):
    status, out, _ = command("blank", "scaling")
    assert (status, out.splitlines()[-1]) == (1, "15 passed, 1 failed")
    assert "FAILED   learns-something" in out
    assert max(map(len, out.splitlines())) <= 80


@pytest.mark.parametrize(
    ("name", "words"), [("cracked", "absent_library"), ("demanding", "`width`")]
)
def test_what_cannot_be_loaded_is_a_failure(command, name, words):
    status, out, _ = command(name)
    assert status == 1 and words in out


@pytest.mark.parametrize(
    ("name", "words"), [("scalng", 'Did you mean "scaling"?'), ("pca-2d", "Check its models: pca2")]
)
def test_an_unknown_name_exits_with_2_before_any_check(command, name, words):
    status, out, err = command("scaling", name)
    assert (status, out) == (2, "") and words in err


def test_no_names_means_every_recipe_and_every_broken_plugin():
    names = {check.recipe for check in testing.checks_of(registry="own.toml")}
    assert {"mlp", "subspace", "scaling", "demanding", "cracked"} <= names
    assert not {"sae", "blank"} & names


def test_the_function_raises_with_the_failures_alone():
    testing.check("scaling", registry="own.toml")
    with pytest.raises(testing.CheckFailed, match=r"\Aeager, works-under-jit: [^\n]*\Z"):
        testing.check("scaling", "eager", registry="own.toml")
    with pytest.raises(aezoo.AezooError, match="not a dataclass"):
        testing.check(len)


def test_a_class_gets_the_models_that_its_defaults_name():
    from aezoo_plugins.residual import ResidualBank

    assert "classes-can-change" in [check.name for check in testing.checks_of(ResidualBank)]


def test_only_the_parametriser_imports_pytest_and_it_makes_a_test_of_each_check():
    Path("test_mine.py").write_text(
        "from aezoo.testing import parametrize_with_checks\n"
        "@parametrize_with_checks('scaling', 'eager', registry='own.toml')\n"
        "def test_conforms(check): check()\n"
    )
    script = (
        "import sys, aezoo.testing; assert 'pytest' not in sys.modules\n"
        "import pytest; pytest.main(['-q', '--tb=no', 'test_mine.py'])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "1 failed, 8 passed, 7 skipped" in done.stdout, done.stdout + done.stderr
    assert "test_conforms[eager-works-under-jit]" in done.stdout
