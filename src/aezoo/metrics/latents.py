"""How often each latent of a sparse code fires, and on which rows it fires most."""

from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array

STRONGEST, SHOWN = 8, 12
"""How many rows are kept for each latent, and how many latents a figure shows."""


class Latents(NamedTuple):
    """A summary of the codes of some rows, whose size does not grow with their number.

    >>> from scipy.sparse import csr_array
    >>> found = Latents.of(csr_array([[1.0, 0], [0, 0], [3, 0], [0, 0]]))
    >>> found.frequencies.tolist(), found.rows[0, :3].tolist()
    ([0.5, 0.0], [2, 0, -1])
    """

    total: int
    """The number of rows."""
    firings: np.ndarray
    """(width,) the rows in which each latent is not zero."""
    rows: np.ndarray
    """(width, STRONGEST) the positions of its greatest values, or -1 where it has no more."""
    values: np.ndarray
    """(width, STRONGEST) those values in falling order, or -inf."""

    @classmethod
    def of(cls, codes: "csr_array") -> Self:
        (total, width), entries = codes.shape, codes.tocoo()
        order = np.lexsort((-entries.data, entries.col))
        latents, firings = entries.col[order], np.bincount(entries.col, minlength=width)
        ranks = np.arange(len(order)) - (np.cumsum(firings) - firings)[latents]
        top = ranks < STRONGEST
        rows = np.full((width, STRONGEST), -1)
        values = np.full((width, STRONGEST), -np.inf, np.float32)
        rows[latents[top], ranks[top]] = entries.row[order[top]]
        values[latents[top], ranks[top]] = entries.data[order[top]]
        return cls(total, firings, rows, values)

    def followed_by(self, later: Self) -> Self:
        """The summary of these rows and then those of `later`."""
        rows = np.hstack([self.rows, np.where(later.rows < 0, -1, later.rows + self.total)])
        values = np.hstack([self.values, later.values])
        best = np.argsort(-values, axis=1, kind="stable")[:, :STRONGEST]
        kept = (np.take_along_axis(each, best, axis=1) for each in (rows, values))
        return type(self)(self.total + later.total, self.firings + later.firings, *kept)

    @property
    def frequencies(self) -> np.ndarray:
        """(width,) the share of the rows in which each latent fires."""
        return self.firings / self.total

    def typical(self) -> np.ndarray:
        """A few latents, evenly spaced in rank from the commonest to the rarest.

        Those that fire too seldom to show all their rows are left out, if there are enough others.
        """
        ranked = np.argsort(-self.firings, kind="stable")
        common, alive = (int(np.sum(self.firings >= least)) for least in (STRONGEST, 1))
        count = max(common, min(alive, SHOWN))
        return ranked[np.linspace(0, count - 1, min(count, SHOWN)).round().astype(int)]
