"""The command that lists what the registry holds."""

import json
import shutil
import sys
import textwrap
from collections.abc import Iterator
from enum import StrEnum
from typing import Annotated, Any

import typer

from aezoo.cli.options import RegistryOption
from aezoo.progress import printable


class ListFormat(StrEnum):
    table = "table"
    json = "json"


def list_names(
    format: Annotated[
        ListFormat, typer.Option(case_sensitive=False, help="How to print the list.")
    ] = ListFormat.table,
    registry: RegistryOption = None,
) -> None:
    """List plugins, recipes and settings, models, combinations, data, suites, tasks and metrics."""
    from aezoo.registry import Registry
    from aezoo.registry.catalogue import catalogue

    found = catalogue(Registry.load(registry))
    if format == ListFormat.json:
        typer.echo(json.dumps(found, indent=2))
    else:
        typer.echo("\n".join(_lines(found)))


def wrapped(text: str, indent: int, hanging: int = 0) -> str:
    """`text` made printable, and folded to the terminal's width."""
    width = min(max(shutil.get_terminal_size().columns, 40), 100) if sys.stdout.isatty() else 80
    return textwrap.fill(
        printable(text),
        width,
        initial_indent=" " * indent,
        subsequent_indent=" " * (indent + hanging),
        break_on_hyphens=False,
    )


def _lines(found: dict[str, list[dict[str, Any]]]) -> Iterator[str]:
    from aezoo.registry.catalogue import assignments

    yield "Plugins"
    for plugin in found["plugins"]:
        recipes = f": {', '.join(plugin['recipes'])}" if plugin["recipes"] else ""
        yield wrapped(f"{plugin['name']} ({plugin['origin']}){recipes}", 2, 4)
    if found["broken_plugins"]:
        yield "\nBroken plugins, which are left out"
    for plugin in found["broken_plugins"]:
        yield wrapped(f"{plugin['name']} ({plugin['origin']}): {plugin['reason']}", 2, 4)
    yield "\nRecipes"
    for recipe in found["recipes"]:
        yield from _recipe(recipe)
    yield "Training settings, which many recipes share"
    yield from map(_setting, found["training_settings"])
    for section in ("models", "combinations", "datasets", "suites", "tasks"):
        yield f"\n{section.capitalize()}"
        for entry in found[section]:
            about = f": {entry['description']}" if entry["description"] else ""
            yield wrapped(_named(entry) + about, 2, 4)
            if entry.get("fields"):
                yield wrapped(assignments(entry["fields"]), 6, 2)
    yield "\nMetrics"
    yield wrapped(", ".join(map(_named, found["metrics"])), 2)


def _named(entry: dict[str, Any]) -> str:
    return entry["name"] if entry["built_in"] else f"{entry['name']} ({entry['origin']})"


def _recipe(recipe: dict[str, Any]) -> Iterator[str]:
    from aezoo.registry.catalogue import assignments

    yield wrapped(f'{recipe["name"]} (plugin "{recipe["plugin"]}", {recipe["origin"]})', 2, 4)
    if recipe["summary"]:
        yield wrapped(recipe["summary"], 4)
    for key in ("roles", "abilities"):
        if recipe[key]:
            yield wrapped(f"{key}: {', '.join(recipe[key])}", 4, 4)
    yield from (_setting(each) for each in recipe["settings"] if not each["training"])
    if shared := {each["name"]: each["default"] for each in recipe["settings"] if each["training"]}:
        yield wrapped(f"training: {assignments(shared)}", 4, 4)
    yield ""


def _setting(setting: dict[str, Any]) -> str:
    from aezoo.registry.catalogue import default_of

    head = f"{setting['name']} = {default_of(setting)} ({setting['type']})"
    return wrapped(f"{head}: {setting['description']}" if setting["description"] else head, 4, 4)
