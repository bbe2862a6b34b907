"""Running jobs on Dask workers that share no file system with the user."""

from aezoo.runner.cluster.dispatcher import dispatch

__all__ = ["dispatch"]
