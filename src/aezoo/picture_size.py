"""The size at which a recipe asks for its pictures."""

import math
from dataclasses import dataclass

from aezoo.errors import AezooError

_MOST_ASPECT = 4.0
"""A longer strip is squeezed to this, so that its short side keeps some detail."""


@dataclass(frozen=True)
class PictureSize:
    """The value of a recipe's `picture_size`. Every picture is then stretched to suit, up or down.

    Attributes:
        side: The pictures get about `side` x `side` pixels.
        multiple: Their height and width are multiples of this, such as a network's patch size.
        keeps_shape: Whether they get the training pictures' usual aspect ratio, up to 4:1, or are
            square.
        channels: 1 for grey, or 3 for colour.

    >>> PictureSize(448, multiple=14, keeps_shape=True).shape(aspect=4 / 3)
    (392, 518, 3)
    """

    side: int
    multiple: int = 1
    keeps_shape: bool = False
    channels: int = 3

    def __post_init__(self) -> None:
        if min(self.side, self.multiple) < 1 or self.channels not in (1, 3):
            raise AezooError(f"{self} needs a positive side and multiple, and 1 or 3 channels.")

    def shape(self, aspect: float = 1.0) -> tuple[int, int, int]:
        """(height, width, channels) for pictures whose width is `aspect` times their height."""
        aspect = min(max(aspect, 1 / _MOST_ASPECT), _MOST_ASPECT) if self.keeps_shape else 1.0
        height, width = (
            self.multiple * max(1, round(self.side * factor / self.multiple))
            for factor in (1 / math.sqrt(aspect), math.sqrt(aspect))
        )
        return height, width, self.channels
