"""A kind's samples may be texts or differ in shape, and its author's slips are named."""

from pathlib import Path

import numpy as np
import pytest

import aezoo

PLUGIN = """
from pathlib import Path

import numpy as np

import aezoo


class Letters(aezoo.Preparation):
    alphabet: str

    @property
    def shape(self):
        return (3,)

    def transform(self, samples):
        x = np.array([[text.count(each) for each in self.alphabet] for text in samples.values])
        return x


class Texts:
    name = "texts"
    preparation = Letters
    defaults = {"classifier": "residual-svd", "detector": "anomaly"}

    def read(self, source, options, notes):
        if isinstance(source, Path) and (paths := sorted(source.glob("*/*.txt"))):
            values = [path.read_text() for path in paths]
            labels = [path.parent.name for path in paths]
            return aezoo.ArraySamples.of(source, values, labels, paths)

    def learn(self, train):
        return Letters(alphabet="abc")


@aezoo.hookimpl
def aezoo_kinds():
    return {"texts": Texts()}
"""
RAGGED = PLUGIN.replace("path.read_text()", "list(path.read_bytes())").replace(
    "text.count(each)", "np.sum(text == ord(each))"
)
RUN = ("run", "nearest-neighbour", "--data", "notes", "--folds", "2", "--repeats", "1")


@pytest.fixture(autouse=True)
def _notes(_in_an_empty_folder):
    rng = np.random.default_rng(0)
    for label, shares in ("a", [0.8, 0.1, 0.1]), ("b", [0.1, 0.8, 0.1]):
        Path("notes", label).mkdir(parents=True)
        for number in range(12):
            letters = rng.choice(list("abc"), rng.integers(80, 100), p=shares)
            Path("notes", label, f"{number:02}.txt").write_text("".join(letters))
    Path("registry.toml").write_text('plugins = ["texts.py"]')


@pytest.mark.parametrize("plugin", [PLUGIN, RAGGED], ids=["texts", "ragged"])
def test_samples_of_any_length_are_fitted_and_run_again_only_when_edited(plugin, cli):
    Path("texts.py").write_text(plugin)
    predicted = aezoo.fit("notes", "nearest-neighbour").predict("notes")["prediction"]
    assert predicted.tolist() == ["a"] * 12 + ["b"] * 12
    cli(*RUN)
    assert "already stored" in cli(*RUN).err
    Path("notes/a/00.txt").write_text("a" * 90)
    assert "already stored" not in cli(*RUN).err


def test_a_label_of_none_is_no_label():
    samples = aezoo.ArraySamples.of("notes", ["one", "two"], [None, "a"])
    assert samples.labels.tolist() == ["", "a"]


@pytest.mark.parametrize("command", [("fit", "notes", "-o", "m.aezoo"), RUN], ids=["fit", "run"])
@pytest.mark.parametrize(
    ("written", "slip", "message"),
    [
        ("path.read_text()", "{}", "notes, sample 1, is a dict"),
        ("labels, paths)", "labels, paths[:3])", "24 samples but 3 paths"),
        ("return Letters(", "Letters(", '"texts": `learn` returned a NoneType'),
        ("preparation = Letters", "preparation = aezoo.Preparation", "`learn` returned a Letters"),
        ("    @property\n", "", "`shape` must be a @property"),
        ("return (3,)", "return 3", "such as (12,), and not 3"),
        ("return (3,)", "return (3.0,)", "tuple of whole numbers"),
        ("return x", "return [*x[1:], [0]]", "to samples that differ in shape"),
        ("return x", "return x.astype(str)", "must give real numbers"),
        ("return x", "return x * 1j", "to the type complex128"),
        ("return x", "return x * 1e300", "NaN or infinity"),
        ("return x", "return x * np.nan", f"in sample {Path('notes/a/00.txt')}"),
    ],
)
def test_a_slip_in_reading_or_preparing_is_named(written, slip, message, command, cli):
    Path("texts.py").write_text(PLUGIN.replace(written, slip))
    assert message in cli(*command, status=2).err


@pytest.mark.parametrize(
    ("written", "slip", "message"),
    [
        ('"anomaly"', '"anomally"', 'default detector: .* "anomally". Did you mean "anomaly"'),
        ('"detector"', '"detecter"', "has no default detector: its `defaults` are .*detecter"),
        ("defaults = {", 'defaults = "anomaly"  # ', "`defaults` must be a dict"),
    ],
)
def test_a_slip_in_the_defaults_is_named(written, slip, message):
    Path("texts.py").write_text(PLUGIN.replace(written, slip))
    with pytest.raises(aezoo.AezooError, match=message):
        aezoo.fit("notes", normal="a")
