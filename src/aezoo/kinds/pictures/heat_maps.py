"""Where in a picture a model sees a defect, or finds the reasons for its class."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from flax import nnx
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure

from aezoo.errors import AezooError
from aezoo.explain.drawing import shortened
from aezoo.explain.explanation import Explanation
from aezoo.metrics.detection import resized
from aezoo.model.writers import FIGURE_DPI
from aezoo.pipeline import Chain, Fitted
from aezoo.pipeline.calibration import USUAL_RATE, rows_needed
from aezoo.protocols import ClassReconstructor, RelevanceMapper
from aezoo.report.canvas import NotebookFigure
from aezoo.training.inference import standard_settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# JOINED: Heat maps drawn over their pictures.
_STRANGE = LinearSegmentedColormap.from_list(
    "strange", [(0, "#ffe60000"), (0.1, "#ffd00090"), (0.45, "#ff6a00b0"), (1, "#e00020c0")]
)
_AGAINST_OR_FOR = LinearSegmentedColormap.from_list(
    "against or for",
    [
        *((0, "#0040ffd0"), (0.25, "#0090ffa0"), (0.47, "#0090ff00")),
        *((0.53, "#ff700000"), (0.75, "#ff7000a0"), (1, "#f00000d0")),
    ],
)
_LEAST_PIXELS, _MOST_PIXELS, _FIGURE_PIXELS = 280, 1400, 8_000_000


def heat_map_figure(
    pictures: list[np.ndarray],
    maps: Iterable[np.ndarray],
    names: list[str],
    verdicts: list[str],
    scale: tuple[float, float] | None,
    legend: str,
) -> Figure:
    """Each picture, and beside it the same in grey under its map, which is of its size.

    Without a `scale`, the maps are signed, and each is scaled by its own largest value.
    """
    across = 1 if len(pictures) < 4 else 2
    down, (width, height) = math.ceil(len(pictures) / across), _panel_inches(pictures)
    size = (2 * across * (width + 0.1), down * (height + 0.3) + 0.7)
    figure = NotebookFigure(figsize=size, layout="constrained")
    grid = figure.subplots(down, 2 * across, squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    key = ScalarMappable(Normalize(*(scale or (-1, 1))), _STRANGE if scale else _AGAINST_OR_FOR)
    panels = zip(grid.reshape(-1, 2), pictures, maps, names, verdicts, strict=False)
    for (plain, heated), picture, heat, name, verdict in panels:
        shown = picture[..., :3] if picture.shape[2] in (3, 4) else picture.mean(2, keepdims=True)
        colours = key.to_rgba(heat if scale else _standing_out(heat))
        grey, opacity = shown.mean(axis=2, keepdims=True), colours[..., 3:]
        plain.imshow(np.broadcast_to(shown, (*heat.shape, 3)).astype(np.uint8))
        heated.imshow((grey + opacity * (255 * colours[..., :3] - grey)).astype(np.uint8))
        for axes, title in ((plain, name), (heated, verdict)):
            axes.set_title(shortened(title, round(14 * width)), size=9, parse_math=False)
    bar = figure.colorbar(key, ax=grid, location="bottom", pad=0.01, aspect=8 * size[0], shrink=0.7)
    bar.set_label(legend, size=8)
    bar.ax.tick_params(labelsize=8)
    if not scale:
        bar.set_ticks([])
    return figure


def _standing_out(heat: np.ndarray) -> np.ndarray:
    """A signed map in [-1, 1]. Where all regions agree, only the stronger half get colour."""
    middle = np.median(heat)
    heat = heat - heat.clip(min(middle, 0), max(middle, 0))
    return heat / (np.abs(heat).max() or 1)


def _panel_inches(pictures: list[np.ndarray]) -> tuple[float, float]:
    """Room for the largest picture at its own size, as far as the figure can hold that."""
    sides = np.max([picture.shape[1::-1] for picture in pictures], axis=0)
    most = min(_MOST_PIXELS, math.sqrt(_FIGURE_PIXELS / (2 * len(pictures))))
    width, height = sides * np.clip(sides.max(), _LEAST_PIXELS, most) / sides.max()
    return max(width, _LEAST_PIXELS) / FIGURE_DPI, height / FIGURE_DPI


_STEP = 0.1
"""Of finite differences, as a share of the code's typical value."""
_ERROR_BLUR, _ERROR_SCALE = 1 / 40, (5, 25)
"""A decoder's errors are blurred by this share of the side, and coloured between these multiples
of the threshold. That is on a whole picture's mean error, which any edge exceeds."""


@dataclass(frozen=True)
class HeatMapExplanation(Explanation):
    """An explanation of pictures by heat maps. Its `reconstructions` are NaN."""

    pictures: list[np.ndarray]
    """Each at its own size, as (height, width, channels) bytes."""
    heat_maps: np.ndarray
    """(n, rows, columns) an even grid over each prepared sample."""
    places: list[tuple[slice, slice]]
    """The rows and the columns of each prepared sample that its picture fills."""
    scale: tuple[float, float] | None
    """The values of an anomaly map at which colour begins and is hottest. It is None for maps of
    the regions that decided, which are positive for the best class, or else for the alarm."""

    def full_size(self, index: int) -> np.ndarray:
        """(height, width) the heat map of `pictures[index]`, with a value for each pixel."""
        heat = resized(self.heat_maps[index], self.samples.shape[1:3])[self.places[index]]
        return resized(heat, self.pictures[index].shape)

    def figure(self) -> "Figure":

        if self.scale:
            legend = "How strange each region is, on one scale for all pictures"
        elif self.classes.shape[1] == 1:
            legend = "Blue regions lower the anomaly score, and red ones raise it"
        else:
            legend = "Blue regions speak for the runner-up, and red ones for the best class"
        maps = map(self.full_size, range(len(self.names)))
        return heat_map_figure(
            self.pictures, maps, self.names, self._verdicts(), self.scale, legend
        )

    def _verdicts(self) -> list[str]:
        if self.classes.shape[1] == 1:
            return [f"anomaly score {-score:.3g}" for score in self.scores[:, 0]]
        form = "nearest to {}" if self.scale else "{}, not {}"
        return [form.format(*(shortened(label, 14) for label in row[:2])) for row in self.classes]

    def _caption(self) -> str:
        if self.classes.shape[1] > 1:
            return super()._caption()
        return "\n".join(map(": ".join, zip(self.names, self._verdicts(), strict=True)))


def anomaly_maps(chain: Chain, x: np.ndarray, reached: np.ndarray) -> np.ndarray:
    maps = chain.anomaly_maps(x, reached)
    if not chain.detects_by_error:
        return maps
    from scipy.ndimage import gaussian_filter  # slow to import, and seldom needed

    return gaussian_filter(maps, _ERROR_BLUR * min(maps.shape[1:]), axes=(1, 2))


def anomaly_scale(fitted: Fitted) -> tuple[float, float]:
    """Colour begins near the reject threshold, so that most good pictures get none."""
    if not (fitted.calibration and len(good := fitted.calibration.novelty)):
        raise AezooError(
            "this model has no held-out scores of good pictures, which set the colours of its heat "
            "maps. Fit it with `aezoo fit --normal CLASS`, on at least four pictures."
        )
    enough = len(good) >= rows_needed(USUAL_RATE)
    threshold = float(np.quantile(good, 1 - USUAL_RATE if enough else 1))
    if fitted.chain.detects_by_error:
        return _ERROR_SCALE[0] * threshold, _ERROR_SCALE[1] * threshold
    # Where good pictures all score alike, a scale of their spread would paint every defect flat.
    spread = threshold - float(np.median(good))
    return threshold - spread / 2, threshold + (max(3 * spread, 1.5 * abs(threshold)) or 1.0)


def maps_relevance(chain: Chain) -> bool:
    """Whether the head reads the codes of one encoder, which can trace them back to regions."""
    models = [chain.stages[name].model for name, _ in chain.to_head]
    return bool(chain.head) and len(models) == 1 and isinstance(models[0], RelevanceMapper)


def relevance_maps(
    chain: Chain, x: np.ndarray, codes: np.ndarray, ranking: np.ndarray
) -> np.ndarray:
    """(n, rows, columns) how far each region is on the best class's side of the boundary."""
    encoder = chain.stages[chain.encoders[0]].model
    relevance, maps = nnx.jit(type(encoder).relevance_map), []
    for picture, code, classes in zip(x, codes, ranking, strict=True):
        point, normal = _boundary(chain, code, classes[:2])
        with standard_settings():
            [along] = np.asarray(relevance(encoder, picture[None], normal[None]))
        maps.append(along - np.sum(point * normal))
    return np.stack(maps)


def _boundary(chain: Chain, code: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A code that is neutral, and there the gradient of the margin or of the anomaly score."""
    if len(classes) == 1:
        return code, _gradient(lambda codes: chain.anomaly_scores(codes, codes), code)
    head = chain.stages[str(chain.head)]
    # At a typical picture the margin is at its peak, and its slope there says nothing. So the slope
    # is taken halfway between the two classes' reconstructions.
    if isinstance(head.model, ClassReconstructor):
        code = head.apply("reconstruct_by_class", code[None])[0, classes].mean(axis=0)
    return code, _gradient(lambda z: head.apply("class_scores", z)[:, classes] @ [1, -1], code)


def _gradient(function: Callable[[np.ndarray], np.ndarray], at: np.ndarray) -> np.ndarray:
    """By central differences, which suit any head: also one with loops, or of another library."""
    step = np.float32(_STEP * np.sqrt(np.mean(at**2)) or _STEP)
    moves = step * np.eye(at.size, dtype=np.float32).reshape(-1, *at.shape)
    slopes = (function(at + moves) - function(at - moves)) / (2 * step)
    return slopes.reshape(at.shape).astype(np.float32)
