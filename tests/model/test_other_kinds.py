"""A plugin's kind of data saves, loads and reports. What it does not offer is declined by name."""

from pathlib import Path

import numpy as np
import pytest

import aezoo

PLUGIN = """
from pathlib import Path

import numpy as np

import aezoo


class Scaled(aezoo.Preparation):
    largest: float

    @property
    def shape(self):
        return 3, 4

    def transform(self, samples):
        return np.float32(samples.values / self.largest)


class Windows:
    name = "windows"
    preparation = Scaled
    defaults = {"classifier": "logistic", "detector": "pca"}

    def read(self, source, options, notes):
        if isinstance(source, Path) and source.suffix == ".win":
            rows = np.loadtxt(source)
            labels = [f"{label:g}" for label in rows[:, 0]]
            return aezoo.ArraySamples.of(source, rows[:, 1:].reshape(-1, 3, 4), labels)

    def learn(self, train):
        return Scaled(largest=np.abs(train.values).max())


@aezoo.hookimpl
def aezoo_kinds():
    return {"windows": Windows()}
"""
DRAWING = """
    def images(self, x):
        return (x[..., None] + 1) / 2


class Windows:"""


@pytest.fixture(autouse=True)
def _windows():
    labels = np.arange(120) % 2
    values = np.random.default_rng(0).normal(labels[:, None], size=(120, 12))
    np.savetxt("data.win", np.column_stack([labels, values]))
    Path("windows.py").write_text(PLUGIN)
    Path("registry.toml").write_text('plugins = ["windows.py"]')


def test_its_model_file_answers_the_same_and_names_a_missing_plugin():
    model = aezoo.fit("data.win", "ae-30", settings={"autoencoder-30.epochs": 1})
    model.save("m.aezoo")
    codes = aezoo.load("m.aezoo").encode("data.win")
    np.testing.assert_array_equal(codes, model.encode("data.win"))
    Path("registry.toml").unlink()
    with pytest.raises(aezoo.AezooError, match='kind of data "windows" of the plugin "windows"'):
        aezoo.load("m.aezoo")


def test_its_model_warns_once_its_code_has_changed(cli):
    cli("fit", "data.win", "-o", "m.aezoo", "--combination", "pca")
    assert "has changed" not in cli("info", "m.aezoo").out
    Path("windows.py").write_text(PLUGIN + "SCALE = 2\n")
    assert 'The code of the kind "windows"' in cli("info", "m.aezoo").out


def test_what_it_does_not_offer_is_declined_by_name_and_not_listed(cli):
    cli("fit", "data.win", "--combination", "residual-svd", "-o", "m.aezoo")
    assert "can: predict, add-class, drop-class\n" in cli("info", "m.aezoo").out
    for command, verb in [
        ("explain m.aezoo data.win -o out.png", "explained"),
        ("impute m.aezoo data.win -o out.csv", "imputed"),
        ("reconstruct m.aezoo data.win -o out.npz", "written back"),
        ("sample m.aezoo -o out.npz", "written back"),
        ("export m.aezoo -o out.onnx", "exported"),
    ]:
        assert f'kind "windows" cannot be {verb}' in cli(*command.split(), status=2).err
    assert not list(Path().glob("out.*"))


@pytest.mark.parametrize("draws", [False, True])
def test_its_runs_are_reported_without_the_plugin_and_drawn_if_it_offers_images(draws, cli):
    if draws:
        Path("windows.py").write_text(PLUGIN.replace("\n\nclass Windows:", DRAWING))
    cli("run", "residual-svd", "pca", "--data", "data.win", "--task", "generate")
    Path("registry.toml").unlink()
    said = cli("report").err
    page = Path("aezoo-report.html").read_text("utf-8")
    assert "Confusion matrices" in page and "frechet_distance" in page
    for title in ("Reconstructions", "New samples", "One sample, rebuilt by each class"):
        assert (title in page) == draws
    assert ('kind "windows" cannot be drawn' in said) != draws
