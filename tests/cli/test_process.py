"""Standard output, the compilation cache, and a host program's state."""

import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from aezoo.cli.process import compilation_cache

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full and XDG folders")

MODEL = Path(__file__).parents[1] / "stored/format-1/bank.aezoo"


@pytest.fixture
def compiled(monkeypatch, tmp_path):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "mine"))
    monkeypatch.setenv("AEZOO_CACHE_DIR", str(tmp_path / "shared"))
    return tmp_path / "mine/aezoo-compiled"


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False, **options)


@pytest.fixture
def predict(cases):
    return "-m", "aezoo", "predict", MODEL, cases / "save_load/predict.csv"


def test_a_full_disk_on_standard_output_is_one_line(predict):
    for arguments in (predict, ("-m", "aezoo", "--help")):
        with Path("/dev/full").open("w") as full:
            finished = python(*arguments, stdout=full)
        assert finished.returncode == 2
        assert finished.stderr == "error: cannot write standard output: the disk is full.\n"


def test_a_closed_pipe_ends_the_command_quietly(predict):
    reading, writing = os.pipe()
    os.close(reading)
    for arguments in (predict, ("-m", "aezoo", "--version")):
        finished = python(*arguments, stdout=writing)
        assert (finished.returncode, finished.stderr) == (128 + signal.SIGPIPE, "")
    os.close(writing)


def test_output_to_dev_stdout_keeps_what_the_redirected_file_held(predict):
    Path("run.log").write_text("earlier\n")
    with Path("run.log").open("a") as log:
        python(*predict, "-o", "/dev/stdout", stdout=log)
    assert Path("run.log").read_text().startswith("earlier\nsample,prediction")


def test_compiled_code_is_private_apart_from_datasets_and_kept_after_a_kill(compiled, predict):
    compiled.mkdir(0o700, parents=True)
    (compiled / "killed-cache").write_bytes(b"cut sho")
    assert python(*predict, "-o", "out.csv").stderr == ""
    assert {path.name for path in compiled.glob("*-cache")} - {"killed-cache"}
    assert not Path("shared").exists()


def test_a_compilation_cache_that_others_can_write_or_own_is_not_used(compiled, monkeypatch):
    assert compilation_cache() == compiled
    assert stat.S_IMODE(compiled.stat().st_mode) == 0o700
    compiled.chmod(0o770)
    assert compilation_cache() is None
    compiled.chmod(0o700)
    monkeypatch.setattr(os, "geteuid", lambda: compiled.stat().st_uid + 1)
    assert compilation_cache() is None


def test_a_host_program_keeps_its_environment_warning_filters_and_output(compiled):
    program = f"""
import contextlib, os, sys, warnings
from aezoo.cli import main
before = dict(os.environ), list(warnings.filters), sys.stdout
with contextlib.suppress(SystemExit):
    main(["info", {str(MODEL)!r}])
assert (dict(os.environ), warnings.filters, sys.stdout) == before
assert sys.modules["jax"].config.jax_compilation_cache_dir is None
"""
    assert python("-c", program, stdout=subprocess.DEVNULL).stderr == ""
