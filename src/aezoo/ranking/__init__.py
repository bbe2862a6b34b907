"""Ranking stored runs: statistics, boards and head-to-head comparisons.

A run's record holds all that is needed, so nothing here knows a task or a metric by name.
"""

from aezoo.ranking.api import compare, leaderboard
from aezoo.ranking.comparison import Comparison
from aezoo.ranking.standings import Leaderboard

__all__ = ["Comparison", "Leaderboard", "compare", "leaderboard"]
