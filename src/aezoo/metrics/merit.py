"""Putting scores in order."""


def merit(value: float, higher_is_better: bool) -> float:
    """The score with higher as better, rounded so that the order of a sum cannot break a tie.

    >>> merit(0.1 + 0.2, False) == merit(0.3, False) == -0.3
    True
    """
    return float(f"{value if higher_is_better else -value:.10g}")
