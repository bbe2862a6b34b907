"""Write docs/recipes.md from the built-in plugins and registry.

python tools/release/generate_reference.py
"""

import contextlib
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from aezoo.files import replacing
from aezoo.registry import Registry
from aezoo.registry.catalogue import Entry, assignments, catalogue, default_of

PAGE = Path(__file__).parents[2] / "docs" / "recipes.md"

INTRODUCTION = """\
# Recipes and built-in names

`python tools/release/generate_reference.py` writes this page from the code. `aezoo list` shows the same,
with your own plugins and names.

Every recipe is also a model of the same name, with the defaults below unless [Models](#models) has
that name. Change a setting in `registry.toml`, or for one run with `--set MODEL.KEY=VALUE`.
"""


def reference() -> str:
    # In an empty folder, no registry.toml can override a built-in name.
    with tempfile.TemporaryDirectory() as empty, contextlib.chdir(empty):
        found = catalogue(Registry.load())
    for plugin in found["broken_plugins"]:
        if plugin["origin"].startswith("aezoo "):
            raise SystemExit(f"The plugin {plugin['name']} is broken: {plugin['reason']}")
    built_in = {key: [e for e in each if e.get("built_in", True)] for key, each in found.items()}
    return "\n\n".join([INTRODUCTION.strip(), *_blocks(built_in)]) + "\n"


def _blocks(found: dict[str, list[Entry]]) -> Iterator[str]:
    recipes = sorted(found["recipes"], key=lambda recipe: recipe["name"])
    yield _table(
        ("Recipe", "Roles", "Further abilities"),
        (
            (f"[`{r['name']}`](#{r['name']})", ", ".join(r["roles"]), ", ".join(r["abilities"]))
            for r in recipes
        ),
    )
    yield "## Training settings"
    yield "These are shared by the recipes that say so, and by a combination's `fine_tune`."
    yield _settings(found["training_settings"])
    yield "## Recipes"
    usual = {each["name"]: each["default"] for each in found["training_settings"]}
    for recipe in recipes:
        yield from _recipe(recipe, usual)
    for section in ("models", "combinations", "datasets", "suites"):
        yield f"## {section.capitalize()}"
        columns = 2 if section == "models" else 3
        rows = (
            (f"`{e['name']}`", f"`{assignments(e['fields'])}`", _prose(e["description"]))[:columns]
            for e in found[section]
        )
        yield _table(("Name", "Definition", "Description")[:columns], rows)
    yield "## Metrics"
    yield ", ".join(f"`{metric['name']}`" for metric in found["metrics"])


def _recipe(recipe: Entry, usual: dict[str, object]) -> Iterator[str]:
    yield f"### {recipe['name']}"
    yield _prose(recipe["description"])
    if own := [each for each in recipe["settings"] if not each["training"]]:
        yield _settings(own)
    if shared := {each["name"]: each["default"] for each in recipe["settings"] if each["training"]}:
        changed = {name: value for name, value in shared.items() if value != usual[name]}
        defaults = f", with `{assignments(changed)}`" if changed else ""
        yield f"It takes the [training settings](#training-settings){defaults}."
    if space := recipe["search_space"]:
        yield f"`--tune` searches `{assignments(space)}`."


def _settings(settings: Iterable[Entry]) -> str:
    rows = (
        (f"`{s['name']}`", f"`{default_of(s)}`", _prose(s["type"]), _prose(s["description"]))
        for s in settings
    )
    return _table(("Setting", "Default", "Allowed", "Meaning"), rows)


def _prose(text: str) -> str:
    """Outside code, a docstring's stars multiply and its angle brackets compare."""
    return re.sub(r"(`[^`]*`|^ {4}.*)|\*|<(?=\w)", lambda m: m[1] or f"\\{m[0]}", text, flags=re.M)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    cells = ([cell.replace("|", "\\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


if __name__ == "__main__":
    with replacing(PAGE) as scratch:
        scratch.write_text(reference(), encoding="utf-8")
