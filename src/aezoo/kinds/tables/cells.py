"""What the text in a table means: a cell's number, date or gap, and a header's column names."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from numbers import Integral

from aezoo.data import limits
from aezoo.data.labels import folded, meaning
from aezoo.data.samples import listed, quoted
from aezoo.errors import AezooError, suggestion
from aezoo.progress import printable

Line = tuple[int, list[str]]
"""A row's place in its file, from 1, and its cells."""

MISSING = frozenset(["", "na", "n/a", "#n/a", "n.a.", "<na>", "nan", "nat", "null", "\\n", "?"])
"""Folded spellings of an empty cell."""
MISSING_NUMBER = MISSING | {"none", "nil", "missing", "-", "--", "\u2013", "\u2014", "."}
"""These others could be categories, so they mean "empty" only among numbers."""

_CURRENCY = r"[$€£¥₹]"
_DRESSED = re.compile(
    rf"(?P<sign>[+-]?)(?:{_CURRENCY} ?(?P<late_sign>-?))?(?P<digits>[0-9.,](?:[0-9.,' ]*[0-9.,])?)"
    rf"(?P<exponent>[eE][+-]?[0-9]+)?(?: ?(?:(?P<percent>%)|{_CURRENCY}))?"
)
_PLAIN = str.maketrans({"\u2212": "-", "\u2019": "'", "\u00a0": " ", "\u202f": " ", "\u2009": " "})
_DIGITS = {
    mark: re.compile(
        # Groups of three, or of two and then three as in India.
        rf"(?:\d+|[1-9]\d{{0,2}}([{other}' ])(?:\d{{3}}\1)*\d{{3}}|[1-9]\d?(?:,\d\d)+,\d{{3}})"
        rf"(?:[{mark}]\d*)?|[{mark}]\d+"
    )
    for mark, other in (".,", ",.")
}
_MEASURED = re.compile(r"(?P<number>.{0,40}\d)\s?(?P<unit>(?:°|[^\W\d_])[^\d\s]{0,11}[23]?)")
_SYMBOL = re.compile(f"%|{_CURRENCY}")
_INFINITE = re.compile(r"[+-]?(inf|infinity|∞)", re.IGNORECASE)

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
_TIME = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?(?: ?(?:z|utc|gmt|[+-]\d\d(?::?\d\d)?))?"
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?:\d{4}([-/.]) ?\d\d?\1 ?\d\d?\.?|\d\d?([-/.]) ?\d\d?\2 ?(?:\d\d){1,2}|\d{4}年\d\d?月\d\d?日"
    rf"|{_DAY}[- /]?{_MONTH}[- /,]*\d{{2,4}}|{_MONTH}[- ]{_DAY},?[- ]\d{{2,4}}"
    rf"|\d{{4}}[- ]{_MONTH}[- ]\d\d?)(?:,?[ t]{_TIME})?|{_TIME}",
    re.IGNORECASE,
)
_DURATION = re.compile(
    r"(?:(?P<days>\d{1,6}) days?,? )?(?:(?P<hours>\d{1,6}):(?=[0-5]\d:))?"
    r"(?P<minutes>\d{1,6}):(?P<seconds>[0-5]\d(?:[.,]\d+)?)"
)
_ENOUGH_VOTES = 100
_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896
"""The years 1 to 9999, in days since 1970."""


def is_gap(cell: str) -> bool:
    """Whether, among numbers, the cell stands for an empty one."""
    return folded(cell) in MISSING_NUMBER


def is_number(cell: str) -> bool:
    """With or without a unit."""
    return bool(readings(without_unit(cell)))


def is_date(cell: str) -> bool:
    return _DATE.fullmatch(cell) is not None


def seconds(cell: str) -> float | None:
    """A time written as minutes:seconds or hours:minutes:seconds, such as 1:23.4, in seconds."""
    if not (match := _DURATION.fullmatch(cell)):
        return None
    day, hour, minute, second = (float(part.replace(",", ".")) for part in match.groups("0"))
    return ((day * 24 + hour) * 60 + minute) * 60 + second


def days(cell: str) -> float | None:
    """An ISO 8601 date, with or without a time, in days since 1970. Without a zone it is UTC."""
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86_400


def time_text(seconds: float) -> str:
    """The reverse of `seconds`. There is no time below zero."""
    minutes, second = divmod(Decimal(f"{max(seconds, 0):.6f}"), 60)
    hours, minute = divmod(int(minutes), 60)
    start = f"{hours}:{minute:02}" if hours else str(minute)
    return f"{start}:{'0' * (second < 10)}{second.normalize():f}"


def date_text(days: float) -> str:
    """The reverse of `days`, to the second, and within the years that a date can have."""
    seconds = round(min(max(days, _FIRST_DAY), _LAST_DAY) * 86_400)
    moment = datetime(1970, 1, 1) + timedelta(seconds=seconds)
    return moment.isoformat(" ").removesuffix(" 00:00:00")


def number_text(value: float, sign: str, like: Iterable[str], decimal: str) -> str:
    """A number with a unit or a percent or currency `sign`, placed as in the cells `like`."""
    number = Decimal(f"{value:.15g}").scaleb(2 * (sign == "%")).normalize()
    form = "f" if abs(number.adjusted()) < 16 else "e"
    minus, digits = "-" * (number < 0), format(abs(number), form).replace(".", decimal)
    if not sign:
        return minus + digits
    usual = f"{sign}1" if re.fullmatch(_CURRENCY, sign) else "1%" if sign == "%" else f"1 {sign}"
    example = next((cell.strip("+-()") for cell in like if sign in cell), usual)
    space = " " * (example.replace(sign, "") != example.replace(sign, "").strip())
    return minus + (sign + space + digits if example.startswith(sign) else digits + space + sign)


def symbol(cell: str) -> str:
    """The percent or currency sign in a cell, if any."""
    return match[0] if (match := _SYMBOL.search(cell)) else ""


def without_unit(cell: str) -> str:
    return match["number"] if (match := _MEASURED.fullmatch(cell)) else cell


def readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark ("." and ",") that makes it a number.

    "1,5" has one reading, "15" two that agree, "1,500" two that differ, and "tall" none.
    """
    if _INFINITE.fullmatch(cell):
        return dict.fromkeys(_DIGITS, float("inf"))
    text = cell.translate(_PLAIN)
    # Accounts write a negative number as (5) or 5-.
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    elif text.endswith("-"):
        text = f"-{text[:-1]}"
    if not (match := _DRESSED.fullmatch(text)):
        return {}
    factor = -1 if "-" in (match["sign"], match["late_sign"]) else 1
    values = {}
    for mark, pattern in _DIGITS.items():
        if pattern.fullmatch(match["digits"]):
            bare = re.sub(rf"[^\d{mark}]", "", match["digits"]).replace(",", ".")
            value = factor * float(bare + (match["exponent"] or ""))
            values[mark] = value / 100 if match["percent"] else value
    return values


def shared_unit(texts: Iterable[str]) -> str:
    """The unit, as in "39.1 mm", if these distinct texts are measurements that all have the same.

    A few whole numbers, as in "36 months" and "60 months", do better as categories, and so do a
    few doses beside "placebo". Among many measurements, a word or two is a slip.
    """
    unit, numbers, words = "", [], 0
    for text in texts:
        if is_gap(text) or readings(text):
            continue
        match = _MEASURED.fullmatch(text)
        if match and readings(match["number"]):
            if unit not in ("", match["unit"]):
                return ""
            unit = match["unit"]
            numbers.append(match["number"])
        elif (words := words + 1) > 3:
            return ""
    return unit if len(numbers) > 10 or not (words or all(map(str.isdigit, numbers))) else ""


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most of the cells which can be read only one way use, if any can.

    Where the first hundred such cells agree, the rest are not read.
    """
    votes: Counter[str] = Counter()
    for cell in cells:
        if ("." in cell or "," in cell) and len(found := readings(cell.strip())) == 1:
            votes.update(found.keys())
            if len(votes) == 1 and votes.total() == _ENOUGH_VOTES:
                break
    return None if votes["."] == votes[","] else max(".,", key=votes.__getitem__)


# The header's cells, which name the columns.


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
