"""Downloading, preparing and decoding a dataset with tensorflow-datasets."""

import io
import logging
import math
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from functools import partial
from http.client import HTTPException
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core import file_adapters, registered
from tensorflow_datasets.core.download import downloader
from tensorflow_datasets.core.utils import gcs_utils, tqdm_utils

from aezoo.data import limits
from aezoo.data.arrays import idx_part
from aezoo.data.parts import ReadRequest
from aezoo.errors import AezooError, suggestion
from aezoo.kinds.pictures.sizing import conformed
from aezoo.progress import bar, log, printable

_STALL_SECONDS = 20
"""A download fails when its server has sent nothing for this long."""

# If two threads overlapped, the later one would put back the earlier one's changes.
_lock = threading.Lock()

_IDX_DATASETS = ("mnist", "fashion_mnist", "kmnist")
_IDX_FILES = ("{}-images-idx3-ubyte.gz", "{}-labels-idx1-ubyte.gz")
_WAIT_SECONDS = 5
_TENSORFLOW = 'pip install ".[tensorflow]" in a clone of aezoo'
_OFFLINE = (
    "Without a network, use the built-in digits, give a folder that holds the dataset's files "
    "(IDX, npz, CSV or pictures), or set AEZOO_TFDS_MIRROR."
)


def download(dataset: str, variant: str, folder: Path) -> dict[str, np.ndarray]:
    """x_train and, where the dataset has them, y_train, x_test and y_test. Works in `folder`."""
    name = f"tfds:{dataset}{variant}"
    try:
        with _patched():
            builder = _prepared(name, dataset, variant, folder)
            return _arrays(name, builder)
    except (AezooError, MemoryError):
        raise
    # A builder is arbitrary code, and TFDS passes on whatever it raises.
    except Exception as error:
        if isinstance(error, ImportError) and "tensorflow" in str(error).lower():
            raise AezooError(f"{name} needs TensorFlow. Install it with: {_TENSORFLOW}") from error
        if _is_timeout(error):
            raise AezooError(
                f"the download of {name} stalled: the server fell silent. Try again.\n{_OFFLINE}"
            ) from error
        cause = " ".join(str(error).split())[:400] or type(error).__name__
        raise AezooError(printable(f"cannot prepare {name}: {cause}")) from error


def _is_timeout(error: BaseException | None) -> bool:
    """Whether a socket's timeout lies under the errors that the libraries wrap round it."""
    while error and not isinstance(error, TimeoutError):
        error = error.__cause__ or error.__context__
    return error is not None


def _prepared(name: str, dataset: str, variant: str, folder: Path) -> Any:
    try:
        stock = registered.imported_builder_cls(dataset)
    except registered.DatasetNotFoundError as error:
        hint = suggestion(dataset, registered.list_imported_builders())
        raise AezooError(f'TFDS has no dataset named "{dataset}". {hint}') from error
    _, options = tfds.core.naming.parse_builder_name_kwargs(dataset + variant)
    manual = None
    if dataset in _IDX_DATASETS:
        builder = _without_tensorflow(stock)(data_dir=folder, file_format="parquet", **options)
        urls = [builder.URL + _IDX_FILES[1].format("train")]
    else:
        own = stock(**options)
        if own.is_prepared():
            return own
        manual = Path(own.data_dir_root, "downloads", "manual")
        builder = stock(data_dir=folder, file_format="parquet", **options)
        urls = [url for url in stock.url_infos or () if url.startswith("http")]
    if urls and (fault := _unreachable(urls[0])):
        also = "" if dataset in _IDX_DATASETS else f" Most TFDS datasets also need: {_TENSORFLOW}"
        raise AezooError(
            f"cannot download {name} from {urlsplit(urls[0]).hostname}: {fault}.\n{_OFFLINE}{also}"
        )
    log.info("downloading and preparing %s. This is done once.", name)
    config = tfds.download.DownloadConfig(try_download_gcs=False, manual_dir=manual)
    builder.download_and_prepare(download_config=config)
    return builder


def _unreachable(url: str) -> str | None:
    """Why the server cannot be reached, within seconds. TFDS itself retries for minutes."""
    fault: list[str | None] = [f"no answer in {_WAIT_SECONDS} seconds"]

    def ask() -> None:
        try:
            with suppress(HTTPError):  # any answer at all shows that there is a way through
                urlopen(Request(url, method="HEAD"), timeout=2 * _WAIT_SECONDS).close()
            fault.append(None)
        except (OSError, ValueError, HTTPException) as error:
            reason = getattr(error, "reason", error)
            fault.append(str(getattr(reason, "strerror", None) or reason))

    # A socket's timeout does not cover looking up the host's name.
    asking = threading.Thread(target=ask, daemon=True)
    asking.start()
    asking.join(_WAIT_SECONDS)
    return fault[-1]


def _without_tensorflow(stock: Any) -> Any:
    """The stock builder calls TensorFlow to unpack, read and encode its files. This does not."""
    from PIL import Image

    mirror = os.environ.get("AEZOO_TFDS_MIRROR")
    if mirror and urlsplit(mirror).scheme not in ("http", "https"):
        raise AezooError(
            "AEZOO_TFDS_MIRROR must be an address that begins with http:// or https://."
        )

    class Builder(stock, skip_registration=True):  # type: ignore[call-arg]
        name = stock.name
        URL = f"{mirror.rstrip('/')}/{stock.name}/" if mirror else stock.URL
        url_infos = stock.url_infos

        def _info(self) -> Any:
            info = super()._info()
            # In the files' own order, a run gives the same result as on a folder of those files.
            info.as_proto.disable_shuffling = True
            return info

        def _split_generators(self, manager: Any) -> dict[str, Any]:
            starts = {"train": "train", "test": "t10k"}
            # One at a time, so that a failure leaves no thread still writing to the folder.
            paths = {
                split: [manager.download(self.URL + file.format(start)) for file in _IDX_FILES]
                for split, start in starts.items()
            }
            return {split: self._generate_examples(*paths[split]) for split in starts}

        def _generate_examples(self, images: Any, labels: Any) -> Iterator[tuple[int, Any]]:
            samples = idx_part(Path(images), Path(labels)).read(ReadRequest(), [])
            assert samples.labels is not None
            for index, (x, y) in enumerate(zip(samples.values, samples.labels, strict=True)):
                yield index, {"image": Image.fromarray(x), "label": int(y)}

    return Builder


def _arrays(name: str, builder: Any) -> dict[str, np.ndarray]:
    info = builder.info
    x_key, y_key = (info.supervised_keys or ("image", "label"))[:2]
    features = dict(info.features.items())
    feature: Any = features.get(x_key) if isinstance(x_key, str) else None
    shape: tuple[Any, ...] = ()
    if isinstance(feature, tfds.features.Image) and None in feature.shape:
        side = math.isqrt(limits.KEPT_PIXELS)
        shape = (side, side, feature.shape[2] or 3)
    elif isinstance(feature, tfds.features.Image | tfds.features.Tensor):
        shape = tuple(feature.shape)
    if not shape or None in shape or np.dtype(feature.np_dtype).kind not in "biuf":
        raise AezooError(
            f"the samples of {name} are not pictures or arrays of one shape. Save what you need "
            "as a table or an npz file."
        )
    labelled = isinstance(y_key, str) and isinstance(features.get(y_key), tfds.features.ClassLabel)
    train = "train" if "train" in info.splits else next(iter(info.splits))
    tests = [split for split in ("test", "validation") if split in info.splits and split != train]

    arrays = {}
    for part, split in [("train", train), *(("test", split) for split in tests)]:
        count = info.splits[split].num_examples
        limits.check_size(name, count, math.prod(shape))
        x, y = np.empty((count, *shape), feature.np_dtype), np.zeros(count, np.int64)
        with bar(f"decoding {name}", count) as advance:
            for index, example in zip(range(count), _examples(builder, split), strict=True):
                sample = example[x_key]
                if sample.shape != shape:
                    sample = np.rint(conformed(sample.astype(np.float32), shape, "pad"))
                x[index] = sample
                y[index] = example[y_key] if labelled else 0
                advance()
        # A test split whose labels are withheld has -1 for each.
        if part == "test" and y.min() < 0:
            continue
        arrays[f"x_{part}"] = x[..., 0] if shape[2:] == (1,) else x
        if labelled:
            arrays[f"y_{part}"] = y
        if part == "test":
            break
    return arrays


def _examples(builder: Any, split: str) -> Iterable[Any]:
    if builder.info.file_format in tfds.core.FileFormat.with_random_access():
        source = builder.as_data_source(split)
        if len(source) != (count := builder.info.splits[split].num_examples):
            raise ValueError(f"{builder.data_dir} holds {len(source):,} of {count:,} examples.")
        return source
    return tfds.as_numpy(builder.as_dataset(split))


@contextmanager
def _patched() -> Iterator[None]:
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
        timed = partial(downloader._open_with_requests, timeout=_STALL_SECONDS)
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
    with urlopen(url, timeout=_STALL_SECONDS) as response:
        yield response, iter(partial(response.read, io.DEFAULT_BUFFER_SIZE), b"")
