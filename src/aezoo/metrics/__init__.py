"""The metrics, as functions from arrays to a `Score`.

scikit-learn has most of their values, and the tests compare with it. It has none of the influences
from which intervals are made, and importing `sklearn.metrics` would add 1.6 s to every `fit`.
"""

from aezoo.metrics.score import Score

__all__ = ["Score"]
