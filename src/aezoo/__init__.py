"""A zoo of autoencoder models on JAX and Flax.

Everything here is imported on first use, so that `import aezoo` costs nothing.
"""

import ast
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from aezoo.xla import watch_forks as _watch_forks

_watch_forks()


@cache
def _homes() -> dict[str, str]:
    """The module of each public name, as the stub beside this file declares it."""
    stub = ast.parse(Path(__file__).with_suffix(".pyi").read_bytes())
    imports = (node for node in stub.body if isinstance(node, ast.ImportFrom))
    return {alias.name: str(node.module) for node in imports for alias in node.names}


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return sorted(_homes())
    if name == "__version__":
        return import_module("importlib.metadata").version("aezoo")
    if name in ("networks", "testing", "training"):  # the public subpackages
        return import_module(f"aezoo.{name}")
    if name not in _homes():
        raise AttributeError(f"module 'aezoo' has no attribute {name!r}")
    return getattr(import_module(_homes()[name]), name)


def __dir__() -> list[str]:
    return sorted(_homes())
