"""Tables as text for a terminal, Markdown, CSV and LaTeX, and numbers as people like to read them.

Names come from users, so every format escapes them. The LaTeX needs only booktabs.
"""

import csv
import io
import json
import math
import re
import shutil
import sys
import textwrap
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from rich.cells import cell_len

from aezoo.errors import AezooError, suggestion
from aezoo.files import spreadsheet_text
from aezoo.progress import printable

NOTHING = "-"
_GAP = "  "
# An underscore inside a word is never emphasis, and metric names are full of them.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|#&~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")

LATEX_PREAMBLE = "% Needs \\usepackage{booktabs}.\n"

_GREEK = {
    letter: unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    for letter in "αβγδεζηθκλμνξπρστφχψω"
}
_LATEX_COMMANDS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # At the start of a row, these would be read as arguments of the \\ before them.
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    '"': r"\texttt{\char34}",
    "†": r"\dag{}",
    **{letter: rf"\ensuremath{{\{name}}}" for letter, name in _GREEK.items()},
}
_LATEX_ACCENTS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
_LONGEST_NAME, _LONGEST_HEADING, _SHORT_WORD = 24, 14, 12

LatexColumn = tuple[str, Sequence[str]]
"""A heading as plain text, and cells as LaTeX."""


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    name_column: int = 0
    """The column of users' names, which may be of any length. The others hold numbers."""
    best: Collection[tuple[int, int]] = ()
    """The (row, column) of each cell whose leading number is bold, where a format has bold."""


@dataclass(frozen=True)
class Notes:
    title: str
    lines: Sequence[str]


def require_format(format: str, known: Collection[str]) -> None:
    if format not in known:
        raise AezooError(f'no format named "{format}". {suggestion(format, known)}')


def terminal_width() -> int:
    return max(shutil.get_terminal_size().columns, 60) if sys.stdout.isatty() else 80


def as_text(parts: Iterable[Table | Notes], width: int) -> str:
    blocks = []
    for part in parts:
        lines = textwrap.wrap(printable(part.title), width)
        if isinstance(part, Table):
            lines += textwrap.wrap(printable(part.caption), width) + _grid(part, width)
        else:
            for line in part.lines:
                lines += textwrap.wrap(
                    printable(line), width, subsequent_indent=_GAP, break_on_hyphens=False
                )
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks) + "\n"


def _grid(table: Table, width: int) -> list[str]:
    """Not rich's Table, which cuts or folds a name that is wider than its column."""
    rows = [[printable(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    named = table.name_column
    room = width - sum(widths) + widths[named] - len(_GAP) * (len(widths) - 1)
    # The last gaps give up a space each if that keeps more names on the line of their numbers.
    lacking = (cell_len(row[named]) - room for row in rows)
    narrowed = max((spaces for spaces in lacking if 0 < spaces < len(widths)), default=0)
    gaps = [""] + [_GAP] * (len(widths) - 1 - narrowed) + [" "] * narrowed
    room += narrowed

    def joined(cells: Iterable[str]) -> str:
        return "".join(map(str.__add__, gaps, cells)).rstrip()

    widths[named] = min(widths[named], max(room, cell_len(rows[0][named])))
    indent = " " * sum(before + len(_GAP) for before in widths[:named])
    lines = []
    for row in rows:
        # A long name is never cut: it takes a line of its own, above its numbers.
        if cell_len(name := row[named]) > widths[named]:
            whole = textwrap.wrap(name, width - len(indent), break_on_hyphens=False)
            lead = "".join(cell.rjust(widths[i]) + _GAP for i, cell in enumerate(row[:named]))
            lines += [(indent if i else lead) + piece for i, piece in enumerate(whole)]
            row[: named + 1] = [""] * (named + 1)
        pads = [" " * (size - cell_len(cell)) for size, cell in zip(widths, row, strict=True)]
        cells = [cell + pads[i] if i == named else pads[i] + cell for i, cell in enumerate(row)]
        lines.append(joined(cells))
    lines.insert(1, joined("-" * size for size in widths))
    return lines


def as_markdown(parts: Iterable[Table | Notes]) -> str:
    def text(raw: str) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", printable(raw))

    blocks = []
    for part in parts:
        if part.title:
            blocks.append(f"### {text(part.title)}")
        if isinstance(part, Notes):
            blocks.append("\n".join(f"- {text(line)}" for line in part.lines))
            continue
        rule = [":--" if i == part.name_column else "--:" for i in range(len(part.header))]
        cells = [list(map(text, row)) for row in part.rows]
        for row, column in part.best:
            cells[row][column] = re.sub(r"^\S+", r"**\g<0>**", cells[row][column])
        rows = [list(map(text, part.header)), rule, *cells]
        blocks += [text(part.caption), "\n".join(f"| {' | '.join(row)} |" for row in rows)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def as_csv(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> str:
    def cell(value: object) -> object:
        if isinstance(value, list):
            value = ",".join(value)
        if isinstance(value, dict):
            value = json.dumps(value, ensure_ascii=False)
        if isinstance(value, bool):
            return str(value).lower()
        return spreadsheet_text(printable(value)) if isinstance(value, str) else value

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(cell, columns))
    writer.writerows([cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def latex_table(caption: str, names: Sequence[str], columns: Sequence[LatexColumn]) -> str:
    """A floating table, with a row for each of `names`."""
    head = [
        r"\begin{table}",
        r"\centering\small",
        rf"\caption{{{latex_text(caption)}}}",
        r"\smallskip",
    ]
    spacing = r"\renewcommand{\arraystretch}{1.25}"
    return "\n".join([*head, spacing, _tabular(names, columns), "\\end{table}\n"])


def _tabular(names: Sequence[str], columns: Sequence[LatexColumn]) -> str:
    def heading(raw: str) -> str:
        if len(raw) <= _LONGEST_HEADING:
            return latex_text(raw)
        ems = 6 if max(map(len, pieces(raw, 15))) <= _SHORT_WORD else 7
        return rf"\parbox[b]{{{ems}em}}{{\raggedleft {_breakable(raw, 15)}}}"

    def name(raw: str) -> str:
        return (
            latex_text(raw) if len(raw) <= _LONGEST_NAME else rf"\raggedright {_breakable(raw, 18)}"
        )

    first = "l"
    if max(map(len, names)) > _LONGEST_NAME:
        first = rf"p{{{max(0.23, 0.9 - 0.2 * len(columns)):.2f}\linewidth}}"
    headings, cells = zip(*columns, strict=True)
    rows = zip(map(name, names), *cells, strict=True)
    return "\n".join(
        [
            rf"\begin{{tabular}}{{@{{}}{first}{'r' * len(columns)}@{{}}}}",
            r"\toprule",
            " & ".join(["Method", *map(heading, headings)]) + r" \\",
            r"\midrule",
            *(" & ".join(row) + r" \\" for row in rows),
            r"\bottomrule",
            r"\end{tabular}",
        ]
    )


def latex_score(
    mean: float, interval: tuple[float, float] | None, format: str, *, bold: bool
) -> str:
    number = f"{mean:{format}}".replace("-", "$-$")
    number = rf"\textbf{{{number}}}" if bold else number
    if interval is None:
        return number
    below, above = (f"{abs(end - mean):{format}}".replace("e", r"\mathrm{e}") for end in interval)
    return f"{number}$^{{+{above}}}_{{-{below}}}$"


def latex_text(raw: str) -> str:
    """`raw`, escaped. A letter that pdfLaTeX lacks, and would stop at, shows as a code point."""
    parts = []
    for known, run in groupby(unicodedata.normalize("NFC", printable(raw)), _is_in_pdflatex):
        letters = "".join(run)
        if known:
            parts.append("".join(_LATEX_COMMANDS.get(letter, letter) for letter in letters))
        else:
            codes = r"\allowbreak".join(f"{{[U+{ord(letter):04X}]}}" for letter in letters)
            parts.append(rf"\ifdefined\Umathcode{{{letters}}}\else{codes}\fi{{}}")
    return re.sub("-(?=-)", "-{}", "".join(parts))


def _is_in_pdflatex(letter: str) -> bool:
    accent = unicodedata.normalize("NFD", letter)[1:]
    accented = ord(letter) < 0x180 and accent != "" and accent in _LATEX_ACCENTS
    return letter.isascii() or accented or letter in "ßæÆøØœŒłŁ" or letter in _LATEX_COMMANDS


def _breakable(raw: str, room: int) -> str:
    """`latex_text` for a narrow column: a variant's settings have few spaces to break at."""
    words = ([word] if len(word) <= _SHORT_WORD else pieces(word, room) for word in raw.split(" "))
    return " ".join(r"\allowbreak{}".join(map(latex_text, parts)) for parts in words)


def number_format(values: Iterable[float]) -> str:
    """One format for a column: four decimals for rates, and three digits or more for the rest."""
    sizes = [abs(value) for value in values if value] or [1.0]
    if max(sizes) >= 1e9 or min(sizes) < 1e-5:
        return ".3g"
    by_largest = min(4, 3 - math.floor(math.log10(max(sizes) * 0.9999)))
    by_smallest = 2 - math.floor(math.log10(min(sizes)))
    return f".{max(by_largest, min(by_smallest, 6), 0)}f"


def span(interval: tuple[float, float] | None, format: str, to: str = " to ") -> str:
    return f"{interval[0]:{format}}{to}{interval[1]:{format}}" if interval else NOTHING


def pieces(name: str, longest: int) -> list[str]:
    """`name`, cut where a line may break: between the parts of a setting, not within a number."""
    parts = re.split(r"(?<=[=,/_ ])|(?<=\.)(?!\d)", name)
    return [part[i : i + longest] for part in parts for i in range(0, len(part), longest)]


def p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NOTHING
    if seconds >= 6000:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds:.{2 if seconds < 1 else 1 if seconds < 100 else 0}f} s"


def count(number: float | None) -> str:
    if number is None:
        return NOTHING
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if number >= size * 0.9995:
            return f"{number / size:.3g}{suffix}"
    return f"{number:.0f}"
