"""Ranking stored runs: the leaderboard, head-to-head comparisons, figures and the report."""

from aezoo.ranking.standings import Leaderboard

__all__ = ["Leaderboard"]
