"""Planning runs, carrying them out, and measuring what they fit."""

from aezoo.runner.execution import Outcome, execute
from aezoo.runner.planning import Request, plan

__all__ = ["Outcome", "Request", "execute", "plan"]
