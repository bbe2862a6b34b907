"""Figures of single samples: rebuilt, misclassified, strangest and newly drawn.

A run stores them in one of two forms, whatever their kind of data (see `aezoo.tasks.thumbnails`).
Images, (n, height, width, channels), are shown as such, and (n, features) column by column.
"""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Rectangle
from PIL import Image

from aezoo.metrics.classification import resized
from aezoo.ranking.entries import Entry
from aezoo.ranking.runs import Samples
from aezoo.report import canvas
from aezoo.report.canvas import Panel, plain

_ACROSS, _SAMPLES_ACROSS, _MOST_COLUMNS, _TILE_PIXELS = 10, 8, 12, 128
_HEAT = to_rgb("#ff2a00")


def reconstructions(entry: Entry, samples: Samples) -> list[Panel]:
    rows = {"original": samples["example_clean"], "rebuilt": samples["example_reconstructed"]}
    if entry.condition.test_noise and "example_input" in samples:
        clean, rebuilt = rows.values()
        rows = {"clean": clean, "noisy": samples["example_input"], "rebuilt": rebuilt}
    if rows["rebuilt"].ndim == 2:
        return [_residual_by_column(entry, rows)]

    def draw(axes: Axes) -> None:
        sheet(axes, [list(row[:8]) for row in rows.values()])
        axes.set_yticks(np.arange(len(rows)) + 0.5, list(rows))

    return [Panel(entry.short_name, 0.15 + 0.5 * len(rows), draw)]


def _residual_by_column(entry: Entry, rows: Mapping[str, np.ndarray]) -> Panel:
    (_, clean), *others = rows.items()
    errors = {name: np.sqrt(np.mean((row - clean) ** 2, axis=0)).ravel() for name, row in others}
    shown = np.argsort(-errors["rebuilt"], kind="stable")[:_MOST_COLUMNS]

    def draw(axes: Axes) -> None:
        places = np.arange(len(shown))
        axes.barh(places, errors["rebuilt"][shown], 0.6, color=canvas.BLUE)
        if "noisy" in errors:
            axes.plot(errors["noisy"][shown], places, "D", color=canvas.ORANGE)
        axes.set_yticks(places, _column_names(entry, shown))
        axes.invert_yaxis()
        axes.set_xlabel(
            f"RMS residual of {len(clean)} rows" + " (◆ noisy input)" * ("noisy" in rows)
        )
        axes.grid(axis="x")

    return Panel(entry.short_name, 1.1 + 0.2 * len(shown), draw)


def by_class(entry: Entry, samples: Samples) -> list[Panel]:
    rebuilt = samples["example_by_class"]
    if not len(rebuilt):
        return []
    seen = samples["example_input"][: len(rebuilt)]
    residuals = samples["class_residuals"][samples["example_rows"][: len(rebuilt)]]
    # With more classes than fit across, each example keeps its own nearest.
    shown = np.sort(np.argsort(residuals, axis=1)[:, :_ACROSS], axis=1)
    if seen.ndim == 2:
        row = int(samples["example_rows"][0])
        label = f" ({entry.classes[samples['labels'][row]]})" if "labels" in samples else ""
        gaps = (seen[0] - rebuilt[0, shown[0]]).reshape(shown.shape[1], -1)
        draw = partial(_gaps_by_class, entry, gaps, residuals[0, shown[0]], shown[0])
        height = 1.4 + 0.2 * min(gaps.shape[1], _MOST_COLUMNS)
        return [
            Panel(f"{entry.short_name}: {row_name(samples, row, 'test row')}{label}", height, draw)
        ]
    picked = np.unique(np.linspace(0, len(rebuilt) - 1, 4).astype(int))
    across = max(shown.shape[1] + 1, 6)
    room, spacing = 50 // across, 1 + 0.085 * across

    def draw_images(axes: Axes) -> None:
        pitch = sheet(axes, [[seen[i], *rebuilt[i, shown[i]]] for i in picked], spacing)
        axes.set_xlim(0, across)
        for y, i in zip(pitch * np.arange(len(picked)), picked, strict=True):
            _write_under(axes, 0, y, "test")
            for x, c in enumerate(shown[i], 1):
                best = c == residuals[i].argmin()
                _write_under(
                    axes, x, y, f"{plain(entry.classes[c], room)}\n{residuals[i, c]:.2f}", best
                )
                if best:
                    frame = Rectangle((x, y), 1, 1, fill=False, ec=canvas.ORANGE, lw=2)
                    axes.add_patch(frame).set_clip_on(False)

    return [Panel(entry.short_name, 0.15 + len(picked) * spacing * 4.5 / across, draw_images)]


def _gaps_by_class(
    entry: Entry, gaps: np.ndarray, residuals: np.ndarray, classes: np.ndarray, axes: Axes
) -> None:
    _columns_grid(axes, entry, gaps)
    canvas.name_columns(axes, [entry.classes[c] for c in classes])
    axes.get_xticklabels()[residuals.argmin()].set(color=canvas.INK, weight="bold")
    axes.set_xlabel("residual under the model of class")


def mistakes(entry: Entry, samples: Samples) -> list[Panel]:
    by_feature = samples["mistake_input"].ndim == 2
    rows = samples["mistake_rows"][: 4 if by_feature else 16]
    if not len(rows):
        return []
    seen = samples["mistake_input"][: len(rows)]
    pairs = [
        (entry.classes[samples["labels"][row]], entry.classes[samples["predictions"][row]])
        for row in rows
    ]
    across = 8 if max(len(name) for pair in pairs for name in pair) <= 5 else 5
    room = (40 // len(rows) if by_feature else 60 // across) - 1
    short = max(len(true + said) for true, said in pairs) <= 3
    captions = [
        (" → " if short else "\n→").join(plain(one, room) for one in pair) for pair in pairs
    ]

    def draw_features(axes: Axes) -> None:
        _columns_grid(axes, entry, seen.reshape(len(seen), -1))
        names = (row_name(samples, row, "row") for row in rows)
        labels = [f"{name}\n{text}" for name, text in zip(names, captions, strict=True)]
        axes.set_xticks(range(len(rows)), labels, size=7.5)
        axes.set_xlabel("scaled values of the test rows")

    if by_feature:
        return [
            Panel(entry.short_name, 1.3 + 0.2 * min(seen[0].size, _MOST_COLUMNS), draw_features)
        ]
    spacing = 1 + across * (0.05 if short else 0.085)
    lines = [list(seen[start : start + across]) for start in range(0, len(seen), across)][:2]

    def draw_images(axes: Axes) -> None:
        pitch = sheet(axes, lines, spacing)
        axes.set_xlim(0, across)
        for index, caption in enumerate(captions[: 2 * across]):
            _write_under(axes, index % across, pitch * (index // across), caption)

    return [Panel(entry.short_name, 0.15 + len(lines) * spacing * 4.5 / across, draw_images)]


def strangest(entry: Entry, samples: Samples) -> list[Panel]:
    rows, pictures = samples["strangest_rows"], samples["strangest_input"].astype(np.float32)
    lines = [list(pictures)]
    if "strangest_maps" in samples:
        lines.append(_under_heat(pictures, samples["strangest_maps"]))

    def draw(axes: Axes) -> None:
        sheet(axes, lines, most_pixels=_TILE_PIXELS)
        axes.set_xlim(0, max(len(rows), 6))
        for x, row in enumerate(rows):
            name = plain(entry.classes[samples["labels"][row]], 10)
            _write_under(axes, x, len(lines) - 1, f"{name}\n{samples['anomaly_scores'][row]:.3g}")

    return [Panel(entry.short_name, 0.5 + 0.75 * len(lines), draw)]


def _under_heat(pictures: np.ndarray, maps: np.ndarray) -> list[np.ndarray]:
    """Grey pictures that turn red where their maps are high, on one scale for them all."""
    low, high = np.median(maps), maps.max()
    heated = []
    for picture, grid in zip(pictures, maps, strict=True):
        heat = np.clip((resized(grid, picture.shape) - low) / ((high - low) or 1), 0, 1)[..., None]
        grey = 0.15 + 0.7 * picture[..., :3].mean(axis=2, keepdims=True)
        heated.append(grey + 0.9 * heat * (np.array(_HEAT) - grey))
    return heated


def new_samples(entry: Entry, samples: Samples) -> list[Panel]:
    if "generated_columns" in samples:
        return [_percentiles_by_column(entry, *samples["generated_columns"])]
    if "generated" not in samples:
        return []
    pictures = samples["generated"]
    return [_sheet_panel(entry, pictures.reshape(-1, _SAMPLES_ACROSS, *pictures.shape[1:]))]


def interpolations(entry: Entry, samples: Samples) -> list[Panel]:
    paths = samples["interpolations"]
    if paths.ndim > 3:
        return [_sheet_panel(entry, paths)]

    def draw(axes: Axes) -> None:
        _columns_grid(axes, entry, paths[0])
        axes.set_xticks([0, len(paths[0]) - 1], ["from", "to"])
        axes.set_xlabel("scaled values along the path")

    return [Panel(entry.short_name, 1.1 + 0.2 * min(paths.shape[2], _MOST_COLUMNS), draw)]


def traversals(entry: Entry, samples: Samples) -> list[Panel]:
    paths = samples["traversals"]
    names = [f"z{j + 1} (factor {k + 1})" for j, k in samples["traversed"]]

    def draw_images(axes: Axes) -> None:
        sheet(axes, [list(path) for path in paths])
        axes.set_yticks(np.arange(len(paths)) + 0.5, names)

    def draw_features(axes: Axes) -> None:
        _columns_grid(axes, entry, paths[:, -1] - paths[:, 0])
        axes.set_xticks(range(len(paths)), names, rotation=90)
        axes.set_xlabel("change in the scaled values, from end to end")

    if paths.ndim > 3:
        return [Panel(entry.short_name, 0.15 + len(paths) * 3.4 / paths.shape[1], draw_images)]
    return [Panel(entry.short_name, 1.9 + 0.2 * min(paths.shape[2], _MOST_COLUMNS), draw_features)]


def _sheet_panel(entry: Entry, lines: np.ndarray) -> Panel:
    def draw(axes: Axes) -> None:
        sheet(axes, [list(line) for line in lines])

    return Panel(entry.short_name, 0.15 + len(lines) * 4.5 / lines.shape[1], draw)


def _percentiles_by_column(entry: Entry, real: np.ndarray, drawn: np.ndarray) -> Panel:
    """Each side is (5, features): the 5th, 25th, 50th, 75th and 95th percentiles."""
    shown = np.argsort(-np.abs(real - drawn).mean(axis=0), kind="stable")[:_MOST_COLUMNS]

    def draw(axes: Axes) -> None:
        for side, shift, colour in ((real, -0.18, canvas.GREY), (drawn, 0.18, canvas.BLUE)):
            places, (least, low, middle, high, most) = np.arange(len(shown)) + shift, side[:, shown]
            axes.hlines(places, least, most, colour, lw=1)
            axes.hlines(places, low, high, colour, lw=3)
            axes.plot(middle, places, "o", color=colour, ms=5)
        axes.set_yticks(range(len(shown)), _column_names(entry, shown))
        axes.invert_yaxis()
        axes.set_xlabel("scaled value, or a category's share")
        axes.grid(axis="x")

    return Panel(entry.short_name, 1.1 + 0.25 * len(shown), draw)


def row_name(samples: Samples, row: int, noun: str) -> str:
    """Counted from 1: among the test rows, or with folds, in the whole data."""
    return f"row {samples['test_rows'][row] + 1}" if "test_rows" in samples else f"{noun} {row + 1}"


def _column_names(entry: Entry, columns: np.ndarray) -> list[str]:
    names = entry.record.feature_names
    return [plain(names[column]) if names else f"column {column + 1}" for column in columns]


def _columns_grid(axes: Axes, entry: Entry, rows: np.ndarray) -> None:
    """Table rows standing side by side, showing the columns whose values are largest."""
    shown = np.sort(np.argsort(-np.abs(rows).max(axis=0), kind="stable")[:_MOST_COLUMNS])
    values = rows[:, shown].T
    canvas.tint(axes, values / (np.abs(values).max() or 1))
    axes.set_yticks(range(len(shown)), _column_names(entry, shown))
    for (y, x), value in np.ndenumerate(values):
        text = f"{value:z.1f}" if abs(value) < 1000 else f"{value:.0e}"
        axes.text(x, y, text, ha="center", va="center", size=7.5)


def sheet(
    axes: Axes, lines: Sequence[Sequence[np.ndarray]], spacing: float = 1, most_pixels: int = 64
) -> float:
    """Lines of pictures as one image, each in a unit square. Returns the exact spacing."""
    across, longest = max(map(len, lines)), max(max(lines, key=len)[0].shape[:2])
    side = min(most_pixels, longest * max(1, 32 // longest))
    margin = max(1, round(side / 24))
    cell = side + 2 * margin
    pitch = round(cell * spacing)
    image = Image.new("RGBA", (cell * across, pitch * len(lines)))
    for y, line in enumerate(lines):
        for x, sample in enumerate(line):
            levels = np.round(255 * np.clip(np.nan_to_num(sample), 0, 1)).astype(np.uint8)
            tile = Image.fromarray(levels[..., :3] if levels.shape[2] >= 3 else levels[..., 0])
            width, height = (max(1, length * side // longest) for length in tile.size)
            method = Image.Resampling.BOX if side < longest else Image.Resampling.NEAREST
            corner = (x * cell + (cell - width) // 2, y * pitch + (cell - height) // 2)
            image.paste(tile.resize((width, height), method), corner)
    extent = (0, across, image.height / cell, 0)
    axes.imshow(np.asarray(image), extent=extent, interpolation="none")
    axes.set(xticks=[], yticks=[], anchor="NW")
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    return pitch / cell


def _write_under(axes: Axes, x: float, y: float, text: str, strong: bool = False) -> None:
    shade, weight = (canvas.INK, "bold") if strong else (canvas.MUTED, "normal")
    axes.text(x + 0.5, y + 1.08, text, ha="center", va="top", size=8, color=shade, weight=weight)
