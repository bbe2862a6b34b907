"""The `aezoo` command. It parses and prints; each command imports what it needs when it runs."""

import atexit
import gc
import io
import logging
import os
import sys
from collections.abc import Callable

import typer

from aezoo.cli import authoring, boards, catalogue, models, running
from aezoo.errors import AezooError
from aezoo.progress import log, printable

app = typer.Typer(
    help="A zoo of autoencoders: compare them fairly, or fit one to your own data.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_COMMANDS: list[Callable[..., None]] = [
    running.run,
    boards.leaderboard,
    boards.compare,
    boards.report,
    running.clean,
    *models.COMMANDS,
]
for command in _COMMANDS:
    app.command()(command)
app.command("list")(catalogue.list_names)
app.command()(authoring.new_plugin)
app.command()(authoring.check)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"aezoo {version('aezoo')}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    pass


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


def _prepare_process() -> None:
    # Importing JAX makes a million objects and no garbage. Collecting at the usual pace, and once
    # more on the way out, would take a quarter of a short command's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:
        _prepare_process()
    debugging = bool(os.environ.get("AEZOO_DEBUG"))
    handler, before = _Messages(), (log.level, log.propagate)
    log.addHandler(handler)
    log.setLevel(logging.DEBUG if debugging else logging.INFO)
    log.propagate = False
    try:
        app(arguments, prog_name="aezoo")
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
