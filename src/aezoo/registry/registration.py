"""`aezoo.register`: a plugin given from Python."""

from typing import Any

from aezoo.registry.plugins import add_from_python
from aezoo.registry.resolve import Registry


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
