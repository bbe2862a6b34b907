"""The body of a family that is one layer unless it is given another."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Ge, Le

import aezoo
from aezoo import Spec


@dataclass(frozen=True, kw_only=True)
class WideCode(aezoo.Architecture):
    """An architecture whose code may be wider than the data, and needs no hidden layer.

    Attributes:
        sizes: A dense encoder's hidden widths, if it has any.
        width: The code's units.
    """

    sizes: tuple[Annotated[int, Ge(1), Le(65_536)], ...] = ()
    width: aezoo.Count = 128

    @property
    def hidden(self) -> tuple[int, ...]:
        return self.sizes

    @property
    def is_one_layer(self) -> bool:
        return self.body == "dense" and not self.sizes

    def code_width(self, spec: Spec) -> int:
        return self.width
