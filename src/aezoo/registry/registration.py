"""`aezoo.register`: a plugin given from Python."""

from typing import Any

from aezoo.registry.plugins import add_from_python
from aezoo.registry.resolve import Registry


def register(plugin: object = None, **offers: dict[str, Any]) -> None:
    """Add a plugin for the rest of this process, as in a notebook.

    Give a module or an object with hooks; or what its hooks would return, by keyword: `recipes`,
    `models`, `combinations`, `datasets`, `metrics`. Registering a name again replaces it.

    >>> aezoo.register(recipes={"mine": Mine}, combinations={"mine": {"classifier": "mine"}})
    """
    add_from_python(plugin, offers, lambda: Registry.load(validate=False).plugins)
