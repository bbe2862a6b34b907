"""What a model of pictures can do besides answer. `aezoo.model.abilities` has the protocols.

Every command loads the kinds, so each ability imports its code only when it is used.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from aezoo.errors import Unsuitable
from aezoo.progress import log

if TYPE_CHECKING:
    from aezoo.data import Samples
    from aezoo.datasets import Located
    from aezoo.explain import Explanation
    from aezoo.export.graph import Interface
    from aezoo.output import NamedRuns
    from aezoo.pipeline import Fitted


class PictureAbilities:
    declines: ClassVar = {
        "imputed": "this model was fitted on pictures, which have no empty cells. "
        "`aezoo reconstruct` redraws them."
    }

    def write(
        self, path: Path, preparation: Any, runs: "NamedRuns", inputs: Iterable[Path]
    ) -> None:
        from aezoo.kinds.pictures.writing import write_pictures

        write_pictures(path, preparation, runs, inputs)

    def can_explain(self, fitted: "Fitted") -> bool:
        from aezoo.kinds.pictures.explaining import explains_pictures

        return explains_pictures(fitted.chain)

    def explain(
        self, fitted: "Fitted", data: "Located", parts: Iterator["Samples"], wanted: Sequence[str]
    ) -> "Explanation":
        from aezoo.kinds.pictures.explaining import explain_pictures

        return explain_pictures(fitted, data, parts, wanted)

    def onnx_interface(self, preparation: Any) -> "Interface":
        from aezoo.kinds.pictures.exporting import PictureInterface

        return PictureInterface(preparation)

    def conversion(self, ours: Any, theirs: Any) -> list[tuple[float, ...]]:
        if ours.kind != theirs.kind:
            raise Unsuitable("it was fitted on pictures.")
        if ours.shape != theirs.shape:
            raise Unsuitable(
                f"its pictures have shape {theirs.shape}, and these have {ours.shape}."
            )
        if ours.resize != theirs.resize:
            log.warning(
                "The saved encoder had pictures of other proportions stretched, not padded."
            )
        factor, offset, span = 1.0, 0.0, theirs.high - theirs.low
        # Where both run from a file's black to its white, the depth of the files does not matter.
        if not all(
            each.file_range in ("guessed", (each.low, each.high)) for each in (ours, theirs)
        ):
            factor, offset = (ours.high - ours.low) / span, (ours.low - theirs.low) / span
        return [(pixel, factor, offset, 0, 1) for pixel in range(math.prod(ours.shape))]
