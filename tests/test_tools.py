"""The scripts in tools/ keep up with the source."""

import ast
import pkgutil
import runpy
import sys
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[1] / "tools"
SCRIPTS = sorted(TOOLS.glob("*/*.py"))
NEEDS = {
    "photo_encoder.py": ("torch", "transformers"),
    "check_export.py": ("onnx",),
    "fence_examples.py": ("griffe",),
}


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_a_tool_imports(script, monkeypatch):
    for library in NEEDS.get(script.name, ()):
        pytest.importorskip(library)
    monkeypatch.syspath_prepend(script.parent)
    before = set(sys.modules)
    runpy.run_path(str(script))
    for name in set(sys.modules) - before:  # the tools' short names must not hide others
        if (script.parent / f"{name}.py").exists():
            del sys.modules[name]


def test_every_name_that_a_tool_takes_from_aezoo_exists():
    """This reaches the imports inside functions, and the scripts whose peers are absent."""
    for script in TOOLS.rglob("*.py"):
        for node in ast.walk(ast.parse(script.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("aezoo"):
                for alias in node.names:
                    pkgutil.resolve_name(f"{node.module}.{alias.name}")


def test_the_readme_names_every_tool():
    readme = (TOOLS / "README.md").read_text(encoding="utf-8")
    assert [script.name for script in SCRIPTS if f"`{script.name}`" not in readme] == []
