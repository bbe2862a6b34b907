"""What cannot be exported is refused by name, and leaves no file."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import aezoo
from aezoo.export import writing


class Layers(nnx.Module):
    def __init__(self, spec, trick, rngs):
        self.trick, self.norm = trick, nnx.LayerNorm(8, rngs=rngs)
        self.convolution = nnx.Conv(1, 4, (3, 3), rngs=rngs)
        self.batch_norm = nnx.BatchNorm(4, use_running_average=True, rngs=rngs)
        self.hidden = nnx.Linear(4 * 16, 8, rngs=rngs)
        self.attention = nnx.MultiHeadAttention(2, 4, decode=False, rngs=rngs)
        self.last = nnx.Linear(8, spec.classes, rngs=rngs)

    def class_scores(self, x):
        maps = nnx.max_pool(nnx.relu(self.batch_norm(self.convolution(x))), (2, 2), (2, 2))
        tokens = self.attention(maps.reshape(len(x), 16, 4))
        scores = self.last(nnx.gelu(self.norm(self.hidden(tokens.reshape(len(x), -1)))))
        if self.trick == "callback":
            return jax.pure_callback(np.sin, jax.ShapeDtypeStruct(scores.shape, "f"), scores)
        return scores + (jnp.float32(len(x)) if self.trick == "counts rows" else 0)


@dataclass(frozen=True)
class Stranger:
    model = Layers
    trick: str = ""

    def build(self, spec, rngs):
        return Layers(spec, self.trick, rngs)

    def fit(self, data, ctx):
        return self.build(ctx.spec, ctx.rngs)


@pytest.fixture
def stranger(digits):
    aezoo.register(
        recipes={"stranger": Stranger}, combinations={"mine": {"classifier": "stranger"}}
    )
    data = digits[0][:40], digits[1][:40]
    return lambda trick: aezoo.fit(data, "mine", settings={"stranger.trick": trick})


def test_a_strangers_model_of_ordinary_layers_is_not_refused(stranger, exported, digits):
    model, x = stranger(""), digits[0][40:60, ..., None]
    exported(model).check(x, model.predict(x))
    assert jnp.cumsum.__module__.startswith("jax."), "the converter left its own in the process"


@pytest.mark.parametrize(
    ("trick", "message"),
    [
        ("callback", 'cannot export mine: class_scores of "stranger" .*pure_callback'),
        ("counts rows", 'cannot export mine: in onnxruntime, "scores" differs on 40 of 40'),
    ],
)
def test_what_cannot_be_converted_or_disagrees_leaves_the_old_file(stranger, trick, message):
    Path("out").mkdir()
    Path("out/m.onnx").write_text("earlier")
    with pytest.raises(aezoo.AezooError, match=message):
        stranger(trick).export("out/m.onnx")
    assert [path.read_text() for path in Path("out").iterdir()] == ["earlier"]


def test_a_model_of_another_library_is_refused(blobs):
    with pytest.raises(aezoo.AezooError, match=r'cannot export svm: "svm" is .* another library'):
        aezoo.fit(blobs, "svm").export("m.onnx")


def test_a_large_decomposition_is_refused_before_it_is_spelled_out(blobs):
    with pytest.raises(aezoo.AezooError, match=r'of "one-class-local" .* no operator for cholesky'):
        aezoo.fit(blobs[0], "anomaly-local").export("m.onnx")


def test_the_command_refuses_a_wrong_name_rate_or_install(blobs, cli, monkeypatch):
    aezoo.fit(blobs, "logistic").save("m.aezoo")
    assert "ends in .onnx" in cli("export", "m.aezoo", "-o", "m.csv", status=2).err
    assert "is a model file" in cli("export", "m.aezoo", "-o", "m.aezoo", status=2).err
    with_rate = cli("export", "m.aezoo", "-o", "m.onnx", "--false-reject-rate", 0.1, status=2)
    assert "logistic cannot reject samples" in with_rate.err
    monkeypatch.setitem(sys.modules, "jax2onnx", None)
    assert 'needs the extra "onnx"' in cli("export", "m.aezoo", "-o", "m.onnx", status=2).err
    assert [path.name for path in Path().iterdir()] == ["m.aezoo"]


def test_a_model_past_2_gb_is_refused_before_it_is_converted(blobs, monkeypatch):
    fitted = aezoo.fit(blobs, "logistic").fitted
    stage = fitted.chain.stages["logistic"]
    large = replace(stage, weights=stage.weights | {"large": np.broadcast_to(np.float32(0), 2**29)})
    monkeypatch.setattr(writing, "converted", lambda *_: pytest.fail("it was converted"))
    with pytest.raises(aezoo.AezooError, match=r"take 2\.00 GB, and an ONNX file holds less than"):
        aezoo.Model(replace(fitted, chain=fitted.chain.with_classifier(large))).export("m.onnx")


def test_a_graph_that_outgrows_the_limit_is_refused_too(blobs, shrink):
    model = aezoo.fit(blobs, "logistic")
    own = sum(array.nbytes for array in model.fitted.chain.stages["logistic"].weights.values())
    shrink(writing, _MOST_BYTES=own)
    with pytest.raises(aezoo.AezooError, match="an ONNX file holds less than 2 GB"):
        model.export("m.onnx")
