"""The real TFDS download and prepare path, against a server on this machine."""

import logging
import os
import socket
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module

import filelock
import numpy as np
import pytest

from aezoo.data import read_dataset
from aezoo.errors import AezooError


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """A cold cache, and a failure before any look-up of another machine."""
    monkeypatch.setenv("AEZOO_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tensorflow_datasets"))
    monkeypatch.setenv("no_proxy", "*")
    look_up, strangers = socket.getaddrinfo, []

    def loopback_only(host, *rest, **options):
        if host != "127.0.0.1":
            strangers.append(host)
            raise socket.gaierror("tests stay on this machine")
        return look_up(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    yield
    assert not strangers


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def copyfile(self, source, target):
            if not (folder / "stall").exists():
                return super().copyfile(source, target)
            target.write(source.read(100))
            return self.rfile.read()  # until the client hangs up

    folder = tmp_path / "mirror"
    folder.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder)) as server:
        threading.Thread(target=partial(server.serve_forever, 0.01), daemon=True).start()
        monkeypatch.setenv("AEZOO_TFDS_MIRROR", f"http://127.0.0.1:{server.server_port}")
        yield folder
        server.shutdown()


@pytest.fixture
def offline(monkeypatch):
    def go():
        monkeypatch.setenv("AEZOO_TFDS_MIRROR", f"http://127.0.0.1:{closed.getsockname()[1]}")

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield go


@pytest.mark.parametrize("name", ["mnist", "fashion-mnist", "kmnist"])
def test_downloads_in_file_order_and_then_needs_no_server(name, mirror, offline, idx, capsys):
    folder = mirror / name.replace("-", "_")
    x, y = idx(folder, rows=350)  # several of the batches that TFDS writes
    fetched = read_dataset(f"tfds:{name}")
    assert fetched.name == name
    np.testing.assert_array_equal(fetched.train.values, x)
    assert fetched.train.labels.tolist() == [str(label) for label in y]
    assert fetched.test.digest() == read_dataset(folder).test.digest()
    assert capsys.readouterr().out == ""
    offline()
    assert read_dataset(f"tfds:{name}").train.digest() == fetched.train.digest()


def test_a_damaged_cache_is_fetched_again(mirror, idx, tmp_path):
    x, _ = idx(mirror / "mnist")
    read_dataset("tfds:mnist")
    [file] = (tmp_path / "cache").rglob("*.npz")
    content = bytearray(file.read_bytes())
    content[1000] ^= 1
    file.write_bytes(content)
    np.testing.assert_array_equal(read_dataset("tfds:mnist").train.values, x)


def test_no_network_names_the_offline_ways(offline):
    offline()
    with pytest.raises(AezooError, match=r"(?s)cannot download tfds:mnist.*digits.*folder"):
        read_dataset("tfds:mnist")


def test_a_server_that_never_answers_is_given_up(monkeypatch, shrink):
    shrink(import_module("aezoo.kinds.tfds_download"), _WAIT_SECONDS=0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("AEZOO_TFDS_MIRROR", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(AezooError, match="cannot download"):
            read_dataset("tfds:mnist")


def test_a_download_that_stalls_is_given_up_and_frees_its_lock(mirror, idx, tmp_path, shrink):
    shrink(import_module("aezoo.kinds.tfds_download"), _STALL_SECONDS=0.5)
    idx(mirror / "mnist")
    (mirror / "stall").touch()
    with pytest.raises(AezooError, match="download of tfds:mnist stalled"):
        read_dataset("tfds:mnist")
    with filelock.FileLock(tmp_path / "cache/tfds/mnist.lock", timeout=0):
        assert [path.name for path in (tmp_path / "cache/tfds").iterdir()] == ["mnist.lock"]


def test_a_download_leaves_the_program_as_it_found_it(mirror, idx, monkeypatch):
    from tensorflow_datasets.core import file_adapters
    from tensorflow_datasets.core.download import downloader
    from tensorflow_datasets.core.utils import gcs_utils, tqdm_utils

    def state():
        modules = (file_adapters, downloader, gcs_utils, tqdm_utils)
        logs = list(logging.root.handlers), logging.getLogger("absl").level
        return [dict(vars(module)) for module in modules], logs, dict(os.environ), sys.stdout

    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(tqdm_utils, "_active", True)
    idx(mirror / "mnist")
    before = state()
    read_dataset("tfds:mnist")
    assert state() == before


@pytest.mark.parametrize(("fault", "message"), [("cut", "cannot read"), ("absent", "404")])
def test_a_failed_download_leaves_nothing_in_the_cache(fault, message, mirror, idx, tmp_path):
    idx(mirror / "mnist")
    file = mirror / "mnist" / "t10k-images-idx3-ubyte.gz"
    file.write_bytes(file.read_bytes()[:500]) if fault == "cut" else file.unlink()
    with pytest.raises(AezooError, match=message):
        read_dataset("tfds:mnist")
    assert {path.suffix for path in (tmp_path / "cache" / "tfds").iterdir()} <= {".lock"}


def test_the_published_checksums_still_guard_the_real_addresses(monkeypatch, tmp_path):
    from tensorflow_datasets.image_classification import FashionMNIST

    from aezoo.kinds.tfds_download import _without_tensorflow

    monkeypatch.delenv("AEZOO_TFDS_MIRROR", raising=False)
    builder = _without_tensorflow(FashionMNIST)(data_dir=tmp_path)
    assert builder.url_infos[builder.URL + "train-images-idx3-ubyte.gz"].size == 26421880


@pytest.mark.parametrize(
    ("name", "message"),
    [("mnst", 'Did you mean "mnist"'), ("huggingface:x", "catalogue"), ("../x", "catalogue")],
)
def test_a_wrong_name_is_refused(name, message):
    with pytest.raises(AezooError, match=message):
        read_dataset(f"tfds:{name}")


def define(name, feature, examples):
    import tensorflow_datasets as tfds

    features = tfds.features.FeaturesDict(
        {"x": feature, "kind": tfds.features.ClassLabel(num_classes=2)}
    )
    members = {
        "name": name,
        "__module__": read_dataset.__module__,
        "VERSION": tfds.core.Version("1.0.0"),
        "_info": lambda self: tfds.core.DatasetInfo(
            builder=self, features=features, supervised_keys=("x", "kind"), disable_shuffling=True
        ),
        "_split_generators": lambda self, _: {"train": self._generate_examples()},
        "_generate_examples": lambda self: (
            (i, {"x": x, "kind": i % 2}) for i, x in enumerate(examples())
        ),
    }
    type(name, (tfds.core.GeneratorBasedBuilder,), members)


def test_another_dataset_of_arrays_loads():
    import tensorflow_datasets as tfds

    rows = np.arange(12, dtype=np.float32).reshape(4, 3)
    define("aezoo_rows", tfds.features.Tensor(shape=(3,), dtype=np.float32), lambda: rows)
    dataset = read_dataset("tfds:aezoo_rows")
    np.testing.assert_array_equal(dataset.train.values, rows)
    assert dataset.train.labels.tolist() == ["0", "1", "0", "1"]
    assert dataset.test is None


def test_pictures_of_many_sizes_get_one():
    import tensorflow_datasets as tfds
    from PIL import Image

    photos = [Image.new("RGB", size, (200, 0, 50)) for size in [(90, 70), (20, 30)]]
    define("aezoo_photos", tfds.features.Image(), lambda: photos)
    values = read_dataset("tfds:aezoo_photos").train.values
    np.testing.assert_array_equal(values, np.broadcast_to([200, 0, 50], (2, 64, 64, 3)))


def test_pictures_of_many_sizes_keep_their_shapes():
    import tensorflow_datasets as tfds
    from PIL import Image

    wide = Image.new("RGB", (128, 64))
    wide.paste("white", (48, 16, 80, 48))
    define("aezoo_squares", tfds.features.Image(), lambda: [wide])
    square = read_dataset("tfds:aezoo_squares").train.values[0, ..., 0] > 127
    assert (square.any(axis=0).sum(), square.any(axis=1).sum()) == (16, 16)


def test_a_dataset_that_needs_tensorflow_names_the_extra(monkeypatch):
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.utils.lazy_imports_utils import tensorflow as tf

    monkeypatch.setitem(sys.modules, "tensorflow", None)
    define("aezoo_needy", tfds.features.Image(), lambda: tf.io.gfile.listdir("."))
    with pytest.raises(AezooError, match=r"\[tensorflow\]"):
        read_dataset("tfds:aezoo_needy")
