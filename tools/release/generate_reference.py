"""Write docs/recipes.md from the built-in plugins and registry.

python tools/release/generate_reference.py
"""

import contextlib
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from aezoo import Training
from aezoo.files import replacing
from aezoo.registry import Registry
from aezoo.registry.catalogue import Entry, assignments, catalogue, default_of

PAGE = Path(__file__).parents[2] / "docs" / "recipes.md"

INTRODUCTION = """\
# Recipes and built-in names

`python tools/release/generate_reference.py` writes this page from the code. `aezoo list` shows the
same, with your own plugins and names.

Every recipe is also a model of the same name, with the defaults below unless [Models](#models) has
that name. Change a setting in `registry.toml`, or for one run with `--set MODEL.KEY=VALUE`.
Settings that many recipes share are given once. Where a recipe lists one again, its own
meaning holds.
"""

SHARED = {
    "training": "These are also the settings of a combination's `fine_tune`.",
    "body": "These choose a [family](families.md)'s networks. The decoder mirrors the encoder.",
    "variational": "A variational family has these, with this `sizes` in place of its body's.",
}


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
    shared = _shared_settings(found)
    for group, settings in shared.items():
        yield f"## {group.capitalize()} settings"
        yield SHARED[group]
        yield _settings(settings)
    yield "## Recipes"
    yield (
        "Unless a recipe with training settings says otherwise, `--tune` searches "
        f"`{assignments(Training().search_space)}`."
    )
    for recipe in recipes:
        yield from _recipe(recipe, shared)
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


def _shared_settings(found: dict[str, list[Entry]]) -> dict[str, list[Entry]]:
    """Each group's settings, taken from a recipe that inherits them unchanged."""
    settings = {r["name"]: {s["name"]: s for s in r["settings"]} for r in found["recipes"]}
    return {
        "training": found["training_settings"],
        "body": [settings["wae"][name] for name in ("body", "sizes", "channels", "activation")],
        "variational": [settings["iwae"][name] for name in ("sizes", "observation", "binarise")],
    }


def _recipe(recipe: Entry, shared: dict[str, list[Entry]]) -> Iterator[str]:
    yield f"### {recipe['name']}"
    yield _prose(recipe["description"])

    own = {_meaning(setting): setting for setting in recipe["settings"]}
    groups, changed = [], {}
    for group, settings in shared.items():
        inherited = [(own.pop(_meaning(s)), s) for s in settings if _meaning(s) in own]
        if inherited:
            groups.append(f"[{group}](#{group}-settings)")
        for setting, usual in inherited:
            if setting["default"] != usual["default"]:
                changed[setting["name"]] = setting["default"]
    if own:
        yield _settings(own.values())
    if groups:
        defaults = f", with `{assignments(changed)}`" if changed else ""
        names = " and ".join(", ".join(groups).rsplit(", ", 1))
        yield f"It takes the {names} settings{defaults}."

    space = recipe["search_space"]
    if space != (Training().search_space if groups else {}):
        yield (
            f"`--tune` searches `{assignments(space)}`." if space else "`--tune` searches nothing."
        )


def _meaning(setting: Entry) -> tuple[str, str, str]:
    """All but the default, which a recipe may change and still share the setting."""
    return setting["name"], setting["type"], setting["description"]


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
