import gc
import importlib
import json
import os
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import jax
import numpy as np
import pytest

from aezoo.cli import main

jax.config.update("jax_numpy_rank_promotion", "raise")
if any(find_spec(f"jax_cuda{version}_plugin") for version in (12, 13)):
    # A GPU would otherwise round the products in the tests' own expected values to ten bits.
    jax.config.update("jax_default_matmul_precision", "highest")


# Compiling is most of the suite's time. XLA's older code generator takes half as long over it.
# To test with XLA's own defaults, set XLA_FLAGS to nothing and add the option --optimise.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true "
    "--xla_cpu_parallel_codegen_split_count=1",
)


def pytest_addoption(parser):
    parser.addoption("--optimise", action="store_true", help="Optimise every test's compiled code.")
    parser.addoption(
        "--as-on-a-gpu",
        action="store_true",
        help="Take a GPU's paths, with a second virtual CPU in its place.",
    )


def pytest_configure(config):
    if config.getoption("as_on_a_gpu"):
        os.environ["AEZOO_BATCH_CLASSES"] = "1"
        jax.config.update("jax_num_cpu_devices", 2)
        jax.config.update("jax_default_device", jax.devices()[1])
    config.addinivalue_line(
        "markers",
        "optimised: XLA optimises its code. It is for tests that train for long, or that hold a "
        "figure for accuracy, a stored format or the same bits. Others compile far sooner without.",
    )
    # Tests and their subprocesses share what they compile.
    if cache := getattr(config, "cache", None):
        folder = str(cache.mkdir("compilation"))
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        jax.config.update("jax_compilation_cache_dir", folder)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def pytest_collection_modifyitems(items):
    """Optimised tests are the long ones, and going first they change the setting only once."""
    items.sort(key=lambda item: not item.get_closest_marker("optimised"))


def pytest_collection_finish():
    """What has been imported is never garbage, so the collector need not keep going over it."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    quick = not (item.get_closest_marker("optimised") or item.config.getoption("optimise"))
    if quick != jax.config.read("jax_disable_most_optimizations"):
        jax.config.update("jax_disable_most_optimizations", quick)
        os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(quick)
        jax.clear_caches()


@contextmanager
def _hub_variables(variables):
    """Hugging Face's client reads its variables as it is imported, so it has to read them anew."""

    def reread():
        if constants := sys.modules.get("huggingface_hub.constants"):
            importlib.reload(constants)

    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            if value is None:
                patch.delenv(name, raising=False)
            else:
                patch.setenv(name, value)
        reread()
        yield
    reread()


@pytest.fixture(scope="session", autouse=True)
def offline(tmp_path_factory):
    """No test finds or downloads pretrained weights. It gives the variables that it replaced."""
    home = tmp_path_factory.mktemp("huggingface")
    variables = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(home), "HF_HUB_CACHE": str(home / "hub")}
    replaced = {name: os.environ.get(name) for name in variables}
    with _hub_variables(variables):
        yield replaced


@pytest.fixture
def online(offline):
    """Lets a test and its subprocesses reach the model hub, and the caller's cache of it."""
    with _hub_variables(offline):
        yield


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _with_nothing_registered(monkeypatch):
    """What a test gives `aezoo.register` ends with that test."""
    monkeypatch.setattr("aezoo.registry.plugins._from_python", {})


@pytest.fixture
def shrink(monkeypatch):
    """shrink(module, _MOST_ROWS=10) sets private limits, so that small data takes a large path."""

    def patch(module, **limits):
        for name, value in limits.items():
            monkeypatch.setattr(module, name, value)

    return patch


@pytest.fixture
def as_on_a_cpu(monkeypatch):
    """For what is promised only where nothing is stacked, and batches are not padded."""
    monkeypatch.setenv("AEZOO_BATCH_CLASSES", "0")


@pytest.fixture(scope="session")
def cases():
    return Path(__file__).parent / "cases"


@pytest.fixture(scope="session")
def real_data():
    if "AEZOO_TEST_DATA" not in os.environ:
        pytest.skip("AEZOO_TEST_DATA is not set")
    return Path(os.environ["AEZOO_TEST_DATA"]).absolute()


@pytest.fixture(scope="session")
def blobs():
    """Three well separated classes of 40 rows, in 6 features."""
    rng = np.random.default_rng(0)
    y = np.arange(120) % 3
    return rng.normal(size=(120, 6)) + 6 * np.eye(3, 6)[y], y


@pytest.fixture(scope="session")
def digits():
    from sklearn.datasets import load_digits

    loaded = load_digits()
    return (loaded.images / 16).astype(np.float32), loaded.target


@dataclass
class Finished:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """cli("run", "mlp") runs the command in this process, and insists on the exit status."""

    def call(*arguments, status=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        finished = Finished(stopped.value.code or 0, *capsys.readouterr())
        assert finished.status == status, finished.err
        return finished

    return call


class Exported:
    """An ONNX file in onnxruntime. Called with pictures or a DataFrame, it gives every output."""

    def __init__(self, path):
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        self.path, self.session = path, onnxruntime.InferenceSession(path)
        self.inputs = {each.name: (each.type, each.shape) for each in self.session.get_inputs()}
        stored = self.session.get_modelmeta().custom_metadata_map
        self.metadata = {key: json.loads(text) for key, text in stored.items()}

    def __call__(self, data):
        if "pictures" in self.metadata:
            feeds = {"pictures": data}
        else:
            feeds = {
                name: data[[about["column"]]].to_numpy(object if "categories" in about else float)
                for name, about in self.metadata["columns"].items()
            }
        names = [each.name for each in self.session.get_outputs()]
        return dict(zip(names, self.session.run(names, feeds), strict=True))

    def check(self, data, predicted):
        """Its outputs for `data`, which must hold the columns of the DataFrame `predicted`."""
        found = self(data)
        if "prediction" in predicted:
            assert found["prediction"].tolist() == predicted["prediction"].astype(str).tolist()
        assert np.all(found.get("rejected", False) == predicted["rejected"])
        for name, start in (
            ("scores", "score:"),
            ("probabilities", "prob"),
            ("anomaly_score", "ano"),
        ):
            if (wanted := predicted.filter(regex=f"^{start}").to_numpy()).size:
                given = found[name].reshape(wanted.shape)
                np.testing.assert_allclose(given, wanted, atol=1e-3 * np.ptp(wanted), rtol=1e-5)
        return found


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """exported(model, **options) exports a model and opens the file; exported(path) opens one."""

    def export(model, **options):
        if isinstance(model, str):
            return Exported(model)
        model.export(path := tmp_path_factory.mktemp("exported") / "model.onnx", **options)
        return Exported(path)

    return export
