"""The built-in tasks, one file each. The registry loads this module as it does any plugin."""

from aezoo.registry import hookimpl
from aezoo.tasks.anomaly import Anomaly
from aezoo.tasks.bottleneck import Bottleneck
from aezoo.tasks.classify import Classify
from aezoo.tasks.disentangle import Disentangle
from aezoo.tasks.embed import Embed
from aezoo.tasks.experiment import Task
from aezoo.tasks.generate import Generate
from aezoo.tasks.likelihood import Likelihood
from aezoo.tasks.reconstruct import Reconstruct
from aezoo.tasks.recover import Recover


@hookimpl
def aezoo_tasks() -> dict[str, Task]:
    # A run's rank in JSON is that of the first task that applies to it.
    return {
        "classify": Classify(),
        "anomaly": Anomaly(),
        "reconstruct": Reconstruct(),
        "embed": Embed(),
        "disentangle": Disentangle(),
        "recover": Recover(),
        "generate": Generate(),
        "likelihood": Likelihood(),
        "bottleneck": Bottleneck(),
    }
