"""Where in a picture a model sees a defect, or finds the reasons for its class."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from flax import nnx

from aezoo.errors import AezooError
from aezoo.metrics.detection import resized
from aezoo.model.explanation import Explanation
from aezoo.model.panels import shortened
from aezoo.pipeline import Chain, Fitted
from aezoo.pipeline.calibration import USUAL_RATE, rows_needed
from aezoo.protocols import ClassReconstructor, RelevanceMapper
from aezoo.training.inference import standard_settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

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
        from aezoo.model.heat_map_drawing import heat_map_figure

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
