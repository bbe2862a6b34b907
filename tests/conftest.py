import importlib
import os
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
import pytest

from aezoo.cli import main

jax.config.update("jax_numpy_rank_promotion", "raise")


def pytest_configure(config):
    """Most of the suite's time is compilation, which tests and their subprocesses can share."""
    if cache := getattr(config, "cache", None):
        folder = str(cache.mkdir("compilation"))
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        jax.config.update("jax_compilation_cache_dir", folder)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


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
