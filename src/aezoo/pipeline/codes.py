"""A pretrained encoder's codes, remembered so that it encodes each sample once."""

import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from aezoo.files import allocate, release, writing
from aezoo.pipeline.timing import Stopwatch, count_as_spent
from aezoo.progress import bar
from aezoo.records import Store
from aezoo.records.pretrained import Code
from aezoo.registry.sources import digest

_ROWS_AT_ONCE = 16

Encode = Callable[[Any], np.ndarray]


class CodeCache:
    """Codes by encoder and by the sample's values: in a store, or else in a temporary file.

    With `force`, codes that were in the store before are made again.
    """

    def __init__(self, store: Store | None = None, *, force: bool = False) -> None:
        self._kept = store.codes if store else _TemporaryCodes()
        self._force, self._made = force, set[str]()

    def encoded(self, encoder: str, encode: Encode, x: Any) -> np.ndarray:
        """`encode(x)`, from the codes that are remembered and those that are not yet.

        `encoder` is the key of all that decides `encode`. A running stopwatch counts remembered
        codes at the time that they first took.
        """
        if not len(x):
            return encode(x)
        rows_of: dict[str, list[int]] = {}
        for row in range(len(x)):
            rows_of.setdefault(digest(encoder, x[row : row + 1]), []).append(row)
            release(x)
        codes = None
        for rows, code in self._each(rows_of, encode, x):
            if codes is None:
                codes = allocate((len(x), *code.values.shape), np.float32)
            codes[rows] = code.values
            release(codes)
        assert codes is not None
        return codes

    def _each(
        self, rows_of: dict[str, list[int]], encode: Encode, x: Any
    ) -> Iterator[tuple[list[int], Code]]:
        missing = []
        for key, rows in rows_of.items():
            if (not self._force or key in self._made) and (code := self._kept.get(key)):
                count_as_spent(code.seconds)
                yield rows, code
            else:
                missing.append(key)
        with bar("encoding", len(missing)) as advance:
            for start in range(0, len(missing), _ROWS_AT_ONCE):
                keys = missing[start : start + _ROWS_AT_ONCE]
                with Stopwatch() as watch:
                    fresh = encode(x[np.array([rows_of[key][0] for key in keys])])
                    each = watch.elapsed().share(len(keys))
                for key, values in zip(keys, fresh.astype(np.float32, copy=False), strict=True):
                    code = Code(values, each.seconds - each.compile_seconds)
                    self._kept.put(key, code)
                    self._made.add(key)
                    yield rows_of[key], code
                advance(len(keys))


class _TemporaryCodes:
    """One after another in a file without a name, which costs no memory and outlives nothing."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._places: dict[str, tuple[int, float]] = {}
        self._lock = threading.Lock()

    def get(self, key: str) -> Code | None:
        with self._lock:
            if not self._file or key not in self._places:
                return None
            offset, seconds = self._places[key]
            self._file.seek(offset)
            return Code(np.load(self._file), seconds)

    def put(self, key: str, code: Code) -> None:
        with self._lock, writing(Path(tempfile.gettempdir())):
            if not self._file:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            offset = self._file.seek(0, os.SEEK_END)
            np.save(self._file, code.values)
            self._places[key] = offset, code.seconds
