"""Ranking stored runs: the leaderboard, head-to-head comparisons, figures and the report."""

from aezoo.ranking.api import compare, figures, leaderboard, write_report
from aezoo.ranking.comparison import Comparison
from aezoo.ranking.standings import Leaderboard

__all__ = ["Comparison", "Leaderboard", "compare", "figures", "leaderboard", "write_report"]
