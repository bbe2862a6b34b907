"""Names: the plugins that offer them, and the registry files that combine them."""

from aezoo.registry.entries import Combination, DatasetEntry, Suite
from aezoo.registry.hooks import Metric, hookimpl
from aezoo.registry.plugins import Plugins
from aezoo.registry.registration import register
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
