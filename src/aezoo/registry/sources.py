"""Digests of source code, which tell when a fit is stale or a model's plugin has changed.

`source_digest` covers a class or a function, and `code_behind` all that its module imports, which
is found without importing anything. A plugin's own package and its local modules are followed from
import to import, and keyed by their text. An installed library is keyed by its version. Any other
package that is too large to parse quickly is keyed by the text of all its files. Code with no file,
as in a notebook, is keyed by its bytecode.
"""

import ast
import dis
import hashlib
import inspect
import json
import re
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property, partial
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import Distribution, distributions
from importlib.util import resolve_name
from itertools import accumulate
from pathlib import Path
from pkgutil import get_importer
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

LOCAL_MODULE = "aezoo_local_"
"""How the name of a plugin file's module begins. The rest is a digest of the file's path."""

_CORE = Path(__file__).parent.parent
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_MOST_PARSED_BYTES = 2**19
_IMPORT_LINE = re.compile(r"\n[ \t]*(?:from +(\w[\w.]*) +)?import +(\([^)]*|.*)")
_ADDRESS = r" at 0x[0-9a-fA-F]+"
_INNER = re.compile(r"__|_abc_|_pytree_|_object_")
"""The attributes that Python and Flax add to a class."""
_WRAPPERS = (property, cached_property, classmethod, partial, MethodType)
_WRAPPED = ("fget", "func", "__func__", "__self__", "args", "keywords")

_KeysOfModule = Callable[[str], list[str]]
_texts: dict[str, tuple[object, bytes]] = {}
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


def own_code_digest(*classes: Any) -> str:
    """A digest of the code that a plugin's author wrote for these classes, such as a recipe's.

    Libraries and aezoo are left out, so that it stays the same from one machine to another.
    """
    package = classes[0].__module__.partition(".")[0]
    behind = cache(partial(code_behind, own_package=package, with_libraries=False))
    parts: set[str] = set()
    for owner, module in (found for each in classes for found in _definitions(each)):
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
    """Whether it has no file, or was made by a function whose arguments the file does not show."""
    return not source_spec(module) or "<locals>" in getattr(thing, "__qualname__", "<locals>")


def _placeless(texts: Iterator[str], module: str) -> list[str]:
    """`texts` without paths and memory addresses, which change though the code does not."""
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


class _Source(NamedTuple):
    """A module or a library: its key, and the names that it may import."""

    key: str
    imports: set[str]
    installed: bool = False


_sources: dict[str, tuple[bytes, _Source]] = {}


def code_behind(module: str, own_package: str = "", *, with_libraries: bool = True) -> list[str]:
    """A key for `module`, and for each module or library that it leads to.

    `own_package` is keyed by its text even where it is installed, unless it is large. Without
    libraries, there is no key for any other installed package, nor for the built-in plugins.
    """
    left_out = {"aezoo"} if with_libraries else {"aezoo", "aezoo_plugins"}
    spec_of = cache(source_spec)

    @cache
    def as_library(root: str) -> _Source | None:
        spec = spec_of(root)
        return _library(spec, own=root.partition(".")[0] == own_package) if spec else None

    keys, libraries = [], set()
    waiting, seen = [module], {module}
    for name in waiting:
        # A namespace package has no file of its own, and may hold several libraries.
        root = next(filter(spec_of, accumulate(name.split("."), "{}.{}".format)), None)
        if root is None or root in left_out or root in libraries:
            continue
        if source := as_library(root):
            libraries.add(root)
        elif spec := spec_of(name):
            source = _source(name, Path(str(spec.origin)), partial(_parsed_imports, spec))
        else:
            continue
        if with_libraries or not source.installed or root.partition(".")[0] == own_package:
            keys.append(source.key)
        waiting += source.imports - seen
        seen |= source.imports
    return sorted(filter(None, keys))


def remember_source(package: str) -> None:
    """Read a package's loaded modules, so that a later key is of the code that is running."""
    prefix = f"{package}."
    for name in [package, *(each for each in list(sys.modules) if each.startswith(prefix))]:
        if spec := source_spec(name):
            _text(name, Path(str(spec.origin)))


def source_spec(name: str) -> ModuleSpec | None:
    """Where the Python source of a module is, if it has any."""
    spec = _spec(name)
    is_source = spec and str(spec.origin).endswith(".py") and Path(str(spec.origin)).is_file()
    return spec if is_source and name != "__main__" else None


def _spec(name: str) -> ModuleSpec | None:
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    if not (parent := name.rpartition(".")[0]):
        return PathFinder.find_spec(name) if name else None
    # Not by `PathFinder`, which fails on a folder without __init__.py until its parent is imported.
    folders = getattr(_spec(parent), "submodule_search_locations", None) or ()
    specs = (finder.find_spec(name) for finder in map(get_importer, folders) if finder)
    return next(filter(None, specs), None)


def _library(root: ModuleSpec, *, own: bool) -> _Source | None:
    """A package or a lone module as a whole; or None, if it is to be followed file by file."""
    file = Path(str(root.origin))
    path = file.parent if root.submodule_search_locations else file
    folder = path.parents[root.name.count(".")]
    # An environment may borrow another's packages through its path, so any such folder counts.
    installed = {"site-packages", "dist-packages"}.intersection(file.parts)
    if not installed and file.is_relative_to(_STANDARD_LIBRARY):
        return _Source("", set())
    if own and not _is_large(path):
        return None
    if (version := _version(file, folder)) or installed:
        return _Source(version and f"{root.name} {version}", set(), installed=True)
    if not _is_large(path):
        return None
    keys, imports = [], set()
    for each in sorted(_files(path)):
        parts = each.relative_to(folder).with_suffix("").parts
        name = root.name if each == file else ".".join(parts).removesuffix(".__init__")
        source = _source(name, each, _scanned_imports)
        keys.append(f"{parts} {source.key}")
        imports |= source.imports
    return _Source(hashlib.sha256(ascii(keys).encode()).hexdigest(), imports)


def _files(path: Path) -> Iterable[Path]:
    return filter(Path.is_file, path.rglob("*.py")) if path.is_dir() else [path]


@cache
def _is_large(path: Path) -> bool:
    totals = accumulate(file.stat().st_size for file in _files(path))
    return any(total > _MOST_PARSED_BYTES for total in totals)


@cache
def _version(file: Path, folder: Path) -> str:
    """Of the distribution that installed `file` in `folder`, or "". An editable one has none."""
    line = f"\n{file.relative_to(folder).as_posix()},"
    return next((each.version for each, record in _records(folder) if line in record), "")


@cache
def _records(folder: Path) -> list[tuple[Distribution, str]]:
    """Left as text, since `Distribution.files` takes a second over a whole environment."""
    return [(each, f"\n{each.read_text('RECORD')}") for each in distributions(path=[str(folder)])]


def _source(name: str, file: Path, find_imports: Callable[[bytes], Iterable[str]]) -> _Source:
    text = _text(name, file)
    if name not in _sources or _sources[name][0] is not text:
        _sources[name] = text, _Source(hashlib.sha256(text).hexdigest(), set(find_imports(text)))
    return _sources[name][1]


def _text(name: str, file: Path) -> bytes:
    """What counts is the text that is running, so a loaded module is read once for each load.

    Python reads all kinds of line end alike, and Git changes them from one system to another.
    """
    if spec := getattr(sys.modules.get(name), "__spec__", None):
        stamp: object = id(spec), spec  # a reload makes a new spec, which equals the old one
    else:
        status = file.stat()
        stamp = file, status.st_mtime_ns, status.st_size
    if name not in _texts or _texts[name][0] != stamp:
        _texts[name] = stamp, file.read_bytes().replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return _texts[name][1]


def _parsed_imports(spec: ModuleSpec, text: bytes) -> Iterator[str]:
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


def _scanned_imports(text: bytes) -> Iterator[str]:
    """The same for absolute imports that begin a line, at a small part of the cost of parsing."""
    for base, names in _IMPORT_LINE.findall("\n" + text.decode(errors="replace")):
        for name in re.findall(r"\w[\w.]*", names):
            yield from (base, f"{base}.{name}") if base else (name,)
