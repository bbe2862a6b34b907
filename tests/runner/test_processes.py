"""What only real processes can show: kills, and sharing a store."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("small")

RUN = ("run", "mlp", "residual-ae", "--data", "rows.npz", "--set", "class-autoencoder.epochs=40")


def start(*arguments):
    environment = os.environ | {"AEZOO_CHECKPOINT_SECONDS": "0"}
    command = [sys.executable, "-m", "aezoo", *arguments]
    # A background job ignores Ctrl-C, and would pass that on. A handler is not passed on.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)
    finally:
        signal.signal(signal.SIGINT, earlier)


@pytest.mark.optimised
@pytest.mark.usefixtures("as_on_a_cpu")
@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("blow", ["SIGKILL", "SIGINT"])
def test_a_killed_run_resumes_to_the_numbers_of_an_unbroken_one(cli, numbers, blow):
    process = start(*RUN)
    while not (numbers() and any(Path("aezoo-runs/checkpoints").glob("*/1/[0-9]*"))):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)
    process.send_signal(getattr(signal, blow))
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode != 0
    assert [key[0] for key in numbers()] == ["mlp"]
    resumed = cli(*RUN)
    assert "resumes after epoch" in resumed.err
    cli(*RUN, "--store", "unbroken")
    assert numbers() == numbers("unbroken")


def test_two_runs_share_a_store_and_fit_each_stage_once(numbers):
    processes = [start(*RUN[:5]), start(*RUN[:5], "--test-noise", "1")]
    messages = [process.communicate(timeout=300)[1] for process in processes]
    assert [process.returncode for process in processes] == [0, 0]
    fitted = [int(text.split("Fitted ")[1].split()[0]) for text in messages]
    assert sum(fitted) == 5  # the mlp, three members and their bank
    assert len(numbers()) == 4


def test_help_and_the_boards_do_not_import_jax(cli):
    cli(*RUN[:2], "--data", "rows.npz")
    script = """
import sys
from aezoo.cli import main
for arguments in (["--help"], ["leaderboard"], ["report"], ["clean"]):
    try:
        main(arguments)
    except SystemExit as stopped:
        assert not stopped.code, arguments
    assert "jax" not in sys.modules, arguments
    assert arguments != ["--help"] or "numpy" not in sys.modules
"""
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
