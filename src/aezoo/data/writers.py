"""Prepared samples written back in their original units and form."""

import math
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

import numpy as np

from aezoo.data.preparation import Preparation
from aezoo.errors import AezooError
from aezoo.files import PARTIAL, check_destination, replacing, writing
from aezoo.kinds.tables.preparation import TablePreparation
from aezoo.progress import log

Chunks = Iterable[tuple[Sequence[str], np.ndarray]]
"""Runs of samples: their names, and their prepared values."""

SHEET_PICTURES = 100
_FIGURES = 6
"""Digits past float32's are noise, and make 39.1 into 39.09999990463257."""


def write_samples(
    path: Path | str, preparation: Preparation, chunks: Chunks, inputs: Iterable[str | Path] = ()
) -> None:
    """Write in the form that `path`'s suffix names. Nothing appears unless all of it does.

    `inputs` are the files that `path` must not replace.
    """
    check_output(path, preparation, inputs)
    _writer(Path(path), preparation)(Path(path), preparation, chunks)


def check_output(
    path: Path | str, preparation: Preparation, inputs: Iterable[str | Path] = ()
) -> None:
    """Refuse a path that `write_samples` would refuse."""
    path = Path(path)
    with writing(path):
        only_adds_files = _writer(path, preparation) is _picture_folder
    if not only_adds_files:
        check_destination(path, [path.suffix.lower()], inputs)


def _writer(path: Path, preparation: Preparation) -> Callable[[Path, Any, Chunks], None]:
    suffix = path.suffix.lower()
    if isinstance(preparation, TablePreparation):
        writers = dict.fromkeys((".csv", ".tsv", ".parquet", ".xlsx"), _table)
        if all(column.kind == "number" for column in preparation.columns):
            writers[".npz"] = _npz
        if path.is_dir() or suffix not in writers:
            raise AezooError(
                f"cannot write this table to {path}. Name a file that ends in {', '.join(writers)}."
            )
        return writers[suffix]
    if suffix == ".npz" and not path.is_dir():
        return _npz
    if preparation.shape[2] not in (1, 3, 4):
        raise AezooError(
            f"pictures of {preparation.shape[2]} channels need an .npz file, not {path}."
        )
    if path.is_dir() or not (suffix or path.exists()):
        return _picture_folder
    if suffix == ".png":
        return _sheet
    raise AezooError(f"cannot write pictures to {path}. Name a folder, a .png or an .npz file.")


def _table(path: Path, preparation: TablePreparation, chunks: Chunks) -> None:
    import pyarrow as pa

    from aezoo.kinds.tables.writing import write_table

    types = {"number": pa.float64(), "category": pa.string()}
    schema = pa.schema([(column.name, types[column.kind]) for column in preparation.columns])

    def run(x: np.ndarray) -> pa.Table:
        placed = zip(preparation.columns, preparation.column_starts, strict=True)
        values = [c.decode(np.asarray(x)[:, i : i + c.width], _FIGURES) for c, i in placed]
        return pa.table(values, schema=schema)

    # The empty run gives a table without rows its header.
    write_table(path, chain([schema.empty_table()], (run(x) for _, x in chunks)))


def _npz(path: Path, preparation: Preparation, chunks: Chunks) -> None:
    """One array, x. Its header needs the number of rows, so the rows wait in a file beside it."""
    template = np.asarray(preparation.restore(np.empty((0, *preparation.shape))))
    rows = 0
    with replacing(path) as scratch, tempfile.TemporaryFile(dir=scratch.parent) as waiting:
        for _, x in chunks:
            waiting.write(np.asarray(preparation.restore(x), template.dtype).tobytes())
            rows += len(x)
        waiting.seek(0)
        header = np.lib.format.header_data_from_array_1_0(template)
        header |= {"shape": (rows, *template.shape[1:]), "fortran_order": False}
        with (
            zipfile.ZipFile(scratch, "w") as archive,
            archive.open("x.npy", "w", force_zip64=True) as member,
        ):
            np.lib.format.write_array_header_1_0(member, header)
            shutil.copyfileobj(waiting, member)


def _pictures(preparation: Preparation, chunks: Chunks) -> Iterator[tuple[str, np.ndarray]]:
    for names, x in chunks:
        pictures = np.rint(np.clip(np.asarray(x), 0, 1) * 255).astype(np.uint8)
        yield from zip(names, pictures.reshape(-1, *preparation.shape), strict=True)


def _save_png(picture: np.ndarray, path: Path) -> None:
    from PIL import Image

    Image.fromarray(picture[..., 0] if picture.shape[2] == 1 else picture).save(path, "PNG")


def _sheet(path: Path, preparation: Preparation, chunks: Chunks) -> None:
    pictures = [p for _, p in islice(_pictures(preparation, chunks), SHEET_PICTURES + 1)]
    if not pictures:
        raise AezooError(f"there are no pictures to write to {path}.")
    if len(pictures) > SHEET_PICTURES:
        pictures.pop()
        log.warning(
            "%s shows the first %d pictures. Name a folder to get all.", path, len(pictures)
        )
    height, width, channels = preparation.shape
    across = math.ceil(math.sqrt(len(pictures)))
    down = math.ceil(len(pictures) / across)
    sheet = np.full((down * (height + 1) - 1, across * (width + 1) - 1, channels), 128, np.uint8)
    for index, picture in enumerate(pictures):
        top, left = index // across * (height + 1), index % across * (width + 1)
        sheet[top : top + height, left : left + width] = picture
    with replacing(path) as scratch:
        _save_png(sheet, scratch)


def _picture_folder(path: Path, preparation: Preparation, chunks: Chunks) -> None:
    """A PNG for each sample, called after it. A name that is taken gets -2, -3 and so on."""
    with writing(path):
        taken = {file.name.casefold() for file in path.iterdir()} if path.is_dir() else set()
    tries: dict[str, int] = {}

    def fill(folder: Path) -> None:
        for name, picture in _pictures(preparation, chunks):
            stem = Path(name).stem.lstrip(".").encode()[:200].decode(errors="ignore") or "sample"
            for number in count(tries.get(stem, 1)):
                file = f"{stem}.png" if number == 1 else f"{stem}-{number}.png"
                if file.casefold() not in taken:
                    break
                tries[stem] = number + 1
            taken.add(file.casefold())
            _save_png(picture, folder / file)

    if not path.is_dir():
        with replacing(path) as scratch:
            scratch.mkdir()
            fill(scratch)
        return
    with writing(path), tempfile.TemporaryDirectory(prefix=PARTIAL, dir=path) as waiting:
        fill(Path(waiting))
        for file in list(Path(waiting).iterdir()):
            file.rename(path / file.name)
    if tries:
        log.info("%s: names that were taken got a number, as in %s-2.png.", path, next(iter(tries)))
