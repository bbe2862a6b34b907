"""LaTeX tables that need only booktabs, and in which users' text stays text."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import groupby

from aezoo.progress import printable
from aezoo.ranking.tables import pieces

PREAMBLE = "% Needs \\usepackage{booktabs}.\n"

_COMMANDS = {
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
}
_ACCENTS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
_LONGEST_NAME, _LONGEST_HEADING = 24, 14

Column = tuple[str, Sequence[str]]
"""A heading as plain text, and cells as LaTeX."""


def text(raw: str) -> str:
    """`raw` as it reads. pdfLaTeX stops at a letter that it lacks, so it gets the code point."""
    pieces = []
    for known, run in groupby(unicodedata.normalize("NFC", printable(raw)), _is_in_pdflatex):
        letters = "".join(run)
        if known:
            pieces.append("".join(_COMMANDS.get(letter, letter) for letter in letters))
        else:
            codes = r"\allowbreak".join(f"{{[U+{ord(letter):04X}]}}" for letter in letters)
            pieces.append(rf"\ifdefined\Umathcode{{{letters}}}\else{codes}\fi{{}}")
    return re.sub("-(?=-)", "-{}", "".join(pieces))


def _is_in_pdflatex(letter: str) -> bool:
    accent = unicodedata.normalize("NFD", letter)[1:]
    accented = ord(letter) < 0x180 and accent != "" and accent in _ACCENTS
    return letter.isascii() or accented or letter in "ßæÆøØœŒłŁ"


def _breakable(raw: str, room: int) -> str:
    """The same, for a narrow column: a variant's settings have few spaces to break at."""
    words = ([word] if len(word) <= room else pieces(word, room) for word in raw.split(" "))
    return " ".join(r"\allowbreak{}".join(map(text, parts)) for parts in words)


def score(mean: float, interval: tuple[float, float] | None, format: str, *, bold: bool) -> str:
    number = f"{mean:{format}}".replace("-", "$-$")
    number = rf"\textbf{{{number}}}" if bold else number
    if interval is None:
        return number
    below, above = (f"{abs(end - mean):{format}}".replace("e", r"\mathrm{e}") for end in interval)
    return f"{number}$^{{+{above}}}_{{-{below}}}$"


def table(caption: str, names: Sequence[str], columns: Sequence[Column]) -> str:
    """A floating table, with a row for each of `names`."""
    head = [r"\begin{table}", r"\centering\small", rf"\caption{{{text(caption)}}}", r"\smallskip"]
    spacing = r"\renewcommand{\arraystretch}{1.25}"
    return "\n".join([*head, spacing, _tabular(names, columns), "\\end{table}\n"])


def _tabular(names: Sequence[str], columns: Sequence[Column]) -> str:
    def heading(raw: str) -> str:
        if len(raw) <= _LONGEST_HEADING:
            return text(raw)
        return rf"\parbox[b]{{6em}}{{\raggedleft {_breakable(raw, 12)}}}"

    def name(raw: str) -> str:
        return text(raw) if len(raw) <= _LONGEST_NAME else rf"\raggedright {_breakable(raw, 18)}"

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
