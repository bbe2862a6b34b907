"""The model file: one zip of a JSON manifest and an Orbax checkpoint. Loading runs none of it."""

from aezoo.modelfile.archive import FORMAT, load, save
from aezoo.modelfile.plugin_code import code_changes

__all__ = ["FORMAT", "code_changes", "load", "save"]
