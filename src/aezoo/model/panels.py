"""A short table of numbers with words beside each, which prints as text or is drawn as bars."""

import math
from dataclasses import dataclass
from itertools import zip_longest

from aezoo.progress import printable

_LONGEST_TEXT = 40


def shortened(text: object, most: int = 18) -> str:
    text = printable(str(text))
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-(most // 2) :]}"


@dataclass(frozen=True)
class Bar:
    value: float
    texts: tuple[str, ...]


@dataclass(frozen=True)
class Panel:
    title: str
    subtitle: str
    header: tuple[str, ...]
    """The name of the values, and then of each text."""
    bars: list[Bar]
    signed: bool

    def values(self) -> list[str]:
        """Each to the decimals that give the largest three significant figures."""
        largest = max(abs(bar.value) for bar in self.bars) or 1
        decimals = min(max(2 - math.floor(math.log10(largest)), 0), 6)
        form = f"{'+' * self.signed}.{decimals}f"
        return [format(bar.value, form) if round(bar.value, decimals) else "0" for bar in self.bars]

    def text(self) -> str:
        rows = [
            self.header,
            *((v, *bar.texts) for v, bar in zip(self.values(), self.bars, strict=True)),
        ]
        columns = [[shortened(cell, _LONGEST_TEXT) for cell in column]
                   for column in zip_longest(*rows, fillvalue="")]  # fmt: skip
        padded = [
            [(cell.ljust if i else cell.rjust)(max(map(len, column))) for cell in column]
            for i, column in enumerate(columns)
        ]
        table = ("  " + "  ".join(row).rstrip() for row in zip(*padded, strict=True))
        return "".join(
            f"{printable(line)}\n" for line in (self.title, f"  {self.subtitle}", *table)
        )
