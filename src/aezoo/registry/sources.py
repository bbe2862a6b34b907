"""Digests of source code, so that a fit is redone when the code behind it changes."""

import ast
import hashlib
import inspect
import json
import site
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import numpy as np

_LIBRARIES = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
_CORE = Path(__file__).parent.parent

_read: dict[str, tuple[ModuleSpec, str, list[str]]] = {}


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
    for owner in getattr(thing, "__mro__", [getattr(thing, "func", thing)]):
        name = getattr(owner, "__module__", None) or "builtins"
        if name.partition(".")[0] in ("aezoo", "builtins", "typing"):
            continue
        if _spec(name):
            _follow(name, name.partition(".")[0], files)
        else:
            compiled.extend(_compiled(owner, name, set()))
    return digest(sorted(files.values()), compiled)


def _follow(name: str, package: str, files: dict[str, str]) -> None:
    top = name.partition(".")[0]
    if name in files or top == "aezoo" or not (spec := _spec(name)):
        return
    if top != package and str(spec.origin).startswith(_LIBRARIES):
        return
    # What counts is the text that is running, so a file is read again only once it is reloaded.
    if name not in _read or _read[name][0] is not spec:
        text = Path(str(spec.origin)).read_bytes()
        _read[name] = spec, hashlib.sha256(text).hexdigest(), list(_imports(text, spec))
    _, files[name], imported = _read[name]
    for other in imported:
        _follow(other, package, files)


def _imports(text: bytes, spec: ModuleSpec) -> Iterator[str]:
    """Every name that may be a module which this source imports, its own package included."""
    yield spec.name.rpartition(".")[0]
    for node in ast.walk(ast.parse(text)):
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
            parts = [v for k, v in own if not k.startswith("_") or isinstance(v, FunctionType)]
            parts += thing.__bases__
        else:
            used = (thing.__globals__.get(name) for name in _names(thing.__code__))
            cells = (cell.cell_contents for cell in thing.__closure__ or ())
            parts = [thing.__code__, thing.__defaults__, thing.__kwdefaults__, *used, *cells]
    elif isinstance(thing, CodeType):
        yield f"{thing.co_code.hex()} {thing.co_names}"
        parts = list(thing.co_consts)
    elif isinstance(thing, property):
        parts = [thing.fget]
    elif inspect.ismodule(thing):
        files = {}
        _follow(thing.__name__, "", files)
        yield from (thing.__name__, *sorted(files.values()))
    elif isinstance(thing, list | tuple | dict):
        parts = list(thing.items() if isinstance(thing, dict) else thing)
    elif isinstance(thing, set | frozenset):
        parts = sorted(thing, key=repr)
    else:
        yield _fingerprint(thing)
    for part in parts:
        yield from _compiled(part, module, seen)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
