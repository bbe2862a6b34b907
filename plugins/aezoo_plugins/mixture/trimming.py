"""Leaving out of a fit the training rows that lie far from all the rest."""

import numpy as np

import aezoo
from aezoo_plugins.mixture.class_rows import ClassRows

_LEAST_ROWS, _REFERENCE_ROWS = 20, 1000
_LEAST_SQUARE = 0.01
_APART, _LOOSER = 2, 5


def trimmed(own: ClassRows, most: float, fence: float) -> ClassRows:
    """`own` without its remote rows, which are never more than the share `most` of it.

    A row's remoteness is the log of the radius that holds the share `most / 2` of the rows. So
    outliers cannot vouch for each other, even in a tight cluster, unless they are that many. A row
    is remote where that exceeds the median by `fence` times as much as the ninth decile does,
    which spares most of a long but unbroken tail.

    Beside a machine's idle rows, which hardly vary, all its running rows would be remote. So a far
    looser group stays, if its rows' radii do not reach halfway to the median row. Such a group
    hides no outliers, since its density is low.
    """
    if not most or len(own.rows) < _LEAST_ROWS:
        return own
    centre = np.median(reference := own.sample(_REFERENCE_ROWS), axis=0)
    # In float32, one vast value would round away the differences among the other columns.
    reference = (reference - centre).astype(float)
    rank, nearness, norms = max(2, int(most / 2 * len(reference))), [], []
    for block in aezoo.row_blocks(own.rows):
        block = block - centre
        distances = np.sum(reference**2, axis=1) - 2 * block @ reference.T
        nearness.append(np.partition(distances, rank)[:, rank])
        norms.append(np.sum(block**2.0, 1, float))
    from_centre = np.concatenate(norms)
    squares = np.maximum(np.concatenate(nearness) + from_centre, 0)
    loose_group = (_APART**2 * squares < from_centre) & (squares > _LOOSER**2 * np.median(squares))
    remoteness = np.log(squares + _LEAST_SQUARE * (np.median(squares) or 1))
    median, decile = np.quantile(remoteness, [0.5, 0.9])
    limit = np.quantile(remoteness, 1 - most, weights=own.counts, method="inverted_cdf")
    kept = remoteness <= max(median + fence * (decile - median), limit)
    return own.take(kept | loose_group)
