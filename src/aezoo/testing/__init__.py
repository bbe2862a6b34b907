"""Checks that a recipe keeps the promises that the rest of aezoo relies on.

`aezoo check` runs them from a shell, `check` from Python, and `parametrize_with_checks` in pytest.
"""

from aezoo.testing.conformance import Check, Result, check, checks_of, parametrize_with_checks
from aezoo.testing.subject import CheckFailed

__all__ = ["Check", "CheckFailed", "Result", "check", "checks_of", "parametrize_with_checks"]
