"""Digests of source code, so that a fit is redone when the code behind it changes."""

import ast
import hashlib
import inspect
import json
import re
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache, cached_property, partial
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, FunctionType, MethodType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_CORE = Path(__file__).parent.parent
_INNER = re.compile(r"__|_abc_|_pytree_|_object_")
"""The attributes that Python and Flax add to a class."""
_WRAPPERS = (property, cached_property, classmethod, partial, MethodType)
_WRAPPED = ("fget", "func", "__func__", "__self__", "args", "keywords")

_read: dict[str, tuple[ModuleSpec, str, set[str]]] = {}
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

    That is its module, and all that this imports from its own package or from files that are not
    installed libraries. Code without a file, as in a notebook, is digested as compiled.
    """
    files: dict[str, str] = {}
    compiled: list[str] = []
    if isinstance(thing, partial):
        bound = _compiled([thing.args, thing.keywords], "__main__", set())
        return digest(source_digest(thing.func), list(bound))
    for owner in getattr(thing, "__mro__", [thing]):
        name = getattr(owner, "__module__", None) or "builtins"
        if name.partition(".")[0] in ("aezoo", "builtins", "typing"):
            continue
        _follow(name, name.partition(".")[0], files)
        # What a function makes, be it a class or a closure, depends on more than its file.
        if not _spec(name) or "<locals>" in getattr(owner, "__qualname__", "<locals>"):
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


def _follow(start: str, package: str, files: dict[str, str]) -> None:
    """Add to `files` the module `start` and all that it imports, short of other libraries."""

    @cache
    def is_library(top: str) -> bool:
        return top == "aezoo" or (top != package and _is_library(_spec(top)))

    waiting, seen = [start], {start, *files}
    for name in waiting:
        top = name.partition(".")[0]
        # A namespace package has no file of its own to tell by, so its modules are asked too.
        if is_library(top) or not (spec := _spec(name)) or (top != package and _is_library(spec)):
            continue
        # What counts is the text that is running, so a file is read again only once it is reloaded.
        if name not in _read or _read[name][0] is not spec:
            text = Path(str(spec.origin)).read_bytes()
            _read[name] = spec, hashlib.sha256(text).hexdigest(), set(_imports(text, spec))
        _, files[name], imported = _read[name]
        waiting += imported - seen
        seen |= imported


def _is_library(spec: ModuleSpec | None) -> bool:
    """By the folder's name, since an environment may borrow another's packages through its path."""
    if spec is None:
        return False
    file = Path(str(spec.origin))
    installed = {"site-packages", "dist-packages"}.intersection(file.parts)
    return bool(installed) or file.is_relative_to(_STANDARD_LIBRARY)


def _imports(text: bytes, spec: ModuleSpec) -> Iterator[str]:
    """Every name that may be a module which this source imports, its own package included."""
    yield spec.name.rpartition(".")[0]
    statements: list[ast.AST] = [ast.parse(text)]
    for node in statements:
        # An expression holds no import, and walking those too would slow every start-up.
        for block in ("body", "orelse", "finalbody", "handlers", "cases"):
            statements += getattr(node, block, ())
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (spec.parent or not node.level):
            base = resolve_name("." * node.level + (node.module or ""), spec.parent)
            yield base
            yield from (f"{base}.{alias.name}" for alias in node.names)


def _spec(name: str) -> ModuleSpec | None:
    """Where the Python source of a module is, found without importing anything."""
    parent = name.rpartition(".")[0]
    if name in sys.modules:
        spec = getattr(sys.modules[name], "__spec__", None)
    elif not parent:
        spec = PathFinder.find_spec(name) if name else None
    elif (above := _spec(parent)) and above.submodule_search_locations:
        spec = PathFinder.find_spec(name, above.submodule_search_locations)
    else:
        return None
    is_source = spec and str(spec.origin).endswith(".py") and Path(str(spec.origin)).is_file()
    return spec if is_source and name != "__main__" else None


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
            files: dict[str, str] = {}
            _follow(thing.__module__, "", files)
            yield from sorted(files.values())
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
        files = {}
        _follow(thing.__name__, "", files)
        yield from (thing.__name__, *sorted(files.values()))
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
