"""The kind "activations". Every command loads it, so it imports the rest only when it is used."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from aezoo.errors import AezooError
from aezoo.files import check_destination
from aezoo.kinds.tables.kind import Tables
from aezoo.recipes import NO_NEEDS, Needs

if TYPE_CHECKING:
    from collections.abc import Iterable

    from aezoo.data.parts import Parts
    from aezoo.data.samples import Samples
    from aezoo.kinds.activations.preparation import ActivationPreparation
    from aezoo.output import NamedRuns
    from aezoo.table_options import TableOptions


class Activations:
    """Rows of numbers in npy or safetensors shards, which are streamed from disk."""

    name = "activations"
    defaults: ClassVar = Tables.defaults | {"unlabelled": "topk-ae"}

    @property
    def preparation(self) -> type[ActivationPreparation]:
        from aezoo.kinds.activations.preparation import ActivationPreparation

        return ActivationPreparation

    def read(self, source: Any, options: TableOptions, notes: list[str]) -> Parts | Samples | None:
        """What is said to be activations, or is too large for a table.

        Other shards are found by `stored_parts`, since a model of a table can read them too.
        """
        from aezoo.data.samples import ArraySamples
        from aezoo.kinds.activations.reading import shard_parts
        from aezoo.kinds.on_disk import stored_parts

        named = options.kind == self.name
        if named and len(getattr(source, "shape", ())) > 2:  # contexts of tokens, in memory
            return ArraySamples.of("the array", source.reshape(-1, source.shape[-1]))
        if not isinstance(source, Path):
            return None
        if named:
            return shard_parts(source, notes, asked=True) or stored_parts(source, notes)
        with suppress(AezooError):  # which is for the reader of a table to report
            parts: Any = shard_parts(source, remarks := list[str](), asked=True)
            if parts and parts.train.is_too_large_for_a_table:
                notes += remarks
                return parts
        return None

    def adopt(self, samples: Samples, options: TableOptions) -> Samples | None:
        """Asked to, it takes any array of rows."""
        from aezoo.data.samples import ArraySamples
        from aezoo.kinds.activations.reading import ShardSamples

        if isinstance(samples, ShardSamples):
            return samples
        are_rows = isinstance(samples, ArraySamples) and samples.values.ndim == 2
        return samples if are_rows and options.kind == self.name else None

    def learn(self, train: Samples) -> ActivationPreparation:
        return self.learn_for(train, NO_NEEDS)

    def learn_for(self, train: Samples, needs: Needs) -> ActivationPreparation:
        return self.preparation.learn(train, needs.scaling or "shared")

    def write(self, path: Path, preparation: Any, runs: NamedRuns, inputs: Iterable[Path]) -> None:
        from aezoo.output import write_npz

        check_destination(path, [".npz"], inputs)
        write_npz(path, preparation, runs)
