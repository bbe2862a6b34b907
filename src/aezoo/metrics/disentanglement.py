"""How far each true factor has a coordinate of the code to itself.

Codes are (n, width), and factors (n, count). Every factor takes at least two values.
"""

import math

import numpy as np
from scipy.special import entr

from aezoo.metrics import RATE, Score
from aezoo.metrics.information import surprise

_MOST_BINS, _ROWS_A_CELL = 20, 5
_TREES, _DEPTH, _ROWS_A_TREE = 10, 8, 2000


def binned(values: np.ndarray) -> np.ndarray:
    """(n,) each value's bin, among 20 of equal width. A few distinct values each keep their own.

    Under 2,000 rows there are fewer bins, or else chance alone would show information.

    >>> binned(np.arange(20.0)).tolist().count(0)
    10
    """
    bins = min(max(math.isqrt(len(values) // _ROWS_A_CELL), 2), _MOST_BINS)
    distinct, which = np.unique(values, return_inverse=True)
    if len(distinct) <= bins:
        return which
    return np.digitize(values, np.linspace(float(distinct[0]), float(distinct[-1]), bins + 1)[1:-1])


def _pointwise_information(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(n,) log p(a, b) / (p(a) p(b)) for two rows of bins. Its mean is I(a; b)."""
    return surprise(a) + surprise(b) - surprise(a * _MOST_BINS + b)


def mutual_information(codes: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """(width, count) I(z_j; v_k) in nats, between `binned` values."""
    truths = list(map(binned, factors.T))
    return np.array(
        [[_pointwise_information(z, v).mean() for v in truths] for z in map(binned, codes.T)]
    )


def mutual_information_gap(codes: np.ndarray, factors: np.ndarray) -> Score:
    """The mean over factors v of (I(z_a; v) - I(z_b; v)) / H(v) (Chen et al., 2018).

    z_a is the coordinate that says most about v, and z_b the next, if the code has another.
    """
    best = np.argsort(-mutual_information(codes, factors), axis=0)[:2]
    gaps, influences = [], []
    for v, coordinates in zip(map(binned, factors.T), best.T, strict=True):
        first, *second = (_pointwise_information(binned(codes[:, j]), v) for j in coordinates)
        lead, entropy = first - sum(second), surprise(v)
        gaps.append(lead.mean() / entropy.mean())
        influences.append((lead - gaps[-1] * entropy) / entropy.mean())
    return Score(float(np.clip(np.mean(gaps), 0, 1)), True, np.mean(influences, axis=0), RATE)


def importances(codes: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """(width, count) each coordinate's share in a random forest's prediction of each factor."""
    from sklearn.ensemble import RandomForestRegressor

    rows = min(len(codes), _ROWS_A_TREE)
    forest = RandomForestRegressor(_TREES, max_depth=_DEPTH, max_samples=rows, random_state=0)
    # A tree takes values within 1e-7 of each other to be equal, whatever their units.
    codes, factors = (
        (x - x.mean(axis=0)) / np.where(x.std(axis=0) > 0, x.std(axis=0), 1)
        for x in (codes.astype(float), factors)
    )
    return np.stack([forest.fit(codes, v).feature_importances_ for v in factors.T], axis=1)


def dci(importance: np.ndarray) -> Score:
    """Eastwood and Williams's (2018) disentanglement, from the (width, count) `importances` R.

    It is the sum over coordinates j of rho_j (1 - H(P_j) / log count), where P_j is row j of R as
    shares, and rho_j is that row's share of all R.

    >>> dci(np.eye(3)).value, dci(np.ones((3, 2))).value
    (1.0, 0.0)
    """
    used = importance[importance.any(axis=1)]
    totals = used.sum(axis=1)
    mixing = entr(used / totals[:, None]).sum(axis=1) / math.log(importance.shape[1])
    value = np.average(1 - mixing, weights=totals) if len(used) else 0
    return Score(float(np.clip(value, 0, 1)), limits=RATE)
