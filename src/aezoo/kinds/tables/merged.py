"""Cells that are merged down the rows of a sheet, and so give each row their value."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from aezoo.kinds.tables.cells import Line

_MERGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)["']""")
_BLOCK, _LONGEST_TAG = 1 << 20, 100


class Span(NamedTuple):
    """The rows, from 1, that a merged cell covers in its first column, from 0."""

    first: int
    last: int
    place: int


def merged_ranges(sheet: Any) -> list[Span]:
    """Those of several rows. openpyxl lists them only for a sheet that it holds in memory whole."""
    from openpyxl.utils import range_boundaries

    references, text = set(), b""
    with sheet._get_source() as source:
        while block := source.read(_BLOCK):
            text = text[-_LONGEST_TAG:] + block
            if b"mergeCell" in text:
                references.update(_MERGE.findall(text))
    corners = (range_boundaries(reference.decode()) for reference in references)
    return [Span(top, bottom, left - 1) for left, top, _, bottom in corners if bottom > top]


def spread_down(lines: Iterable[Line], spans: Iterable[Span]) -> Iterator[Line]:
    """`lines`, with each span's value in all its rows. A row that has nothing else stays blank."""
    waiting, covering = sorted(spans, reverse=True), dict[Span, str]()
    for number, row in lines:
        covering = {span: text for span, text in covering.items() if number <= span.last}
        if any(map(str.strip, row)):
            for span, text in covering.items():
                row += [""] * (span.place + 1 - len(row))
                row[span.place] = text
        while waiting and waiting[-1].first <= number:
            span = waiting.pop()
            if span.place < len(row):
                covering[span] = row[span.place]
        yield number, row
