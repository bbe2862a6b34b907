"""What a model of a table can do besides answer. `aezoo.model.abilities` has the protocols.

Every command loads the kinds, so each ability imports its code only when it is used.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from aezoo.errors import AezooError, Unsuitable
from aezoo.files import check_destination, writing
from aezoo.progress import log

if TYPE_CHECKING:
    from aezoo.data import Samples
    from aezoo.datasets import Located
    from aezoo.explain import Explanation
    from aezoo.export.graph import Interface
    from aezoo.output import NamedRuns
    from aezoo.pipeline import Fitted

_FIGURES = 6
"""Digits past float32's are noise, and make 39.1 into 39.09999990463257."""


class TableAbilities:
    def write(
        self, path: Path, preparation: Any, runs: "NamedRuns", inputs: Iterable[Path]
    ) -> None:
        from aezoo.output import write_npz

        columns = preparation.built_in_columns("write the rows of")
        suffix, offered = path.suffix.lower(), [".csv", ".tsv", ".parquet", ".xlsx"]
        if all(column.numeric for column in columns):
            offered.append(".npz")
        with writing(path):
            is_folder = path.is_dir()
        if is_folder or suffix not in offered:
            raise AezooError(
                f"cannot write this table to {path}. Name a file that ends in {', '.join(offered)}."
            )
        check_destination(path, [suffix], inputs)
        (write_npz if suffix == ".npz" else _write_decoded)(path, preparation, runs)

    def can_explain(self, fitted: "Fitted") -> bool:
        columns = cast(Any, fitted.preparation).columns
        built_in = all(column.kind != "plugin" for column in columns)
        return built_in and bool(fitted.chain.classifier or fitted.chain.detects)

    def explain(
        self, fitted: "Fitted", data: "Located", parts: Iterator["Samples"], wanted: Sequence[str]
    ) -> "Explanation":
        from aezoo.kinds.tables.explaining import explain_rows

        return explain_rows(fitted, data, parts, wanted)

    def changes(self, preparation: Any, samples: "Samples", least: float) -> list[str]:
        from aezoo.kinds.tables.drift import changes

        return changes(preparation.read_columns(samples), least)

    def imputed(self, fitted: "Fitted", data: "Located", parts: Iterator["Samples"]) -> Any:
        from aezoo.kinds.tables.filled_files import filled_in_memory
        from aezoo.kinds.tables.imputation import Imputer

        imputer = Imputer(fitted)
        return filled_in_memory(data.source, imputer.preparation, imputer(parts))

    def write_imputed(
        self,
        path: Path,
        fitted: "Fitted",
        data: "Located",
        parts: Iterator["Samples"],
        inputs: Iterable[Path],
    ) -> None:
        from aezoo.kinds.tables.filled_files import write_filled
        from aezoo.kinds.tables.imputation import Imputer

        imputer, encoding = Imputer(fitted), data.options.encoding
        write_filled(
            path, data.source, imputer.preparation, imputer(parts), encoding=encoding, inputs=inputs
        )

    def onnx_interface(self, preparation: Any) -> "Interface":
        from aezoo.kinds.tables.exporting import TableInterface

        columns, interface = preparation.built_in_columns("export"), TableInterface(preparation)
        for name, column in zip(interface.inputs, columns, strict=True):
            if name != column.name:
                log.warning('An input cannot be called "%s", so it is "%s".', column.name, name)
        return interface

    def conversion(self, ours: Any, theirs: Any) -> list[tuple[float, ...]]:
        if ours.kind != theirs.kind:
            raise Unsuitable("it was fitted on a table.")
        if not (ours.named and theirs.named) and ours.shape != theirs.shape:
            raise Unsuitable(
                f"it has {theirs.shape[0]} features, and this data has {ours.shape[0]}."
            )
        starts = zip(ours.columns, ours.column_starts, strict=True)
        here: dict[str, tuple[Any, int]] = {
            column.name: (column, start) for column, start in starts
        }
        table: list[tuple[float, ...]] = []
        for column in theirs.built_in_columns("reuse the encoder of"):
            own, start = here.get(column.name, (None, 0))
            if own is None or own.kind != column.kind:
                raise Unsuitable(f'it needs a {column.kind} column "{column.name}".')
            if column.kind == "category":
                codes = {category: start + code for code, category in enumerate(own.categories)}
                table += [
                    (codes.get(each, 0), each in codes, 0, 0, 1) for each in column.categories
                ]
            elif own.notation != column.notation or own.unit not in ("", column.unit):
                raise Unsuitable(f'its column "{column.name}" is in other units.')
            else:
                unit = column.feature_unit
                factor, offset = own.feature_unit / unit, (own.origin - column.origin) / unit
                table.append((start, factor, offset, -column.limit, column.limit))
        return table


def _write_decoded(path: Path, preparation: Any, runs: "NamedRuns") -> None:
    import numpy as np
    import pyarrow as pa

    from aezoo.kinds.tables.writing import write_table

    schema = pa.schema(
        [(c.name, pa.float64() if c.numeric else pa.string()) for c in preparation.columns]
    )

    def decoded(x: np.ndarray) -> pa.Table:
        placed = zip(preparation.columns, preparation.column_starts, strict=True)
        return pa.table(
            [c.decode(x[:, i : i + c.width], _FIGURES) for c, i in placed], schema=schema
        )

    # The empty run gives a table without rows its header.
    write_table(path, chain([schema.empty_table()], (decoded(np.asarray(x)) for _, x in runs)))
