"""A new plugin: a small installable package that works before any edit."""

import re
from importlib.metadata import distributions
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from string import Template

from aezoo.errors import AezooError
from aezoo.files import replacing, writing
from aezoo.registry import Registry

_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_-]{0,38}[A-Za-z0-9])?")
_MODEL_FILE = "src/$module/model.py"
_FILES = (
    *("pyproject.toml", "README.md"),
    *("src/$module/__init__.py", _MODEL_FILE, "tests/test_conformance.py"),
)


def write_plugin(folder: Path, registry: Registry) -> Path:
    """Make `folder`, whose last part names the recipe. Returns the path of the model's file."""
    name = folder.name
    with writing(folder):
        if folder.exists() or folder.is_symlink():
            raise AezooError(f"{folder} already exists. Choose another name, or move it away.")
    if not _NAME.fullmatch(name):
        raise AezooError(
            f'"{name}" cannot name a plugin. Use up to 40 letters (a to z) and digits, '
            'with hyphens or underscores between them, as in "my-model".'
        )
    # With the prefix, a plugin named "json" or "numpy" replaces no package, and a folder NAME in
    # the working directory cannot be imported in the plugin's place.
    module = "aezoo_" + re.sub(r"[-_]+", "_", name.lower()).removeprefix("aezoo_")
    words = {"name": name, "module": module, "distribution": module.replace("_", "-")}
    if holder := _holder(name, module, words["distribution"], registry):
        raise AezooError(f'the name "{name}" is taken by {holder}. Choose another.')
    with replacing(folder) as scratch:
        for pattern in _FILES:
            path = scratch / Template(pattern).substitute(words)
            template = files(__name__) / "templates" / f"{path.name}.template"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(Template(template.read_text("utf-8")).substitute(words), "utf-8")
    return folder / Template(_MODEL_FILE).substitute(words)


def _holder(name: str, module: str, distribution: str, registry: Registry) -> str | None:
    """What the new plugin would collide with, once installed."""
    taken = {
        "model": registry.model_names(),
        "combination": registry.entries["combinations"],
        "suite": registry.entries["suites"],
        "plugin": [*registry.plugins.loaded, *registry.plugins.broken],
    }
    for kind, names in taken.items():
        for other in names:
            if other.casefold() == name.casefold():
                return f'the {kind} "{other}"'
    if any(distributions(name=distribution)):
        return f"the installed package {distribution}"
    # A bare folder of that name has no origin, and yields to a real package.
    if (spec := find_spec(module)) and spec.origin:
        return f"the Python module {module}"
    return None
