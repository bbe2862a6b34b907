"""A forked child is told to spawn where JAX would hang in it, and otherwise works."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")

PARENT = """
import json, multiprocessing, signal
import jax, numpy as np
import aezoo

y = np.arange(60) % 3
x = np.random.default_rng(0).normal(size=(60, 6)) + 9 * np.eye(3, 6)[y]
models = {}

def labels(model):
    return model.predict(x)["prediction"].tolist()

ACTS = {
    "fit": lambda: labels(aezoo.fit((x, y), "residual-svd")),
    "load": lambda: labels(aezoo.load("bank.aezoo")),
    "predict": lambda: labels(models["bank"]),
    "evaluate": lambda: models["bank"].evaluate((x, y)),
    "save": lambda: models["bank"].save("copy.aezoo"),
    "compile": lambda: jax.numpy.arange(17) * 3,
    "predict in NumPy": lambda: labels(models["mixture"]),
}

def act(name, answers):
    signal.alarm(100)
    try:
        answers.put("right" if ACTS[name]() == y.tolist() else "wrong")
    except aezoo.AezooError as error:
        answers.put(str(error))

def in_child(method, name):
    context = multiprocessing.get_context(method)
    child = context.Process(target=act, args=(name, answers := context.SimpleQueue()))
    child.start()
    child.join()
    assert child.exitcode == 0, name
    return answers.get()

if __name__ == "__main__":
    aezoo.fit, aezoo.load
    found = {"before JAX starts": in_child("fork", "fit")}
    aezoo.fit((x, y), "residual-svd").save("bank.aezoo")
    models.update(bank=aezoo.load("bank.aezoo"), mixture=aezoo.fit((x, y)))
    labels(models["bank"])
    found |= {name: in_child("fork", name) for name in ACTS}
    found["spawned"] = in_child("spawn", "load")
    found["parent"] = "right" if ACTS["load"]() == y.tolist() else "wrong"
    print(json.dumps(found))
"""


def test_a_child_that_would_hang_is_told_to_spawn_and_every_other_works():
    Path("parent.py").write_text(PARENT)
    done = subprocess.run([sys.executable, "parent.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    answers = json.loads(done.stdout)
    for name in ("fit", "load", "predict", "evaluate", "save", "compile"):
        assert 'get_context("spawn")' in answers[name] and "damaged" not in answers[name], name
    for name in ("before JAX starts", "predict in NumPy", "spawned", "parent"):
        assert answers[name] == "right", name
