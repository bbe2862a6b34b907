"""The `aezoo` command. It parses and prints; each command imports what it needs when it runs."""

import logging
import os
import sys

import typer

from aezoo.cli import models, plugins, runs
from aezoo.cli.process import checked_stdout, host_process, keep_compiled_code, own_process
from aezoo.errors import AezooError
from aezoo.progress import log, printable

app = typer.Typer(
    help="A zoo of autoencoders: compare them fairly, or fit one to your own data.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (*runs.COMMANDS, *models.COMMANDS):
    app.command()(command)
app.command("list")(plugins.list_names)
app.command()(plugins.new_plugin)
app.command()(plugins.check)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"aezoo {version('aezoo')}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    # `run` does without the cache, to time its fits fairly.
    uses_models = {command.__name__.replace("_", "-") for command in models.COMMANDS}
    if context.obj is own_process and context.invoked_subcommand in uses_models:
        keep_compiled_code()


class _Messages(logging.Handler):
    """Each message once, on standard error as it is now: a progress bar may have replaced it."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        text = self.format(record) if record.exc_info else prefix + printable(record.getMessage())
        if text not in self._seen:
            self._seen.add(text)
            print(text, file=sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    """Run one command, and exit. A program that calls this gives the `arguments` itself."""
    process = own_process if arguments is None else host_process
    debugging = bool(os.environ.get("AEZOO_DEBUG"))
    handler, before = _Messages(), (log.level, log.propagate)
    log.addHandler(handler)
    log.setLevel(logging.DEBUG if debugging else logging.INFO)
    log.propagate = False
    try:
        with process(), checked_stdout():
            app(arguments, prog_name="aezoo", obj=process)
    except (AezooError, MemoryError) as error:
        if debugging:
            raise
        message = str(error) if isinstance(error, AezooError) else f"out of memory. {error}"
        print("error:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
        sys.exit(2)
    finally:
        log.removeHandler(handler)
        log.setLevel(before[0])
        log.propagate = before[1]
