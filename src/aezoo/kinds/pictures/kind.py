"""The kind "pictures": files, folders and lists of them, and arrays with a height and a width."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from aezoo.errors import AezooError
from aezoo.kinds.pictures.abilities import PictureAbilities
from aezoo.recipes import NO_NEEDS, Needs

if TYPE_CHECKING:
    from aezoo.data.parts import Parts
    from aezoo.data.samples import Samples
    from aezoo.kinds.pictures.preparation import PicturePreparation
    from aezoo.table_options import TableOptions

_FOR_PHOTOGRAPHS = {"classifier": "residual-photos", "detector": "defects"}


class Pictures(PictureAbilities):
    """Picture files, folders or lists of them, and arrays of pictures."""

    name = "pictures"
    defaults: ClassVar = {"classifier": "residual-gradients", "detector": "anomaly-gradients"}

    @property
    def suffixes(self) -> frozenset[str]:
        from aezoo.kinds.pictures.decoding import SUFFIXES

        return SUFFIXES

    @property
    def preparation(self) -> type[PicturePreparation]:
        from aezoo.kinds.pictures.preparation import PicturePreparation

        return PicturePreparation

    def read(self, source: Any, options: TableOptions, notes: list[str]) -> Parts | None:
        from aezoo.kinds.on_disk import stored_parts

        return stored_parts(source, notes)

    def adopt(self, samples: Samples, options: TableOptions) -> Samples | None:
        from aezoo.data.samples import ArraySamples
        from aezoo.kinds.pictures.samples import PictureSamples

        if not isinstance(samples, ArraySamples):
            return samples if isinstance(samples, PictureSamples) else None
        if samples.values.ndim == 2 and options.kind == self.name:
            raise AezooError(
                f"{samples.origin} has shape {samples.values.shape}, and --kind pictures needs "
                "(samples, height, width) or (samples, height, width, channels). Reshape it."
            )
        return samples if samples.values.ndim > 2 else None

    def group(self, samples: Samples, notes: list[str]) -> Samples:
        from aezoo.kinds.pictures.near_copies import with_near_copies

        return with_near_copies(samples, notes)

    def learn(self, train: Samples) -> PicturePreparation:
        return self.learn_for(train, NO_NEEDS)

    def learn_for(self, train: Samples, needs: Needs) -> PicturePreparation:
        from aezoo.kinds.pictures.learning import learn_pictures

        return learn_pictures(train, needs.picture_size)

    def special_defaults(self, samples: Samples) -> tuple[dict[str, str], str] | None:
        from aezoo.kinds.pictures.learning import are_photographs

        if reason := are_photographs(samples):
            return _FOR_PHOTOGRAPHS, f"The pictures are photographs, since {reason}"
        return None
