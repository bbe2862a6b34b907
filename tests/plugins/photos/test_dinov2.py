"""The pretrained network: its arithmetic, and where its weights come from."""

import hashlib
import json
import logging
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from flax import nnx
from huggingface_hub import constants
from scipy.special import erf, expit, softmax

import aezoo
from aezoo_plugins.dinov2 import Dinov2, Dinov2Patches, checkpoints
from aezoo_plugins.dinov2.checkpoints import resampled


def fitted(recipe, shape):
    spec = aezoo.Spec(shape, shape, bounded=len(shape) == 3)
    return recipe.opened(None).fit(None, SimpleNamespace(spec=spec))


def states_of(arrays, picture):
    """Each block's tokens, and then the last one's normalised, step by step in float64."""

    def norm(name, x):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6)
        return x * arrays[f"{name}.weight"] + arrays[f"{name}.bias"]

    def linear(name, x):
        return x @ arrays[f"{name}.weight"].T + arrays[f"{name}.bias"]

    pixels = (picture - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    projection = "embeddings.patch_embeddings.projection"
    patches = [
        np.einsum("yxc,wcyx->w", pixels[y : y + 4, x : x + 4], arrays[f"{projection}.weight"])
        for y in range(0, 20, 4)
        for x in range(0, 20, 4)
    ]
    x = np.vstack([arrays["embeddings.cls_token"][0], patches + arrays[f"{projection}.bias"]])
    x, states = x + arrays["embeddings.position_embeddings"][0], []
    for block in (f"encoder.layer.{index}" for index in range(3)):
        q, k, v = (
            np.split(linear(f"{block}.attention.attention.{n}", norm(f"{block}.norm1", x)), 2, 1)
            for n in ("query", "key", "value")
        )
        heads = [softmax(q[h] @ k[h].T / np.sqrt(12), axis=1) @ v[h] for h in range(2)]
        attended = linear(f"{block}.attention.output.dense", np.hstack(heads))
        x = x + attended * arrays[f"{block}.layer_scale1.lambda1"]
        if f"{block}.mlp.fc1.weight" in arrays:
            h = linear(f"{block}.mlp.fc1", norm(f"{block}.norm2", x))
            h = linear(f"{block}.mlp.fc2", h * (1 + erf(h / np.sqrt(2))) / 2)
        else:
            gate, h = np.split(linear(f"{block}.mlp.weights_in", norm(f"{block}.norm2", x)), 2, 1)
            h = linear(f"{block}.mlp.weights_out", gate * expit(gate) * h)
        x = x + h * arrays[f"{block}.layer_scale2.lambda1"]
        states.append(x)
    return [*states, norm("layernorm", x)]


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


PICTURE = np.random.default_rng(0).random((20, 20, 3), np.float32)


def test_a_code_is_the_class_token_and_the_patches_mean_and_deviation(new_network):
    last = states_of(new_network("net"), PICTURE)[-1]
    expected = [unit(last[0]), unit(last[1:].mean(0)), 3 * unit(last[1:].std(0))]
    [code] = aezoo.apply(fitted(Dinov2(weights=Path("net")), PICTURE.shape).encode, PICTURE[None])
    np.testing.assert_allclose(code[:72], np.concatenate(expected), atol=1e-5)


def test_patches_of_a_gated_network_average_their_blocks_and_later_ones_are_left_out(new_network):
    first, second, *_ = states_of(new_network("net", gated=True), PICTURE)
    model = fitted(Dinov2Patches(weights=Path("net"), blocks=(1, 2)), PICTURE.shape)
    [patches] = aezoo.apply(model.encode, PICTURE[None])
    np.testing.assert_allclose(patches, unit(first + second)[1:].reshape(5, 5, 24), atol=1e-5)
    assert len(model.network.blocks) == 2


def test_patches_come_from_blocks_5_to_8_of_12_unless_others_are_named():
    spec = aezoo.Spec((14, 14, 3), (14, 14, 3), bounded=True)
    assert nnx.eval_shape(lambda: Dinov2Patches().build(spec, nnx.Rngs(0))).blocks == (5, 6, 7, 8)


def test_positions_are_interpolated_as_pytorch_does():
    # From torch.nn.functional.interpolate(arange(9)**2 as 3 by 3, (2, 4), mode="bicubic").
    expected = [[0.9356, 2.0083, 4.9692, 7.6845], [29.3485, 36.2583, 48.3443, 56.8966]]
    found = resampled(np.arange(9.0)[:, None] ** 2, grid=(2, 4))
    np.testing.assert_allclose(found.reshape(2, 4), expected, atol=1e-4)


@pytest.mark.optimised
def test_the_real_weights_give_the_tokens_that_transformers_gave(online):
    down, across, colour = np.ogrid[:42, :70, :3]
    picture = np.float32(np.sin(down / 5 + colour) * np.cos(across / 7) / 2 + 0.5)
    try:
        model = fitted(Dinov2(), picture.shape)
    except aezoo.Unavailable as error:
        pytest.skip(str(error))
    [code] = aezoo.apply(model.encode, picture[None])
    # The first values of its class token and of its mean patch token, each of unit length.
    np.testing.assert_allclose(code[:4], [-0.025401, 0.027894, 0.057084, -3.4e-05], atol=1e-5)
    np.testing.assert_allclose(code[384:388], [-0.037175, 0.05147, 0.023803, -0.058579], atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "vit"}, "does not describe a Dinov2Model: its model_type is 'vit'"),
        ({"num_attention_heads": 5}, "does not describe a Dinov2Model"),
        ({"patch_size": "wide"}, "does not describe a Dinov2Model"),
        ({"mlp_ratio": 3}, "does not hold the network that its config.json describes"),
        ({"num_hidden_layers": 4}, "does not hold the network that its config.json describes"),
    ],
)
def test_a_folder_whose_files_disagree_is_refused_by_name(new_network, change, message):
    new_network("net")
    config = Path("net/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(aezoo.AezooError, match=message):
        fitted(Dinov2(weights=Path("net")), PICTURE.shape)


def test_a_missing_or_cut_file_is_named(new_network):
    with pytest.raises(aezoo.AezooError, match=r"there is no net.config\.json"):
        fitted(Dinov2(weights=Path("net")), PICTURE.shape)
    new_network("net")
    weights = Path("net/model.safetensors")
    weights.write_bytes(weights.read_bytes()[:5000])
    with pytest.raises(aezoo.AezooError, match=r"model\.safetensors does not hold the network"):
        fitted(Dinov2(weights=Path("net")), PICTURE.shape)


COMMIT = "c" * 40


class Hub(BaseHTTPRequestHandler):
    """Serves one file, after its `refusals` and to a request with its `token`, if it has any."""

    def do_HEAD(self):
        self.answer(b"")

    def do_GET(self):
        self.answer(self.server.content)

    def answer(self, body):
        content, token = self.server.content, self.server.token
        if self.path.endswith(".safetensors"):
            self.server.requests.append(self.command)
            if self.server.refusals:
                return self.send_error(self.server.refusals.pop())
        if token and self.headers["Authorization"] != f"Bearer {token}":
            return self.send_error(401)
        self.send_response(200)
        self.send_header("Content-Length", len(content))
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        return self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def point_at(monkeypatch, port):
    address = f"http://127.0.0.1:{port}"
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)


@pytest.fixture
def hub(network, monkeypatch, tmp_path):
    """A server on this machine that has the tiny network as the small one, and an empty cache."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.content = (network / "model.safetensors").read_bytes()
    server.requests, server.refusals, server.token = [], [], None
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    point_at(monkeypatch, server.server_port)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    small = replace(
        checkpoints.RELEASES["small"],
        architecture=checkpoints.folder_architecture(network),
        revision=COMMIT,
        sha256=hashlib.sha256(server.content).hexdigest(),
    )
    monkeypatch.setitem(checkpoints.RELEASES, "small", small)
    yield server
    server.shutdown()
    server.server_close()


def test_the_one_download_is_announced_and_cached_weights_ask_nothing(hub, caplog):
    with caplog.at_level(logging.INFO, "aezoo"):
        fitted(Dinov2(), PICTURE.shape)
        assert hub.requests.count("GET") == 1
        hub.requests.clear()
        fitted(Dinov2Patches(), PICTURE.shape)
    assert not hub.requests
    [said] = [line for line in caplog.messages if "Downloading" in line]
    assert "facebook/dinov2-small (88 MB)" in said


def test_a_size_without_a_pinned_revision_is_keyed_by_the_commit_that_it_got(hub, monkeypatch):
    unpinned = replace(checkpoints.RELEASES["small"], revision=None, sha256=None)
    monkeypatch.setitem(checkpoints.RELEASES, "large", unpinned)
    fitted(Dinov2("large"), PICTURE.shape)
    hub.requests.clear()
    assert Dinov2("large").opened(None).revision == COMMIT
    assert not hub.requests


def test_weights_with_another_checksum_are_refused(hub):
    hub.content = hub.content[:-1] + b"?"
    with pytest.raises(aezoo.Unavailable, match="does not have the SHA-256"):
        fitted(Dinov2(), PICTURE.shape)


def test_a_table_and_the_catalogue_download_nothing(hub, blobs, cli):
    cli("list")
    assert not hub.requests
    with pytest.raises(aezoo.Unsuitable, match="needs pictures"):
        aezoo.fit(blobs, "residual-photos")
    assert not hub.requests


def test_weights_behind_a_token_are_downloaded(hub, monkeypatch):
    hub.token = "made-up"
    monkeypatch.setenv("HF_TOKEN", hub.token)
    fitted(Dinov2(), PICTURE.shape)
    assert hub.requests == ["HEAD", "GET"]


def test_weights_are_downloaded_from_a_server_that_was_busy_once(hub):
    hub.refusals = [503]
    fitted(Dinov2(), PICTURE.shape)
    assert hub.requests == ["HEAD", "HEAD", "GET"]


def test_a_refusal_gives_its_cause_and_the_ways_out(hub):
    hub.refusals = [403]
    ways = r"cannot be downloaded: .*403.*HF_TOKEN.*setting `weights`.*residual-gradients"
    with pytest.raises(aezoo.Unavailable, match=ways):
        fitted(Dinov2(), PICTURE.shape)


def test_the_offline_switch_is_named():
    with pytest.raises(aezoo.Unavailable, match="HF_HUB_OFFLINE is set"):
        fitted(Dinov2(), (14, 14, 3))


def test_a_larger_network_has_the_sizes_that_its_config_gives(new_network):
    new_network("net", gated=True)
    config = Path("net/config.json")
    giant = {"hidden_size": 1536, "num_attention_heads": 24, "num_hidden_layers": 40}
    changes = giant | {"mlp_ratio": 4, "patch_size": 14}
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    assert (
        checkpoints.folder_architecture(Path("net")) == checkpoints.RELEASES["giant"].architecture
    )
