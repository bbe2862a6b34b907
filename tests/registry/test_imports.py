"""A plugin's key follows the code that it imports, without parsing a library."""

import ast
import importlib
import sys
from pathlib import Path

import pytest

from aezoo.registry.sources import code_behind, remember_source

BULK = "# padding\n" * 60_000


@pytest.fixture
def key(monkeypatch):
    """key(files) writes those files, and gives the key of `idea` as a new process would."""

    def after_writing(files, folder="code"):
        for name, text in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_text(text)
        monkeypatch.syspath_prepend(Path(folder).absolute())
        return code_behind("idea", own_package="idea")

    yield after_writing
    for name in ("large", "large.layers"):
        sys.modules.pop(name, None)


LARGE = {
    "idea.py": "import large",
    "large/__init__.py": "from large import layers",
    "large/layers.py": "rate = 1",
    "large/tables.py": BULK + "def f():\n    from small import (\n        rates,\n    )",
    "small/__init__.py": "",
    "small/rates.py": "rate = 1",
    "small/unused.py": "rate = 1",
}


def test_a_large_package_is_not_parsed(key, monkeypatch):
    parsed, parse = [], ast.parse
    with monkeypatch.context() as patch:
        patch.setattr(ast, "parse", lambda text: parsed.append(text) or parse(text))
        key(LARGE)
    assert sorted(parsed) == [b"", b"import large", b"rate = 1"]


def test_a_remembered_package_keeps_the_key_of_the_text_that_was_loaded(key):
    files = {"idea/__init__.py": "from idea import rates", "idea/rates.py": "rate = 1"}
    original = key(files)
    importlib.import_module("idea")
    try:
        remember_source("idea")
        assert key({"idea/rates.py": "rate = 22"}) == original
    finally:
        del sys.modules["idea"], sys.modules["idea.rates"]
    assert key({}) != original


@pytest.mark.parametrize(
    ("edited", "counts"),
    [("large/layers.py", True), ("small/rates.py", True), ("small/unused.py", False)],
)
def test_an_edit_counts_in_a_large_package_and_in_what_that_imports(key, edited, counts):
    assert (key(LARGE) != key({edited: "rate = 22"})) == counts


@pytest.mark.parametrize("package", [{}, {"tools/__init__.py": ""}])
def test_an_edit_counts_in_a_folder_without_an_init_file_that_is_not_imported_yet(key, package):
    files = {"idea.py": "def f():\n import tools.plain.rates", "tools/plain/rates.py": "rate = 1"}
    assert key(files | package) != key({"tools/plain/rates.py": "rate = 22"})


def test_a_key_does_not_depend_on_where_the_files_are_or_when_they_were_written(key):
    assert key(LARGE) == key(LARGE, "elsewhere")


def test_an_edit_to_a_loaded_module_counts_once_it_is_reloaded(key):
    before = key(LARGE)
    layers = importlib.import_module("large.layers")
    assert key({}) == key({"large/layers.py": "rate = 22"}) == before
    importlib.reload(layers)
    assert key({}) != before


@pytest.mark.parametrize("folder", ["target", "site-packages"])
def test_an_installed_library_is_keyed_by_its_version(key, folder):
    def installed(place, version, text):
        files = {
            "idea.py": "from lent.layers import rate",
            "lent/__init__.py": "",
            "lent/layers.py": text,
            f"lent_out-{version}.dist-info/METADATA": f"Name: lent-out\nVersion: {version}",
            f"lent_out-{version}.dist-info/RECORD": "lent/__init__.py,,\nlent/layers.py,,",
        }
        return key(files, f"{place}/{folder}")

    first = installed("a", "1.0", "rate = 1")
    assert first == installed("b", "1.0", "not Python at all") != installed("c", "1.1", "rate = 1")
