"""Which tasks and metrics are measured: the usual ones, and those that wait to be asked for."""

from collections.abc import Collection
from dataclasses import dataclass

from aezoo.registry import Metric, Plugins
from aezoo.registry.sources import core_digest, digest, source_digest
from aezoo.tasks.experiment import Task

_CUTTING = ("benchmark", "normal", "split")
_MEASURING = (*_CUTTING, "one_class", "measuring", "trials", "tuning", "proposals")


@dataclass(frozen=True)
class Measures:
    """Tasks and their further metrics, by name. Unlike `Plugins`, it can be sent to a worker."""

    tasks: dict[str, Task]
    metrics: dict[str, Metric]

    @classmethod
    def usual(cls, plugins: Plugins, also: Collection[str] = ()) -> "Measures":
        """What is measured without being asked for, and what the names in `also` ask for."""
        on_request = plugins.on_request()
        tasks = {
            name: on_request[name] if name in also else task
            for name, task in plugins.offered("tasks").items()
            if name in also or task is not on_request.get(name)
        }
        return cls._of(tasks, plugins)

    @classmethod
    def on_request(cls, plugins: Plugins) -> dict[str, "Measures"]:
        """What each name asks for."""
        return {name: cls._of({name: task}, plugins) for name, task in plugins.on_request().items()}

    @classmethod
    def _of(cls, tasks: dict[str, Task], plugins: Plugins) -> "Measures":
        return cls(
            tasks, {k: one for k, one in plugins.offered("metrics").items() if one.task in tasks}
        )

    def digest(self) -> str:
        """Of all the code that cuts rows and measures a fit."""
        return digest(
            core_digest(
                "metrics/*.py", "tasks/*.py", *(f"runner/{name}.py" for name in _MEASURING)
            ),
            {name: source_digest(task) for name, task in self.tasks.items()},
            {
                name: (metric.task, metric.higher_is_better, source_digest(metric.compute))
                for name, metric in self.metrics.items()
            },
        )
