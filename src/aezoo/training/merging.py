"""Two mixtures as one of a bounded size, from their components alone.

The components of both are pooled, and the closest pairs are then joined, by Ward's criterion. A
joined component has the pair's mean and covariance, as if it had been fitted to both clusters:

    μ = Σ wᵢ μᵢ        C = Σ wᵢ (Cᵢ + (μᵢ - μ)(μᵢ - μ)ᵀ)

No row is read, so the result gives away no more than the two mixtures did.
"""

import numpy as np

from aezoo.training.local_pca import Components, decompose

_PAIRS_AT_ONCE = 256


def merged(first: Components, second: Components, share: float, most: int) -> Components:
    """One mixture that stands for the rows of two.

    Args:
        first, second: Mixtures of one rank, each with positive weights that add up to 1.
        share: The second one's share of all the rows.
        most: The most components to keep.

    >>> from aezoo.training.local_pca import local_pca
    >>> rows, cluster = np.float32([[0], [1], [2]]), [(np.arange(3), np.ones(3) / 3)]
    >>> both = merged(local_pca(rows, cluster, 1), local_pca(rows + 8, cluster, 1), 0.25, 1)
    >>> both.means.round(3).tolist()
    [[3.0]]
    """
    both = _concatenated(
        first._replace(weights=first.weights * np.float32(1 - share)),
        second._replace(weights=second.weights * np.float32(share)),
    )
    while (excess := len(both.weights) - most) > 0:
        pairs = _closest_pairs(both, min(excess, _PAIRS_AT_ONCE))
        others = Components(*(np.delete(each, pairs.ravel(), axis=0) for each in both))
        both = _concatenated(others, _joined(Components(*(each[pairs] for each in both))))
    return both


def _concatenated(*mixtures: Components) -> Components:
    return Components(*map(np.concatenate, zip(*mixtures, strict=True)))


def _closest_pairs(mixture: Components, wanted: int) -> np.ndarray:
    """(pairs, 2): up to `wanted` pairs that are each other's nearest, and close as pairs go.

    Joining two adds w₁w₂ / (w₁ + w₂) · |μ₁ - μ₂|² to the variance within components.
    """
    means, inverses = mixture.means.astype(float), 1 / mixture.weights.astype(float)
    halves = np.sum(means**2, axis=1)[:, None] / 2 - means @ means.T / 2
    costs = (halves + halves.T) / (inverses[:, None] + inverses)
    np.fill_diagonal(costs, np.inf)
    nearest, least = costs.argmin(axis=1), costs.min(axis=1)
    cheapest = np.argsort(least, kind="stable")[: 2 * wanted]
    chosen = cheapest[(nearest[nearest[cheapest]] == cheapest) & (cheapest < nearest[cheapest])]
    return np.stack([chosen, nearest[chosen]], axis=1)[:wanted]


def _joined(pairs: Components) -> Components:
    """One component for each pair. The arrays' first two axes are (pairs, 2)."""
    count, _, rank, size = pairs.axes.shape
    weights = pairs.weights.sum(axis=1)
    shares = pairs.weights / weights[:, None]
    means = np.sum(shares[..., None] * pairs.means, axis=1)
    # Each covariance is factorsᵀ factors + rest I, and so is their weighted sum.
    own = pairs.axes * np.sqrt((pairs.variances - pairs.rest[..., None]).clip(0))[..., None]
    factors = np.concatenate([own, (pairs.means - means[:, None])[:, :, None]], axis=2)
    factors *= np.sqrt(shares)[..., None, None]
    axes, variances, rest = decompose(factors.reshape(count, -1, size), rank, np.full(count, rank))
    # The component of a single row has a made-up spread, of exactly 1.
    shared = np.sum(shares * np.where(pairs.rest == 1, 0, pairs.rest), axis=1)
    variances = (variances + shared[:, None]) * (variances > 0)
    return Components(means, axes, variances, (rest + shared).astype(np.float32), weights)
