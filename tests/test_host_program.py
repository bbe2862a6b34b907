"""aezoo leaves its host program as it found it, and works whatever JAX settings that has."""

import json
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import jax
import numpy as np
import pytest

import aezoo

HOST = """
import asyncio, gc, json, logging, os, signal, sys, warnings
import jax, numpy as np

def state():
    loggers = map(logging.getLogger, ["", "aezoo", "asyncio", "tornado", "tornado.application"])
    return {
        "environment": dict(os.environ),
        "folder": os.getcwd(),
        "path": list(sys.path),
        "streams": repr((sys.stdout, sys.stderr, sys.excepthook)),
        "cores": hasattr(os, "sched_getaffinity") and sorted(os.sched_getaffinity(0)),
        "signals": [repr(signal.getsignal(each)) for each in signal.Signals],
        "logging": [repr((each, each.handlers, each.propagate)) for each in loggers],
        "warnings": repr((warnings.filters, warnings.showwarning)),
        "collector": repr((gc.isenabled(), gc.get_threshold(), gc.callbacks)),
        "event loops": repr(asyncio.get_event_loop_policy()),
        "numpy": repr((np.random.get_state()[2], np.geterr(), np.get_printoptions())),
        "jax": {name: repr(value) for name, value in jax.config.values.items()},
        "dask": repr(dask.config.config),
    }

if __name__ == "__main__":
    # What a library does as it is imported is its own affair.
    import dask, distributed, flax.nnx, pandas, sklearn.metrics
    import aezoo

    y = np.arange(60) % 3
    x = np.random.default_rng(0).normal(size=(60, 6)) + 6 * np.eye(3, 6)[y]
    states = {"start": state()}
    model = aezoo.fit((x, y), "residual-svd")
    states["fit"] = state()
    model.predict(x)
    states["predict"] = state()
    aezoo.run("residual-svd", data=(x, y), repeats=1)
    states["run"] = state()
    aezoo.run("pca", data=(x, y), repeats=1, workers=1)
    states["run on a worker"] = state()
    print(json.dumps(states))
"""


def test_the_state_of_the_process_is_left_as_it_was(monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "0")  # which Dask overwrites
    Path("host.py").write_text(HOST)
    done = subprocess.run([sys.executable, "host.py"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    states = json.loads(done.stdout)
    assert states == dict.fromkeys(states, states["start"])


HOST_SETTINGS = {
    jax.enable_x64: True,
    jax.numpy_dtype_promotion: "strict",
    jax.threefry_partitionable: False,
    jax.default_prng_impl: "rbg",
    jax.debug_nans: True,
}


def answers(combination, x, y):
    settings = {f"{combination}.epochs": 2} if combination in ("mlp", "vae") else {}
    aezoo.fit((x, y), combination, settings=settings).save("model.aezoo")
    model = aezoo.load("model.aezoo")
    return model.sample(3) if combination == "vae" else model.class_scores(x)


@pytest.mark.optimised
@pytest.mark.parametrize("combination", ["mlp", "vae", "residual-gradients"])
def test_the_hosts_jax_settings_change_no_number_and_stay_as_they_are(digits, combination):
    x, y = (each[digits[1] < 2][:24] for each in digits)
    usual = answers(combination, x, y)
    with ExitStack() as stack:
        for setting, value in HOST_SETTINGS.items():
            stack.enter_context(setting(value))
        found = answers(combination, x, y)
        assert {setting: setting.value for setting in HOST_SETTINGS} == HOST_SETTINGS
    np.testing.assert_array_equal(found, usual, strict=True)
