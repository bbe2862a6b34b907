"""The errors that aezoo raises on purpose, and the phrases that messages share."""

import traceback
from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path
from typing import Any

_LIBRARIES = {"aezoo", "concurrent", "contextlib", "flax", "jax", "jaxlib", "numpy", "optax"}


class AezooError(ValueError):
    """A mistake that the user can mend. The message names the thing, its place and the way out."""


class Unsuitable(AezooError):
    """A recipe cannot work on this data. The runner skips the pair and gives the reason."""


class Unavailable(AezooError):
    """What a recipe has to download cannot be had."""


class Diverged(AezooError):
    """A fit's loss blew up, or it produced numbers that are not finite.

    Attributes:
        curves: The losses up to then, in the form of a record's curves.
    """

    def __init__(self, *message: object) -> None:
        super().__init__(*message)
        self.curves: list[dict[str, Any]] = []


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence to follow "no such name": the nearest known name, or else the choices."""
    choices = sorted(known)
    by_folded = {choice.casefold(): choice for choice in choices}
    if nearest := get_close_matches(name.casefold(), by_folded, n=1):
        return f'Did you mean "{by_folded[nearest[0]]}"?'
    if not choices:
        return "There are none."
    return f"Choose from: {', '.join(choices[:40])}{', ...' if len(choices) > 40 else ''}."


def counted(count: int, noun: str) -> str:
    """As in "1 row" and "2,000 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def require_extra(extra: str, *modules: str, needed_by: str = "it") -> None:
    """Refuse to go on without the `modules` that an optional `extra` of aezoo installs."""
    if not all(map(find_spec, modules)):
        raise AezooError(
            f'{needed_by} needs the extra "{extra}": pip install ".[{extra}]" in a clone.'
        )


def explain(error: BaseException) -> str:
    """One line for any error. For one that nobody meant to raise, it says where that happened."""
    if isinstance(error, AezooError):
        return str(error)
    message = next(iter(str(error).strip().splitlines()), "")
    return f"{type(error).__name__}: {message}{_place(error)}"


def _place(error: BaseException) -> str:
    """The innermost line of the user's own code, unless that line only started the training."""
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        module = frame.f_globals.get("__name__", "")
        if module == "aezoo.training.together":
            place = " (in training)"
        elif module.partition(".")[0] not in _LIBRARIES:
            place = f" ({Path(frame.f_code.co_filename).name}, line {line})"
    return place
