"""Names: the plugins that offer them, and the registry files that combine them.

`plugins` loads what is offered, `entries` reads what is written, `precedence` merges the two, and
`resolve` turns a name into recipes. `sources` digests the code behind them, for cache keys.
"""

from typing import Any

from aezoo.registry.entries import Combination, DatasetEntry, Suite
from aezoo.registry.plugins import Metric, Plugins, add_from_python, hookimpl
from aezoo.registry.resolve import Registry

__all__ = [
    "Combination",
    "DatasetEntry",
    "Metric",
    "Plugins",
    "Registry",
    "Suite",
    "hookimpl",
    "register",
]


def register(plugin: object = None, **offers: dict[str, Any]) -> None:
    """Add a plugin for the rest of this process, as in a notebook.

    Registering a name again replaces it.

    Args:
        plugin: A module or an object with hooks.
        **offers: What its hooks would return: `recipes`, `models`, `combinations`, `datasets`,
            `metrics`, `tasks`, `kinds` and `observers`.

    >>> register(combinations={"one-subspace": {"encoder": "subspace", "decoder": "subspace"}})
    """
    add_from_python(plugin, offers, lambda: Registry.load(validate=False).plugins)
