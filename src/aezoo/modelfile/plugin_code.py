"""Whether a model's plugins are still the code that it was fitted with.

A file holds only settings and arrays, so edited code may load them and give other answers.
"""

from collections.abc import Iterator

from aezoo.pipeline import Fitted
from aezoo.registry import Plugins


def fitted_code(fitted: Fitted, plugins: Plugins) -> dict[str, str]:
    """By recipe, the digest to record. A loaded model keeps its file's, so a copy warns too."""
    return _code_now(fitted, plugins) if fitted.plugin_code is None else fitted.plugin_code


def code_changes(fitted: Fitted, plugins: Plugins) -> Iterator[str]:
    """A warning for each recipe whose code is not what the model's file recorded."""
    recorded = fitted_code(fitted, plugins)
    for name, now in _code_now(fitted, plugins).items():
        if recorded.get(name, now) != now:
            plugin = plugins.owner("recipes", name)
            yield (
                f'The code of the recipe "{name}" in the plugin "{plugin.name}" ({plugin.origin}) '
                "has changed since this model was fitted, so its answers may differ. Restore that "
                "code, or fit the model again."
            )


def _code_now(fitted: Fitted, plugins: Plugins) -> dict[str, str]:
    return plugins.code_of(stage.recipe for stage in fitted.chain.stages.values())
