"""Promises about the source itself: its imports and its docstrings."""

import ast
import doctest
import graphlib
import inspect
import re
import subprocess
import sys
from importlib import import_module
from itertools import pairwise
from pathlib import Path

import grimp
import pytest

import aezoo
from aezoo.registry.sources import core_digest

ROOT = Path(__file__).parents[1]
WITH_EXAMPLES = sorted(
    ".".join(path.relative_to(ROOT / top).with_suffix("").parts)
    for top in ("src", "plugins")
    for path in (ROOT / top).rglob("*.py")
    if ">>> " in path.read_text(encoding="utf-8")
)
NAMES = {name: inspect.unwrap(getattr(aezoo, name)) for name in aezoo.__all__}
METHODS = {name: getattr(aezoo.Model, name) for name in vars(aezoo.Model) if name[0] != "_"}


def test_no_files_import_each_other_in_a_circle():
    """Imports within functions count, and so do those that are only for types."""
    graph = grimp.build_graph("aezoo", "aezoo_plugins", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert "aezoo.model.evaluation" in imports["aezoo.model.model"]
    graphlib.TopologicalSorter(imports).prepare()


def test_the_subpackages_that_the_docs_name_need_no_import_of_their_own():
    program = "import aezoo; aezoo.training.RecipeOptions; aezoo.testing.check"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_examples_in_the_docstrings_run(name):
    failed, attempted = doctest.testmod(import_module(name))
    assert attempted and not failed


def unnamed(thing, text):
    """The arguments of `thing` that `text` does not mention."""
    arguments = set(inspect.signature(thing).parameters) - {"self"}
    return arguments - set(re.findall(r"\w+", text))


def test_every_public_function_documents_its_arguments():
    functions = {name: each for name, each in NAMES.items() if inspect.isfunction(each)}
    assert {"fit", "run", "glorot"} <= set(functions)
    assert not [name for name, each in functions.items() if not each.__doc__]
    assert not {k: lacks for k, each in functions.items() if (lacks := unnamed(each, each.__doc__))}


def test_every_public_class_documents_itself_and_what_it_is_made_from():
    classes = {name: each for name, each in NAMES.items() if inspect.isclass(each)}
    trees = {name: ast.parse(inspect.getsource(each)).body[0] for name, each in classes.items()}
    assert not [name for name, tree in trees.items() if not ast.get_docstring(tree)]
    for name in classes.keys() - {"Model", "Explanation"}:  # which only aezoo makes
        if not issubclass(kind := classes[name], Exception) and not vars(kind).get("_is_protocol"):
            described = [
                field.target.id
                for field, after in pairwise(trees[name].body)
                if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
            ]
            made = vars(kind).get("__init__", kind)
            inherited = [base.__doc__ for base in kind.__mro__ if base in classes.values()]
            assert not unnamed(made, " ".join([*inherited, *described])), name


@pytest.mark.parametrize("name", METHODS)
def test_every_method_of_a_model_documents_its_arguments_or_points_to_one_that_does(name):
    text = METHODS[name].__doc__
    assert text
    if inspect.isfunction(METHODS[name]):
        shared = re.search(r"(?s)Args:.*?\n\n", aezoo.Model.__doc__)[0]
        others = [METHODS[each].__doc__ for each in METHODS if f"`{each}`" in text]
        assert not unnamed(METHODS[name], " ".join([text, shared, *others]))


def test_a_key_cannot_name_source_files_that_are_not_there():
    with pytest.raises(FileNotFoundError, match="moved"):
        core_digest("splits.py", "moved/*.py")


def outside_the_kinds():
    """Each node of the core's code that is not in `aezoo.kinds`, with its place."""
    root = Path(aezoo.__file__).parent
    for path in sorted(root.rglob("*.py")):
        if root / "kinds" not in path.parents:
            for node in ast.walk(ast.parse(path.read_bytes())):
                yield f"{path.relative_to(root)}:{getattr(node, 'lineno', '')}", node


def test_only_the_kinds_import_the_kinds():
    def imported(node):
        if isinstance(node, ast.ImportFrom):
            return [f"{node.module}.{alias.name}" for alias in node.names]
        return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []

    assert not [
        place
        for place, node in outside_the_kinds()
        if any(name.split(".")[:2] == ["aezoo", "kinds"] for name in imported(node))
    ]


def test_only_the_kinds_ask_whether_data_is_a_table_or_pictures():
    assert not [
        place
        for place, node in outside_the_kinds()
        if isinstance(node, ast.Compare | ast.MatchValue)
        for part in ast.walk(node)
        if isinstance(part, ast.Constant) and part.value in ("table", "pictures")
    ]
