"""Digests of source code, so that a fit is redone when the code behind it changes."""

import hashlib
import inspect
import json
import re
import sys
from collections.abc import Iterator
from functools import cache, cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from aezoo.registry.imports import code_behind, source_spec

_CORE = Path(__file__).parent.parent
_INNER = re.compile(r"__|_abc_|_pytree_|_object_")
"""The attributes that Python and Flax add to a class."""
_WRAPPERS = (property, cached_property, classmethod, partial, MethodType)
_WRAPPED = ("fget", "func", "__func__", "__self__", "args", "keywords")

_last_digest: WeakKeyDictionary[type, str] = WeakKeyDictionary()


def digest(*parts: Any) -> str:
    """A short key for plain data and arrays."""
    text = json.dumps(parts, sort_keys=True, default=_fingerprint)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _fingerprint(value: Any) -> str:
    if not hasattr(value, "__array__"):
        return repr(value)
    array = np.ascontiguousarray(value)
    return f"{array.dtype}{array.shape}{hashlib.sha256(array.data).hexdigest()}"


@cache
def core_digest(*patterns: str) -> str:
    """A digest of the core's files that match these globs."""
    files = sorted(path for pattern in patterns for path in _CORE.glob(pattern))
    return digest([hashlib.sha256(path.read_bytes()).hexdigest() for path in files])


def source_digest(thing: Any) -> str:
    """A digest of the code behind a class or function.

    That is its module and all that this imports, with installed libraries by their versions. Code
    without a file, as in a notebook, is digested as compiled.
    """
    files: dict[str, list[str]] = {}
    compiled: list[str] = []
    if isinstance(thing, partial):
        bound = _compiled([thing.args, thing.keywords], "__main__", set())
        return digest(source_digest(thing.func), list(bound))
    for owner in getattr(thing, "__mro__", [thing]):
        name = getattr(owner, "__module__", None) or "builtins"
        if name.partition(".")[0] in ("aezoo", "builtins", "typing"):
            continue
        if name not in files:
            files[name] = code_behind(name, own_package=name.partition(".")[0])
        # What a function makes, be it a class or a closure, depends on more than its file.
        if not source_spec(name) or "<locals>" in getattr(owner, "__qualname__", "<locals>"):
            compiled.extend(_compiled(owner, name, set()))
    found = digest(sorted(files.values()), compiled)
    if isinstance(thing, type):
        _drop_stale_traces(thing, found)
    return found


def _drop_stale_traces(kind: type, found: str) -> None:
    """JAX keys a trace by the model's class, which outlives an edit to a function that it calls."""
    if _last_digest.get(kind, found) != found and "jax" in sys.modules:
        sys.modules["jax"].clear_caches()
    _last_digest[kind] = found


def _compiled(thing: Any, module: str, seen: set[int]) -> Iterator[str]:
    """Text that changes when `thing`, or anything in `module` that it refers to, changes."""
    thing = inspect.unwrap(thing) if callable(thing) else thing
    parts: list[Any] = []
    if isinstance(thing, FunctionType | type):
        yield f"{thing.__module__}.{thing.__qualname__}"
        if id(thing) in seen or thing.__module__ in ("aezoo", "builtins"):
            return
        seen.add(id(thing))
        if thing.__module__ != module:
            yield from code_behind(thing.__module__)
        elif isinstance(thing, type):
            own = vars(thing).items()
            parts = [(k, v) for k, v in own if isinstance(v, FunctionType) or not _INNER.match(k)]
            parts += thing.__bases__
        else:
            used = (thing.__globals__.get(name) for name in _names(thing.__code__))
            cells = (cell.cell_contents for cell in thing.__closure__ or ())
            parts = [thing.__code__, thing.__defaults__, thing.__kwdefaults__, *used, *cells]
    elif isinstance(thing, CodeType):
        yield f"{thing.co_code.hex()} {thing.co_names}"
        parts = list(thing.co_consts)
    elif isinstance(thing, _WRAPPERS):
        parts = [getattr(thing, name, None) for name in _WRAPPED]
    elif inspect.ismodule(thing):
        yield from (thing.__name__, *code_behind(thing.__name__))
    elif isinstance(thing, list | tuple | dict):
        parts = list(thing.items() if isinstance(thing, dict) else thing)
    elif isinstance(thing, set | frozenset):
        parts = sorted(thing, key=repr)
    elif type(thing).__module__ == module and hasattr(thing, "__dict__"):
        if id(thing) not in seen:
            seen.add(id(thing))
            parts = [type(thing), vars(thing)]
    else:
        try:
            yield _fingerprint(thing)
        except (TypeError, ValueError):  # a random key or a date has no plain bytes
            yield repr(thing)
    for part in parts:
        yield from _compiled(part, module, seen)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
