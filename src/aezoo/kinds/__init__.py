"""The built-in kinds of data. The registry loads this package as it does any plugin.

Every command does so, and so a kind's class imports the rest of its code only when it is used.
"""

from typing import Any

from aezoo.kinds.activations.kind import Activations
from aezoo.kinds.pictures.kind import Pictures
from aezoo.kinds.series.kind import TimeSeries
from aezoo.kinds.tables.kind import Tables
from aezoo.registry import hookimpl


@hookimpl
def aezoo_kinds() -> dict[str, Any]:
    return {kind.name: kind for kind in (Pictures(), Tables(), Activations(), TimeSeries())}
