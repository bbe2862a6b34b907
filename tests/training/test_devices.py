"""Sharding, the place of small work, and XLA's options."""

import json
import os
import subprocess
import sys
from pathlib import Path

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
    assert xla.xla_flags().split() == [
        "--xla_gpu_enable_triton_gemm=false",
        "--xla_gpu_deterministic_ops=true",
        "--xla_gpu_autotune_level=4",
    ]


def test_a_host_programs_flags_are_left_alone(cli):
    before = os.environ.get("XLA_FLAGS")
    cli("run", "residual-svd", "--repeats", 1)
    assert os.environ.get("XLA_FLAGS") == before
