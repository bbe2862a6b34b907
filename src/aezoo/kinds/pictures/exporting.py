"""The input of a file for pictures."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from aezoo.data import Samples
from aezoo.data.samples import ArraySamples
from aezoo.export.graph import Builder
from aezoo.kinds.pictures.preparation import PicturePreparation
from aezoo.kinds.pictures.sizing import channels_last, stretched

_MADE_UP_VALUES, _FEWEST_MADE_UP, _MOST_MADE_UP = 2**20, 4, 40


@dataclass(frozen=True)
class PictureInterface:
    """An `Interface` of one input, at the model's size."""

    preparation: PicturePreparation

    @property
    def inputs(self) -> dict[str, tuple[Any, tuple[int, ...]]]:
        return {"pictures": self.sample}

    @property
    def sample(self) -> tuple[Any, tuple[int, ...]]:
        return np.dtype(self.preparation.dtype), self.preparation.shape

    @property
    def metadata(self) -> dict[str, Any]:
        own = self.preparation
        black, white = own.black_and_white(np.dtype(own.dtype))
        size = {"height": own.height, "width": own.width, "channels": own.channels}
        resizing = {"resize": own.resize, "filter": "bicubic" if own.sized else "bilinear"}
        return {"pictures": size | resizing | {"black": black, "white": white}}

    def joined(self, op: Builder, inputs: list[ir.Value]) -> ir.Value:
        return inputs[0]

    def prepared(self, samples: Any) -> tuple[Any, None]:
        return self.preparation.in_prepared_units(samples), None

    def restored(self, x: Any) -> Any:
        return self.preparation.in_own_units(x)

    def made_up(self, rng: np.random.Generator) -> np.ndarray:
        """Blotches of every size, from a few a picture to one a pixel."""
        height, width, channels = shape = self.preparation.shape
        count = np.clip(_MADE_UP_VALUES // math.prod(shape), _FEWEST_MADE_UP, _MOST_MADE_UP)
        sides = np.geomspace(3, max(height, width), count).astype(int)
        blotches = (rng.random((side, side, channels), np.float32) for side in sides)
        pictures = np.stack([stretched(each, height, width) for each in blotches])
        return self.preparation.restore(1.5 * pictures - 0.25)

    def feeds(self, samples: Samples) -> list[np.ndarray]:
        assert isinstance(samples, ArraySamples)
        return [channels_last(samples.values, self.preparation.layout)]
