"""Digests of source code, which tell when a fit is stale or a model's plugin has changed."""

import dis
import hashlib
import inspect
import json
import re
import sys
from collections.abc import Callable, Iterator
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

LOCAL_MODULE = "aezoo_local_"
"""How the name of a plugin file's module begins. The rest is a digest of the file's path."""
_ADDRESS = r" at 0x[0-9a-fA-F]+"

_KeysOfModule = Callable[[str], list[str]]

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
    found = {pattern: sorted(_CORE.glob(pattern)) for pattern in patterns}
    if unmatched := [pattern for pattern, paths in found.items() if not paths]:
        raise FileNotFoundError(f"no source file matches {unmatched}, so a key would go stale.")
    files = (path for paths in found.values() for path in paths)
    return digest([hashlib.sha256(path.read_bytes()).hexdigest() for path in files])


def source_digest(thing: Any) -> str:
    """A digest of the code behind a class or function.

    That is its module and all that this imports, with installed libraries by their versions. Code
    without a file, as in a notebook, is digested as compiled.
    """
    if isinstance(thing, partial):
        home = getattr(thing.func, "__module__", None) or "builtins"
        bound = _compiled([thing.args, thing.keywords], "__main__", code_behind, set())
        return digest(source_digest(thing.func), _placeless(bound, home))
    files: dict[str, list[str]] = {}
    compiled: list[str] = []
    for owner, module in _definitions(thing):
        if module not in files:
            files[module] = code_behind(module, own_package=module.partition(".")[0])
        if _is_more_than_its_file(owner, module):
            compiled += _placeless(_compiled(owner, module, code_behind, set()), module)
    found = digest(sorted(files.values()), compiled)
    if isinstance(thing, type):
        _drop_stale_traces(thing, found)
    return found


def own_code_digest(recipe: Any) -> str:
    """A digest of the code that a plugin's author wrote for a recipe class and its model.

    Libraries and aezoo are left out, so that it stays the same from one machine to another.
    """
    package = recipe.__module__.partition(".")[0]
    behind = cache(partial(code_behind, own_package=package, with_libraries=False))
    parts: set[str] = set()
    for owner, module in (*_definitions(recipe), *_definitions(recipe.model)):
        parts.update(behind(module))
        is_own = behind(module) or not source_spec(module)
        if is_own and _is_more_than_its_file(owner, module):
            compiled = _placeless(_compiled(owner, module, behind, set()), module)
            parts.add(re.sub(_ADDRESS, "", ascii(compiled)))
    return digest(sorted(parts))


def _definitions(thing: Any) -> Iterator[tuple[Any, str]]:
    """`thing` and its base classes, each with its module, but for aezoo's and Python's own."""
    for owner in getattr(thing, "__mro__", [thing]):
        module = getattr(owner, "__module__", None) or "builtins"
        if module.partition(".")[0] not in ("aezoo", "builtins", "typing"):
            yield owner, module


def _is_more_than_its_file(thing: Any, module: str) -> bool:
    """A class, a closure or an object that a function makes depends on what that was given."""
    return not source_spec(module) or "<locals>" in getattr(thing, "__qualname__", "<locals>")


def _placeless(texts: Iterator[str], module: str) -> list[str]:
    """`texts` without what only says where a plugin's file and its objects happen to lie."""
    places = [rf"{LOCAL_MODULE}\w+"]
    if spec := source_spec(module):
        folder = Path(str(spec.origin)).parent
        # As the `repr` of a path spells it, and as that of a string does.
        places += [_ADDRESS, re.escape(folder.as_posix()), re.escape(repr(str(folder))[1:-1])]
    return [re.sub("|".join(places), "", text) for text in texts]


def _drop_stale_traces(kind: type, found: str) -> None:
    """JAX keys a trace by the model's class, which outlives an edit to a function that it calls."""
    if _last_digest.get(kind, found) != found and "jax" in sys.modules:
        sys.modules["jax"].clear_caches()
    _last_digest[kind] = found


def _compiled(thing: Any, module: str, behind: _KeysOfModule, seen: set[int]) -> Iterator[str]:
    """Text that changes when `thing`, or anything in `module` that it refers to, changes."""
    thing = inspect.unwrap(thing) if callable(thing) else thing
    parts: list[Any] = []
    if isinstance(thing, FunctionType | type):
        yield f"{thing.__module__}.{thing.__qualname__}"
        if id(thing) in seen or thing.__module__ in ("aezoo", "builtins"):
            return
        seen.add(id(thing))
        if thing.__module__ != module:
            yield from behind(thing.__module__)
        elif isinstance(thing, type):
            own = vars(thing).items()
            parts = [(k, v) for k, v in own if isinstance(v, FunctionType) or not _INNER.match(k)]
            parts += thing.__bases__
        else:
            used = (thing.__globals__.get(name) for name in _globals(thing.__code__))
            cells = (cell.cell_contents for cell in thing.__closure__ or ())
            parts = [thing.__code__, thing.__defaults__, thing.__kwdefaults__, *used, *cells]
    elif isinstance(thing, CodeType):
        yield f"{thing.co_code.hex()} {thing.co_names}"
        parts = list(thing.co_consts)
    elif isinstance(thing, _WRAPPERS):
        parts = [getattr(thing, name, None) for name in _WRAPPED]
    elif inspect.ismodule(thing):
        yield from (thing.__name__, *behind(thing.__name__))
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
        yield from _compiled(part, module, behind, seen)


def _globals(code: CodeType) -> Iterator[str]:
    """The global names that `code` reads. Its `co_names` would also have the `x` of `data.x`."""
    loads = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
    yield from (each.argval for each in dis.get_instructions(code) if each.opname in loads)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals(constant)
