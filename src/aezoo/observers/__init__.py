"""Watching runs. The registry loads this module as it does any plugin."""

from collections.abc import Callable

from aezoo.observers.events import Observer
from aezoo.observers.trackers import MLflow, TensorBoard
from aezoo.registry import hookimpl


@hookimpl
def aezoo_observers() -> dict[str, Callable[[str], Observer]]:
    return {"tensorboard": TensorBoard, "mlflow": MLflow}
