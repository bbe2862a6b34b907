"""The model file: one zip of a JSON manifest and an Orbax checkpoint. Loading runs none of it."""

from aezoo.modelfile.archive import FORMAT, load, save

__all__ = ["FORMAT", "load", "save"]
