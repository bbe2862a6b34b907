"""How a check ends, when it does not pass."""

from unittest import SkipTest

from aezoo.errors import explain


class CheckFailed(AssertionError):
    """A recipe breaks a promise. The message says what to change."""


class Blocked(SkipTest):
    """A check cannot run until another check's failure is mended. Test runners skip it."""


def require(holds: object, message: str) -> None:
    if not holds:
        raise CheckFailed(message)


def described(error: BaseException) -> str:
    """An error as a sentence."""
    text = str(error) if isinstance(error, CheckFailed) else explain(error)
    return text if text.endswith((".", "?")) else f"{text}."
