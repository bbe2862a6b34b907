"""Show docstrings' examples as code in the API reference. mkdocs.yml loads this Griffe extension.

Markdown would otherwise read the `>>>` of a doctest as three nested quotations.
"""

import re
from typing import Any

import griffe

EXAMPLE = re.compile(r"(?m)^( *)>>> .*(?:\n.+)*")
"""From a prompt to the next blank line."""


class FenceExamples(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = EXAMPLE.sub(r"\1```pycon\n\g<0>\n\1```", obj.docstring.value)
