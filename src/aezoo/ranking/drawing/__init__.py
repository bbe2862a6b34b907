"""The figures. Importing this imports matplotlib, so the leaderboard never does."""

from aezoo.ranking.drawing.canvas import Plate, inline_svg, save
from aezoo.ranking.drawing.gallery import plates

__all__ = ["Plate", "inline_svg", "plates", "save"]
