"""Why a picture got its answer: by each class's reconstruction of it, or by a heat map.

A heat map shows where a detector sees a defect, or which regions decided between two classes.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from flax import nnx

from aezoo.data import Samples
from aezoo.data.rows import Rows
from aezoo.datasets import Located
from aezoo.errors import AezooError
from aezoo.explain import (
    MOST_DRAWN,
    Explanation,
    best_first,
    class_names,
    first_samples,
    named_samples,
    ranked_classes,
    sample_names,
)
from aezoo.kinds.pictures.preparation import PicturePreparation
from aezoo.metrics.classification import resized
from aezoo.output import shortened
from aezoo.pipeline import Chain, Fitted
from aezoo.pipeline.answers import own_scores, prepared
from aezoo.pipeline.calibration import USUAL_RATE, rows_needed
from aezoo.pipeline.reconstruction import by_class, draws_classes
from aezoo.protocols import ClassReconstructor, RelevanceMapper
from aezoo.training.devices import standard_settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STEP = 0.1
"""Of finite differences, as a share of the code's typical value."""
_ERROR_BLUR, _ERROR_SCALE = 1 / 40, (5, 25)
"""A decoder's errors are blurred by this share of the side, and coloured between these multiples
of the threshold. That is on a whole picture's mean error, which any edge exceeds."""


class ReconstructionExplanation(Explanation):
    def figure(self) -> "Figure":
        from aezoo.kinds.pictures.drawing import reconstructions_figure

        compared = (self.names, self.samples, self.classes, self.scores, self.reconstructions)
        return reconstructions_figure(*compared)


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
        from aezoo.kinds.pictures.drawing import heat_map_figure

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


def explains_pictures(chain: Chain) -> bool:
    return chain.localises or _maps_relevance(chain) or draws_classes(chain)


def explain_pictures(
    fitted: Fitted, data: Located, parts: Iterator[Samples], wanted: Sequence[str]
) -> Explanation:
    """See `aezoo.model.abilities.Explainer`."""
    preparation, chain = fitted.preparation, fitted.chain
    assert isinstance(preparation, PicturePreparation)
    if chain.detector and not explains_pictures(chain):
        raise AezooError(
            f"{fitted.combination} scores whole pictures, and cannot say where one is strange. "
            "--combination defects can."
        )
    draw = None if chain.localises or _maps_relevance(chain) else by_class(chain)
    picked = named_samples(parts, wanted, MOST_DRAWN) if wanted else first_samples(parts)[0]
    chunks = list(prepared(fitted, picked))
    if not draw:
        return _by_heat_maps(fitted, preparation, chunks, data)
    x = np.concatenate([chunk.x for chunk in chunks])
    ranking, scores = ranked_classes(fitted, chunks)
    names, labels = sample_names(chunks), class_names(fitted, ranking)
    return ReconstructionExplanation(preparation, names, x, labels, scores, draw(x, ranking), data)


def _by_heat_maps(
    fitted: Fitted, preparation: PicturePreparation, chunks: list[Rows], data: Located
) -> HeatMapExplanation:
    chain, x = fitted.chain, np.concatenate([chunk.x for chunk in chunks])
    scale = _anomaly_scale(fitted) if chain.localises else None
    reached = np.concatenate([each.finite(chain.through(chain.to_head, each.x)) for each in chunks])
    scores = (
        -chain.anomaly_scores(x, reached)[:, None] if chain.detects else own_scores(fitted, reached)
    )
    ranking = best_first(scores)
    pictures = [picture for chunk in chunks for picture in preparation.originals(chunk.samples)]
    return HeatMapExplanation(
        preparation,
        sample_names(chunks),
        x,
        class_names(fitted, ranking),
        np.take_along_axis(scores, ranking, axis=1),
        np.broadcast_to(np.float32(np.nan), (*ranking.shape, *x.shape[1:])),
        data,
        pictures,
        _anomaly_maps(chain, x, reached) if scale else _relevance_maps(chain, x, reached, ranking),
        [preparation.placement(*picture.shape[:2]) for picture in pictures],
        scale,
    )


def _anomaly_maps(chain: Chain, x: np.ndarray, reached: np.ndarray) -> np.ndarray:
    maps = chain.anomaly_maps(x, reached)
    if not chain.detects_by_error:
        return maps
    from scipy.ndimage import gaussian_filter  # slow to import, and seldom needed

    return gaussian_filter(maps, _ERROR_BLUR * min(maps.shape[1:]), axes=(1, 2))


def _anomaly_scale(fitted: Fitted) -> tuple[float, float]:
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


def _maps_relevance(chain: Chain) -> bool:
    """Whether the head reads the codes of one encoder, which can trace them back to regions."""
    models = [chain.stages[name].model for name, _ in chain.to_head]
    return bool(chain.head) and len(models) == 1 and isinstance(models[0], RelevanceMapper)


def _relevance_maps(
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
