"""Install the last commit as a user would, and run the README's commands outside the checkout.

    python tools/release/check_install.py DATA [--python python3.11 python3.13] [--source wheel git]

DATA holds penguins, series, photos/flowers and defects/mvtec_bottle, for the README's files.
Each Python and source gets a new environment. The first command that fails ends the check.
"""

import argparse
import gzip
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PICTURES_A_CLASS = 5


def call(*command: object, folder: Path) -> None:
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    words = list(map(str, command))
    done = subprocess.run(words, cwd=folder, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{shlex.join(words)} failed:\n{done.stderr[-3000:]}")


def lay_out_files(data: Path, folder: Path) -> None:
    for name, part in ("train", "train"), ("test", "test"), ("new", "test"):
        shutil.copy(data / f"penguins/{part}.csv", folder / f"{name}.csv")
    for name, part in ("good", "train"), ("today", "test"):
        packed = data / f"series/m_skab_valve1_3/{part}.csv.gz"
        (folder / f"{name}.csv").write_bytes(gzip.decompress(packed.read_bytes()))
    pictures = {
        "photos": ("photos/flowers/train", PICTURES_A_CLASS),
        "new-photos": ("photos/flowers/test", 1),
        "parts": ("defects/mvtec_bottle/train", PICTURES_A_CLASS),
    }
    for name, (source, count) in pictures.items():
        for kind in (data / source).iterdir():
            (folder / name / kind.name).mkdir(parents=True)
            for picture in sorted(kind.iterdir())[:count]:
                shutil.copy(picture, folder / name / kind.name)


def check(python: str, address: str, data: Path, folder: Path) -> int:
    """The number of commands that ran."""
    lay_out_files(data, folder)
    call(python, "-m", "venv", ".venv", folder=folder)
    install = ".venv/bin/pip", "install", "--no-compile"
    call(*install, f"aezoo @ {address}", folder=folder)
    lines = ["run", *re.findall(r"(?m)^aezoo (.*)", read_commands())]
    for words in (shlex.split(line, comments=True) for line in lines):
        if words[0] == "export":
            call(*install, f"aezoo[onnx] @ {address}", folder=folder)
        call(".venv/bin/aezoo", *words, folder=folder)
    return len(lines)


def read_commands() -> str:
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    return "".join(re.findall(r"(?ms)^```sh\n(.*?)^```$", readme))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--python", nargs="+", default=[sys.executable])
    parser.add_argument("--source", nargs="+", choices=["wheel", "git"], default=["wheel", "git"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        call("git", "clone", ROOT, "clone", folder=scratch)
        call(sys.executable, "-m", "pip", "wheel", "--no-deps", "./clone", folder=scratch)
        addresses = {
            "wheel": next(scratch.glob("*.whl")).as_uri(),
            "git": f"git+file://localhost{scratch}/clone",  # an older pip needs a host
        }
        for python, source in product(options.python, options.source):
            with tempfile.TemporaryDirectory() as folder:
                ran = check(python, addresses[source], options.data.resolve(), Path(folder))
            print(f"{python}, from {source}: all {ran} commands work", flush=True)


if __name__ == "__main__":
    main()
