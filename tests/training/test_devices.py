"""Sharding, the place of small work, and XLA's options."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import aezoo
from aezoo import xla


@pytest.fixture(scope="module")
def seen():
    script = Path(__file__).with_name("several_devices.py")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert not done.returncode, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(("whole", "sharded"), [("one", "sharded"), ("stack", "stack sharded")])
def test_a_sharded_batch_is_divided_among_the_devices_and_teaches_the_same(seen, whole, sharded):
    facts = "devices", "sums across devices", "rows a device"
    assert [seen[whole][fact] for fact in facts] == [[1], False, 40]
    assert [seen[sharded][fact] for fact in facts] == [[0, 1, 2, 3], True, 10]
    np.testing.assert_allclose(seen[sharded]["scores"], seen[whole]["scores"], rtol=1e-4, atol=1e-5)


def test_only_small_work_with_a_closed_form_model_stays_on_the_host(seen):
    assert seen["applied on"] == [0, 1, 1]


def test_asking_for_more_devices_than_there_are_is_refused(blobs, monkeypatch):
    monkeypatch.setenv("AEZOO_DEVICES", "99")
    with pytest.raises(aezoo.AezooError, match=r"AEZOO_DEVICES must be from 1 to \d+ here, not 99"):
        aezoo.fit(blobs, "mlp")


def test_a_flag_that_the_user_has_set_stands(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_autotune_level=4")
    assert "xla_gpu_autotune_level" not in xla.compiler_options()
    assert xla.compiler_options()["xla_gpu_deterministic_ops"]


OWN_PROCESS = """
import atexit, os, jax
from jax._src import xla_bridge
from aezoo.cli import main

start, platforms = xla_bridge._init_backend, []
xla_bridge._init_backend = lambda name: platforms.append(jax.config.jax_platforms) or start(name)
atexit.register(lambda: print(platforms[0], os.environ["XLA_FLAGS"]))
main()
"""


def test_our_own_process_sets_the_flags_and_starts_no_gpu_for_a_default_fit(blobs):
    np.savez("rows.npz", x=blobs[0], y=blobs[1])
    command = [sys.executable, "-c", OWN_PROCESS, "fit", "rows.npz", "-o", "model.aezoo"]
    variables = os.environ | {"XLA_FLAGS": "--xla_gpu_autotune_level=4", "JAX_PLATFORMS": ""}
    done = subprocess.run(command, capture_output=True, text=True, env=variables, check=True)
    assert done.stdout.splitlines()[-1].split() == [
        "cpu",
        "--xla_gpu_enable_triton_gemm=false",
        "--xla_gpu_deterministic_ops=true",
        "--xla_gpu_autotune_level=4",
    ]


def test_a_host_programs_flags_and_platforms_are_left_alone(cli, blobs):
    np.savez("rows.npz", x=blobs[0], y=blobs[1])
    before = os.environ.get("XLA_FLAGS"), jax.config.jax_platforms
    cli("fit", "rows.npz", "-o", "model.aezoo")
    assert (os.environ.get("XLA_FLAGS"), jax.config.jax_platforms) == before
