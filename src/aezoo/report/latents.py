"""Figures of a dictionary's latents: how often they fire, and on which samples most."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from aezoo.ranking.entries import Entry
from aezoo.ranking.runs import Samples
from aezoo.report import canvas
from aezoo.report.canvas import Panel, plain
from aezoo.report.examples import row_name, sheet

_BINS = 30


def stored_frequencies(entry: Entry, samples: Samples) -> list[Panel]:
    return [histogram(entry.short_name, samples["latent_frequencies"])]


def stored_strongest(entry: Entry, samples: Samples) -> list[Panel]:
    if not len(latents := samples["shown_latents"]):
        return []
    names = [
        [row_name(samples, row, "").removeprefix("row").strip() for row in rows[rows >= 0]]
        for rows in samples["latent_rows"]
    ]
    shares, values = samples["latent_frequencies"][latents], samples["latent_values"]
    return [
        strongest(entry.short_name, latents, shares, names, values, samples.get("latent_images"))
    ]


def histogram(title: str, frequencies: np.ndarray) -> Panel:
    """Of the (width,) share of the samples on which each latent fires."""
    living = frequencies[frequencies > 0]

    def draw(axes: Axes) -> None:
        # The rarest latents fire on 1, 2 or 3 samples, and narrower bins would show gaps there.
        least = living.min(initial=0.5)
        edges = np.unique(np.round(np.geomspace(1, 1 / least + 1, _BINS))) - 0.5
        axes.hist(np.minimum(living, least * edges[-1]), least * edges, color=canvas.BLUE)
        axes.set(xscale="log", ylabel="latents")
        dead = f"{len(frequencies) - len(living):,} of {len(frequencies):,} never fire"
        axes.set_xlabel(f"frequency ({dead})")
        axes.grid(axis="y")

    return Panel(title, 2.4, draw)


def strongest(
    title: str,
    latents: np.ndarray,
    frequencies: np.ndarray,
    names: Sequence[Sequence[str]],
    values: np.ndarray,
    images: np.ndarray | None,
) -> Panel:
    """A line for each of k `latents`, with the samples that fire it most.

    Args:
        title: The panel's.
        latents, frequencies: (k,)
        names: For each latent, those of its samples, of which there may be fewer than m.
        values: (k, m) its value on each.
        images: (k, m, height, width, channels), if the samples can be drawn.
    """
    labels = [f"{j} ({_percent(share)})" for j, share in zip(latents, frequencies, strict=True)]

    def draw(axes: Axes) -> None:
        if images is None:
            _write_names(axes, names, values)
        else:
            sheet(axes, [own[: len(line)] for own, line in zip(images, names, strict=True)])
        axes.set_yticks(np.arange(len(labels)) + (0 if images is None else 0.5), labels)
        axes.set(ylabel="latent (frequency)", xlabel="samples, the strongest first", xticks=[])

    return Panel(title, 0.7 + (0.32 if images is None else 0.42) * len(labels), draw)


def _percent(share: float) -> str:
    """To two significant digits.

    >>> _percent(0.000123), _percent(1.0), _percent(0.0)
    ('0.012%', '100%', '0%')
    """
    return f"{np.format_float_positional(100 * share, 2, fractional=False, trim='-')}%"


def _write_names(axes: Axes, names: Sequence[Sequence[str]], values: np.ndarray) -> None:
    """Each sample's name over its value."""
    values = np.where(np.isfinite(values), values, 0)
    canvas.tint(axes, -0.6 * values / np.maximum(values[:, :1], 1e-30))
    for y, line in enumerate(names):
        for x, name in enumerate(line):
            text = f"{plain(name, 8)}\n{values[y, x]:.3g}"
            axes.text(x, y, text, ha="center", va="center", size=6.5)
