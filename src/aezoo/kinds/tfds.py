"""Datasets from tensorflow-datasets, decoded once and kept as an npz file."""

import re
import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from aezoo.data.arrays import numpy_file
from aezoo.data.parts import Parts
from aezoo.data.samples import quoted
from aezoo.errors import AezooError
from aezoo.files import PARTIAL, cache_folder, replacing, writing
from aezoo.progress import log

# No namespace: a community dataset is code that TFDS would download and run.
_NAME = re.compile(r"(?P<dataset>\w[\w-]*)(?P<variant>(/\w[\w.-]*)?(:\d+\.[\d*]+\.[\d*]+)?)", re.A)


def tfds_parts(name: str) -> Parts:
    """`name` is NAME, NAME/CONFIG or either with :VERSION."""
    if not (match := _NAME.fullmatch(name)):
        raise AezooError(
            f"{quoted(f'tfds:{name}')} does not name a dataset in the TFDS catalogue. "
            "Write tfds:NAME or tfds:NAME/CONFIG."
        )
    dataset, variant = match["dataset"].lower().replace("-", "_"), match["variant"]
    import filelock

    file = cache_folder() / "tfds" / f"{quote(dataset + variant, safe='')}.npz"
    if not _is_whole(file):
        with writing(file):
            file.parent.mkdir(parents=True, exist_ok=True)
            # Workers that want the same dataset wait for the first one's download.
            lock = filelock.FileLock(file.with_suffix(".lock")).acquire()
        with lock:
            if not _is_whole(file):
                _fetch(dataset, variant, file)
    return replace(numpy_file(file), name=dataset.replace("_", "-") + variant.replace("/", "-"))


def _is_whole(file: Path) -> bool:
    """Whether the file is there and passes its checksums. A damaged one is fetched again."""
    try:
        with zipfile.ZipFile(file) as archive:
            return archive.testzip() is None and "x_train.npy" in archive.namelist()
    except (OSError, EOFError, zipfile.BadZipFile):
        return False


def _fetch(dataset: str, variant: str, file: Path) -> None:
    from aezoo.kinds.tfds_download import download

    with writing(file):
        folder = tempfile.TemporaryDirectory(
            prefix=PARTIAL, dir=file.parent, ignore_cleanup_errors=True
        )
    with folder:
        arrays: dict[str, Any] = download(dataset, variant, Path(folder.name))
    with replacing(file) as scratch:
        np.savez(scratch, **arrays)
    log.info("kept tfds:%s in %s.", dataset + variant, file)
