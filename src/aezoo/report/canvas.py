"""What all figures share: colours, users' names as plain text, and the way to a page or file."""

import io
import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path

import matplotlib as mpl
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.transforms import Affine2D

from aezoo.files import replacing
from aezoo.progress import printable
from aezoo.ranking.tables import pieces

# The report's style sheet swaps these four for its own, so one drawing serves light and dark.
INK, MUTED, RULE, PAPER = "#1c2230", "#5c6577", "#e1e5ec", "#fffffe"

PALETTE = (
    *("#3f90da", "#ffa90e", "#bd1f01", "#94a4a2", "#832db6"),
    *("#a96b59", "#e76300", "#b9ac70", "#717581", "#92dadd"),
)
"""Petroff's ten colours (arXiv:2107.02270), chosen to stay apart under colour blindness."""
BLUE, ORANGE, GREY = PALETTE[0], PALETTE[6], PALETTE[3]

WIDTH = 4.6
"""Of a panel, in inches: narrow enough for its text to be read on a phone."""

_MOST_LINES, _LONG_NAME = 6, 44

_STYLE = {
    "font.size": 9.5,
    "text.color": INK,
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.labelcolor": MUTED,
    "axes.edgecolor": RULE,
    "axes.facecolor": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": RULE,
    "xtick.color": RULE,
    "ytick.color": RULE,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
    "legend.frameon": False,
    "figure.facecolor": PAPER,
    "savefig.dpi": 150,
    "svg.fonttype": "none",
    # Publishers refuse the Type 3 fonts that are the default.
    "pdf.fonttype": 42,
}


class NotebookFigure(Figure):
    """A figure that a notebook draws. It only names a plain one, until pyplot has been used."""

    def _repr_png_(self) -> bytes:
        self.savefig(file := io.BytesIO(), format="png", dpi=100)
        return file.getvalue()


@dataclass(frozen=True)
class Panel:
    title: str
    height: float
    draw: Callable[[Axes], None]


@dataclass(frozen=True)
class FigureSpec:
    """Panels that belong side by side: one figure in Python, and a grid that wraps on a page."""

    kind: str
    title: str
    caption: str
    panels: Sequence[Panel]

    def figure(self, heading: str = "") -> Figure:
        """Without a `heading`, only several panels have titles, to tell them apart."""
        columns = 2 if len(self.panels) == 4 else min(len(self.panels), 3)
        rows = math.ceil(len(self.panels) / columns)
        titles = [wrapped(panel.title, 42) for panel in self.panels]
        height = rows * max(panel.height for panel in self.panels)
        if heading:
            heading = wrapped(heading, 52 * columns)
            further_lines = heading.count("\n") + rows * max(one.count("\n") for one in titles)
            height += 0.3 * (rows + 1) + 0.18 * further_lines
        with _style():
            figure = NotebookFigure((WIDTH * columns, height), layout="constrained")
            if heading:
                figure.suptitle(heading, x=0.01, ha="left", color=MUTED)
            for place, panel in enumerate(self.panels):
                axes = figure.add_subplot(rows, columns, place + 1)
                axes.set_title(titles[place] if heading or len(titles) > 1 else "")
                panel.draw(axes)
        return figure

    def stacked(self, width: float) -> Figure:
        """The panels one under another, each this many inches wide."""
        heights = [panel.height for panel in self.panels]
        with _style():
            figure = NotebookFigure((width, sum(heights)), layout="constrained")
            grid = figure.subplots(len(heights), squeeze=False, height_ratios=heights)
            for panel, axes in zip(self.panels, grid[:, 0], strict=True):
                axes.set_title(plain(panel.title, 60))
                panel.draw(axes)
        return figure


@contextmanager
def _style() -> Iterator[None]:
    with matplotlib.style.context(_STYLE, after_reset=True):
        yield


def save(figure: Figure, path: Path) -> None:
    with _style(), replacing(path) as scratch:
        figure.savefig(scratch)


def inline_svg(panel: Panel, salt: str) -> str:
    """An <svg> element. `salt` keeps its ids apart from those of the others on the page."""
    text = io.StringIO()
    with _style(), mpl.rc_context({"svg.hashsalt": salt}), warnings.catch_warnings():
        # The browser draws the text, with fonts of its own.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = FigureSpec("", "", "", [panel]).figure()
        blank = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(text, format="svg", transparent=True, metadata=blank)
    svg = text.getvalue()
    return re.sub(r'<g id="\w+(\.\w+)?"', "<g", svg[svg.index("<svg") :])


def plain(name: str, room: int = 22) -> str:
    """`name` within `room` characters, and never read as mathematics."""
    name = printable(name)
    if len(name) > room:
        name = f"{name[: room // 2]}…{name[len(name) - (room - 1) // 2 :]}"
    return name.replace("$", r"\$")


def wrapped(name: str, room: int = 22) -> str:
    """The same over several lines, broken between settings or within one, up to six lines."""
    lines = [""]
    for word in printable(name).split():
        for index, piece in enumerate([word] if len(word) <= room else pieces(word, room)):
            longer = f"{lines[-1]}{'' if index else ' '}{piece}".lstrip()
            lines[-1:] = [longer] if len(longer) <= room else [lines[-1], piece]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES - 2 : -1] = ["…"]
    return "\n".join(lines).replace("$", r"\$")


def abridged(names: Sequence[str]) -> list[str]:
    """Long names without the settings that all of a combination's variants here have in common."""
    words, short = [name.split(" ") for name in names], []
    for name, (combination, *settings) in zip(names, words, strict=True):
        variants = [other for other in words if other[0] == combination and other[1:]]
        own = [one for one in settings if not all(one in other for other in variants)]
        is_long = len(name) > _LONG_NAME and own != settings
        short.append(" ".join([combination, "…", *own]) if is_long else name)
    return short


def height_for(names: Sequence[str]) -> float:
    """Of a panel that has these names in its right margin."""
    lines = sum(1.3 + wrapped(name).count("\n") for name in abridged(names))
    return max(3.2, 0.9 + 0.15 * lines)


def colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def name_columns(axes: Axes, names: Sequence[str], places: Sequence[float] = ()) -> None:
    shown, places = [plain(name, 14) for name in names], places or range(len(names))
    if max(map(len, shown)) * len(shown) <= 40:
        axes.set_xticks(places, shown)
    else:
        axes.set_xticks(places, shown, rotation=45, ha="right", rotation_mode="anchor")


def tint(axes: Axes, strength: np.ndarray) -> None:
    """Cells from -1 (blue) through 0 (clear) to 1 (orange), which suits light and dark paper."""
    cells = to_rgba_array([BLUE, ORANGE])[(strength > 0).astype(int)]
    cells[..., 3] = 0.8 * np.clip(np.abs(np.nan_to_num(strength)), 0, 1)
    axes.imshow(cells, aspect="auto", interpolation="none")
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)


def name_at_right(axes: Axes, marks: Sequence[tuple[str, float, float, str]]) -> None:
    """Name each (name, x, y, colour) in the right margin, clear of the other names."""
    axes.autoscale_view()
    axes.set_autoscale_on(False)
    heights = (axes.transScale + axes.transLimits).transform([mark[1:3] for mark in marks])[:, 1]
    order = np.argsort(heights, kind="stable")
    labels = [wrapped(name) for name in abridged([mark[0] for mark in marks])]
    sizes = np.array([1 + 0.8 * labels[index].count("\n") for index in order])
    sizes *= min(0.065, 0.96 / sizes.sum())
    ladder = np.cumsum(sizes) - sizes / 2 - sizes[0] / 2
    wanted = heights[order] - ladder
    lifted, lowered = np.maximum.accumulate(wanted), np.minimum.accumulate(wanted[::-1])[::-1]
    places = np.clip((lifted + lowered) / 2, sizes[0] / 2, 1 - sizes[-1] / 2 - ladder[-1]) + ladder
    for index, place in zip(order, places, strict=True):
        _, x, y, shade = marks[index]
        leader = {"arrowstyle": "-", "color": shade, "ls": ":", "lw": 0.7, "relpos": (0, 0.5)}
        axes.annotate(
            labels[index],
            (x, y),
            (1.06, place),
            textcoords="axes fraction",
            va="center",
            size=8.5,
            arrowprops=leader | {"patchA": None, "shrinkA": 3, "shrinkB": 4},
        )


def name_beside(axes: Axes, marks: Sequence[tuple[str, float, float]]) -> None:
    """Write each (name, x, y) on whichever side of its point is furthest from lines and names."""
    axes.autoscale_view()
    # Distances are in points, on a panel of about the usual size.
    to_points = axes.transScale + axes.transLimits + Affine2D().scale(260, 190)
    bars = (one.get_segments() for one in axes.collections if isinstance(one, LineCollection))
    lines = chain((line.get_xydata() for line in axes.lines), *bars)
    corners = [to_points.transform(line) for line in lines]
    taken = [np.linspace(a, b, 20) for line in corners for a, b in pairwise([line[0], *line])]
    turns = np.arange(1, 9) * np.pi / 4
    for name, x, y in marks:
        half = np.array([2.4 * len(text := plain(name)), 3])
        offsets = np.column_stack([np.cos(turns), np.sin(turns)]) * (half + 7)
        centres = to_points.transform((x, y)) + offsets
        gaps = (np.abs(centres[:, None] - np.concatenate(taken)) - half).max(axis=2).min(axis=1)
        side = gaps.argmax()
        taken.append(centres[side] + np.linspace(-1, 1, 5)[:, None] * [half[0], 0])
        label = axes.annotate(text, (x, y), tuple(offsets[side]), textcoords="offset points")
        label.set(ha="center", va="center", size=7.5, color=MUTED, in_layout=False)
