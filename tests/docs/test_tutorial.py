"""Runs the code of docs/plugins.md."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import aezoo
from aezoo import testing
from aezoo.cli import main

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "plugins.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"(?ms)^```\w+\n(.*?)^```$", PAGE)
PACKAGE_COMMANDS, PLUGIN, REGISTRY, COMMANDS, NOTEBOOK, ADVERSARIAL = BLOCKS[:6]
ESTIMATORS, ESTIMATOR_COMMAND, TORCH, SAVED, TEST = BLOCKS[6:]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tied.py").write_text(PLUGIN)
    Path("registry.toml").write_text(REGISTRY)


def test_the_package_commands_are_those_that_ci_runs():
    script = (ROOT / ".ci" / "scaffold").read_text()
    assert PACKAGE_COMMANDS.strip() in script


@pytest.mark.optimised
def test_the_one_file_plugin_passes_its_checks_and_joins_the_leaderboard(capsys):
    for line in COMMANDS.splitlines():
        with pytest.raises(SystemExit, match="0"):
            main(shlex.split(line)[1:])
    out = capsys.readouterr().out
    assert "8 passed" in out and "residual-tied" in out and "tied.width=8" in out


def test_the_notebook_measures_its_metric_on_its_dataset():
    exec(NOTEBOOK, cell := {"__name__": "__main__"})
    # The ramps lie on one line, which a subspace holds exactly.
    assert cell["board"]["worst_pixel"].item() < 1e-4


WRAPPED = """
plugins = ["adversarial.py"]
models.adversarial.epochs = 2
models.bank = { recipe = "residual-bank", member = "adversarial" }
models.denoiser = { base = "adversarial", epochs = 2 }
models.softmax.epochs = 2
combinations.bank.classifier = "bank"
combinations.denoising = { encoder = "denoiser", decoder = "denoiser" }
combinations.plain.encoder = "adversarial"
combinations.tuned = { encoder = "adversarial", fine_tune = { epochs = 2, learning_rate = 1e-30 } }
combinations.head = { encoder = "adversarial", classifier = "softmax", fine_tune = { epochs = 2 } }
"""


@pytest.fixture
def adversarial():
    Path("adversarial.py").write_text(ADVERSARIAL)
    Path("registry.toml").write_text(WRAPPED)


def test_the_adversarial_autoencoder_passes_its_checks(adversarial, cli):
    Path("registry.toml").write_text(WRAPPED.replace("models.adversarial.epochs = 2", ""))
    assert "9 passed" in cli("check", "adversarial").out


@pytest.mark.parametrize("name", ["bank", "denoising", "tuned"])
def test_the_critic_stays_an_objective_of_its_own_within_other_models(adversarial, blobs, name):
    curve = aezoo.fit(blobs, name).fitted.curves[-1]
    assert set(curve.parts) == {"reconstruction", "fooling", "critic"}
    main = np.add(curve.parts["reconstruction"], curve.parts["fooling"])
    np.testing.assert_allclose(curve.loss, main, rtol=1e-5)


@pytest.mark.parametrize(("name", "moved"), [("tuned", "critic"), ("head", "encoder")])
def test_fine_tuning_uses_the_objectives_of_the_last_stage_alone(adversarial, blobs, name, moved):
    before, after = (
        aezoo.fit(blobs, each).fitted.chain.stages["adversarial"].weights
        for each in ("plain", name)
    )
    assert {k.split(".")[0] for k in before if not np.allclose(before[k], after[k])} == {moved}


def test_an_estimator_joins_the_leaderboard(cli):
    Path("registry.toml").write_text(ESTIMATORS)
    assert "pca-ridge ridge.parameters.alpha=1" in cli(*shlex.split(ESTIMATOR_COMMAND)[1:]).out


def test_the_pytorch_network_passes_its_checks_and_joins_the_leaderboard(cli, blobs):
    pytest.importorskip("torch")
    Path("network.py").write_text(TORCH)
    Path("registry.toml").write_text('plugins = ["network.py"]')
    assert "6 passed" in cli("check", "torch-mlp").out
    [row] = aezoo.run("torch-mlp", data=blobs).to_dict("records")
    assert row["accuracy"] > 0.9 and row["parameters"] == 7 * 64 + 65 * 3


def test_the_saved_encoder_keeps_its_codes_in_the_second_model():
    exec(SAVED, cell := {})
    Path("first.aezoo").unlink()
    codes = aezoo.load("second.aezoo").encode(cell["x"])
    np.testing.assert_allclose(codes, cell["codes"], atol=1e-4)
    assert np.abs(cell["drawn"] - cell["x"]).mean().mean() < 0.2


def test_the_pytest_example_is_given_the_checks():
    exec(TEST, module := {})
    test = module["test_the_recipe_conforms"]
    checks = test.pytestmark[0].args[1]
    assert [check.recipe for check in checks] == ["tied"] * 8
    test(checks[0])


def test_every_check_is_described():
    functions = {
        *vars(testing.basics),
        *vars(testing.abilities),
    }
    described = re.findall(r"(?m)^\| `(\w+(?:-\w+)+)` \|", PAGE)
    assert {name.replace("-", "_") for name in described} <= functions
    assert len(described) == len(testing._FOR_ALL) + len(testing._BY_METHOD) + 2
