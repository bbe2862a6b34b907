"""A table written again with its empty cells filled, and nothing else changed."""

from aezoo.data.filling.fills import FilledRun, empty_cells, fills_of
from aezoo.data.filling.forms import filled_in_memory, write_filled

__all__ = ["FilledRun", "empty_cells", "filled_in_memory", "fills_of", "write_filled"]
