"""The size at which a recipe asks for its pictures."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PictureSize:
    """The value of a recipe's `picture_size`. Every picture is then resized, up or down, to suit.

    Attributes:
        side: The pictures get about `side` x `side` pixels.
        multiple: Their height and width are multiples of this, such as a network's patch size.
        keeps_shape: Whether they get the training pictures' usual aspect ratio, or are square.
        channels: 1 for grey, or 3 for colour.
    """

    side: int
    multiple: int = 1
    keeps_shape: bool = False
    channels: int = 3
