"""Column names: reading them from a header, and finding the column that a name means."""

import re
from collections.abc import Iterable, Sequence
from numbers import Integral

from aezoo.data import limits
from aezoo.data.samples import listed, quoted
from aezoo.errors import AezooError, suggestion
from aezoo.kinds.tables.cells import meaning
from aezoo.progress import printable


def column_names(origin: str, header: Iterable[str]) -> list[str]:
    # Blank names are spelled as pandas spells them, so that a file and its DataFrame match.
    names = [name.strip() or f"Unnamed: {position}" for position, name in enumerate(header)]
    limits.check_size(origin, 0, len(names))
    return names


def frame_name(name: object) -> str:
    """A DataFrame's numbered columns are called as an array's are: x0, x1 and so on."""
    return f"x{name}" if isinstance(name, Integral) else str(name)


def is_unnamed(column: str) -> bool:
    return re.fullmatch(r"Unnamed: \d+|__index_level_\d+__", column) is not None


def match_columns(wanted: Sequence[str], present: Sequence[str]) -> dict[str, str]:
    """The present name of each wanted column: the same, or else its only other spelling."""
    exact = set(wanted) & set(present)
    spare: dict[object, list[str]] = {}
    for name in present:
        if name not in exact:
            spare.setdefault(meaning(name), []).append(name)
    found = {name: name for name in exact}
    for name in wanted:
        if name not in exact and len(spare.get(meaning(name), ())) == 1:
            found[name] = spare[meaning(name)].pop()
    return found


def find_column(origin: str, wanted: str, names: Sequence[str], option: str) -> str | None:
    """The one of `names` that is `wanted`, or else is another spelling of it."""
    if (wanted := frame_name(wanted).strip()) in names:
        return wanted
    key = meaning(wanted)
    alike = [name for name in names if meaning(name) == key]
    if len(alike) > 1:
        raise AezooError(f"{origin} has the columns {listed(alike)}. Choose one with {option}.")
    return alike[0] if alike else None


def named_column(origin: str, wanted: str, names: Sequence[str], option: str) -> str:
    """The column that the user named with `option`. It must be there."""
    wanted = frame_name(wanted)
    if name := find_column(origin, wanted, names, option):
        return name
    hint = printable(suggestion(wanted, names))
    raise AezooError(f"{origin} has no column {quoted(wanted)}. {hint} ({option})")
