"""Figures and the HTML report. This imports matplotlib, so the leaderboard never imports it."""

from aezoo.report.api import figures, write_report

__all__ = ["figures", "write_report"]
