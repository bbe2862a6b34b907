"""A fitted model as its user holds it: data in, answers out."""

from aezoo.explain import Explanation
from aezoo.model.creation import fit
from aezoo.model.model import Model, load
from aezoo.model.stored_runs import load_run

__all__ = ["Explanation", "Model", "fit", "load", "load_run"]
