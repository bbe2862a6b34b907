import doctest
from importlib import import_module

import pytest

MODULES = ["inference", "layers", "linear", "losses", "noise", "objectives", "schedule"]


@pytest.mark.parametrize("name", [*(f"training.{each}" for each in MODULES), "testing.conformance"])
def test_the_examples_in_the_docstrings_run(name):
    failed, attempted = doctest.testmod(import_module(f"aezoo.{name}"))
    assert attempted and not failed
