"""What aezoo changes in tensorflow-datasets while it downloads, and puts back afterwards."""

import io
import logging
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import partial
from itertools import islice
from typing import Any
from urllib.request import urlopen

from tensorflow_datasets.core import file_adapters
from tensorflow_datasets.core.download import downloader
from tensorflow_datasets.core.utils import gcs_utils, tqdm_utils

STALL_SECONDS = 20
"""A download fails when its server has sent nothing for this long."""

# If two threads overlapped, the later one would put back the earlier one's changes.
_lock = threading.Lock()


@contextmanager
def patched() -> Iterator[None]:
    """TFDS has no options for these things, so its modules' attributes are replaced."""
    with _lock, ExitStack() as undo:

        def replace(module: Any, name: str, value: Any) -> None:
            undo.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, value)

        # Some versions ask Google's storage about every dataset, for minutes when offline.
        replace(gcs_utils, "_is_gcs_disabled", True)
        # Parquet is its one format that needs neither TensorFlow nor Linux, but the writer of
        # 4.9.10 silently skips most examples after the first hundred.
        if hasattr(file_adapters, "_batched"):
            replace(file_adapters, "_batched", _batched)
        # It sets no timeout, and would sit through ours eleven times.
        timed = partial(downloader._open_with_requests, timeout=STALL_SECONDS)
        replace(downloader, "_open_with_requests", timed)
        replace(downloader, "_open_with_urllib", _open_ftp)
        replace(downloader, "MAX_RETRIES", 2)
        if not sys.stderr.isatty():
            replace(tqdm_utils, "_active", False)

        # It warns that a dataset has not been prepared yet, and the like.
        chatter = logging.getLogger("absl")
        undo.callback(chatter.setLevel, chatter.level)
        chatter.setLevel(logging.ERROR)
        # Finding no handler, absl would call basicConfig, and the program's own call do nothing.
        placeholder = logging.NullHandler()
        undo.callback(logging.root.removeHandler, placeholder)
        logging.root.addHandler(placeholder)
        # It reports on standard output, where only results belong.
        undo.enter_context(redirect_stdout(io.StringIO()))
        yield


def _batched(examples: Iterable[Any], n: int) -> Iterator[list[Any]]:
    remaining = iter(examples)
    while batch := list(islice(remaining, n)):
        yield batch


@contextmanager
def _open_ftp(url: str, **_: Any) -> Iterator[tuple[Any, Iterable[bytes]]]:
    with urlopen(url, timeout=STALL_SECONDS) as response:
        yield response, iter(partial(response.read, io.DEFAULT_BUFFER_SIZE), b"")
