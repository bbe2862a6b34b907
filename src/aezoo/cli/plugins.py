"""The commands about what is installed, and for plugins' authors: list, new-plugin and check."""

import json
import shlex
import shutil
import sys
import textwrap
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import typer

from aezoo.cli import options
from aezoo.cli.options import TableOrJson, Texts, choice
from aezoo.progress import printable


def list_names(
    format: Annotated[TableOrJson, choice("How to print the list.")] = TableOrJson.table,
    registry: options.Registry = None,
) -> None:
    """List plugins, recipes and settings, models, combinations, data, suites, tasks and metrics."""
    from aezoo.registry import Registry
    from aezoo.registry.catalogue import catalogue

    found = catalogue(Registry.load(registry))
    if format == "json":
        typer.echo(json.dumps(found, indent=2))
    else:
        typer.echo("\n".join(_lines(found)))


def _wrapped(text: str, indent: int, hanging: int = 0) -> str:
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
        yield _wrapped(f"{plugin['name']} ({plugin['origin']}){recipes}", 2, 4)
    if found["broken_plugins"]:
        yield "\nBroken plugins, which are left out"
    for plugin in found["broken_plugins"]:
        yield _wrapped(f"{plugin['name']} ({plugin['origin']}): {plugin['reason']}", 2, 4)
    yield "\nRecipes"
    for recipe in found["recipes"]:
        yield from _recipe(recipe)
    yield "Training settings, which many recipes share"
    yield from map(_setting, found["training_settings"])
    for section in ("models", "combinations", "datasets", "suites", "tasks", "kinds"):
        yield f"\n{section.capitalize()}"
        for entry in found[section]:
            about = f": {entry['description']}" if entry["description"] else ""
            yield _wrapped(_named(entry) + about, 2, 4)
            if entry.get("fields"):
                yield _wrapped(assignments(entry["fields"]), 6, 2)
    yield "\nMetrics"
    yield _wrapped(", ".join(map(_named, found["metrics"])), 2)


def _named(entry: dict[str, Any]) -> str:
    return entry["name"] if entry["built_in"] else f"{entry['name']} ({entry['origin']})"


def _recipe(recipe: dict[str, Any]) -> Iterator[str]:
    from aezoo.registry.catalogue import assignments

    yield _wrapped(f'{recipe["name"]} (plugin "{recipe["plugin"]}", {recipe["origin"]})', 2, 4)
    if recipe["summary"]:
        yield _wrapped(recipe["summary"], 4)
    for key in ("roles", "abilities"):
        if recipe[key]:
            yield _wrapped(f"{key}: {', '.join(recipe[key])}", 4, 4)
    yield from (_setting(each) for each in recipe["settings"] if not each["training"])
    if shared := {each["name"]: each["default"] for each in recipe["settings"] if each["training"]}:
        yield _wrapped(f"training: {assignments(shared)}", 4, 4)
    yield ""


def _setting(setting: dict[str, Any]) -> str:
    from aezoo.registry.catalogue import default_of

    head = f"{setting['name']} = {default_of(setting)} ({setting['type']})"
    return _wrapped(f"{head}: {setting['description']}" if setting["description"] else head, 4, 4)


def new_plugin(
    folder: Annotated[
        Path, typer.Argument(metavar="NAME", help="The recipe's name, and the folder to make.")
    ],
    registry: options.Registry = None,
) -> None:
    """Write a small installable package with a working model, to make your own."""
    from aezoo.registry import Registry
    from aezoo.scaffold import write_plugin

    model_file = write_plugin(folder, Registry.load(registry, validate=False))
    for line in (
        f"The model is in {model_file}. To try it:",
        f"  pip install -e {shlex.quote(str(folder))}",
        f"  aezoo check {folder.name}",
        f"  aezoo run {folder.name}",
    ):
        typer.echo(printable(line))


def check(
    names: Annotated[
        Texts,
        typer.Argument(
            metavar="[RECIPE]...", help="Recipes or models. The default is all recipes."
        ),
    ] = None,
    registry: options.Registry = None,
) -> None:
    """Check that recipes keep the promises that the rest of aezoo relies on."""
    from aezoo.testing import checks_of

    counts = {"passed": 0, "failed": 0, "skipped": 0}
    checks = checks_of(*names or (), registry=registry)
    for recipe, own in groupby(checks, key=lambda each: each.recipe):
        typer.echo(printable(recipe))
        for each in own:
            status, message = each.result()
            counts[status] += 1
            typer.echo(f"  {status.upper() if status == 'failed' else status:<8} {each.name}")
            if message:
                typer.echo(_wrapped(message, indent=11))
    typer.echo(", ".join(f"{count} {status}" for status, count in counts.items() if count))
    if counts["failed"]:
        raise typer.Exit(1)
