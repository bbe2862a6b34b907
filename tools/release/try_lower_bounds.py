"""Install the lowest versions that pyproject.toml allows, and run tests on them.

python tools/release/try_lower_bounds.py [--environment FOLDER] [-- ARGUMENTS OF pytest]

Run it with the oldest Python that aezoo supports, and with the extra "dev" installed for uv.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).absolute().parents[2]
TESTS = (
    "tests/cli/test_models.py",
    "tests/data",
    "tests/model/test_modelfile.py",
    "tests/plugins/test_conformance.py::test_every_installed_recipe_conforms"
    "[conv-encoder-roles-and-shapes]",
    "tests/ranking/test_commands.py",
    "tests/registry/test_resolve.py",
    "tests/stored",
    "tests/test_estimators.py",
    "tests/test_host_program.py::test_the_state_of_the_process_is_left_as_it_was",
)
"""Between them, these use every dependency. The rest of the suite is mostly longer training."""


def try_bounds(environment: Path, pytest_arguments: list[str]) -> int:
    uv = [sys.executable, "-m", "uv"]
    python = environment / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    lowest = ["--resolution", "lowest-direct", "--upgrade", "--exact", "--editable", ".[test]"]
    for command in (
        [*uv, "venv", "--allow-existing", "--python", sys.executable, environment],
        [*uv, "pip", "install", "--python", python, *lowest],
        [python, "-m", "pytest", *pytest_arguments],
    ):
        if status := subprocess.run(command, cwd=ROOT, check=False).returncode:
            return status
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--environment", type=Path, help="keep the scratch environment here")
    parser.add_argument("pytest_arguments", nargs="*", default=list(TESTS))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        environment = (arguments.environment or Path(scratch)).absolute()
        return try_bounds(environment, arguments.pytest_arguments)


if __name__ == "__main__":
    sys.exit(main())
