"""The k-nearest-neighbour graph of some rows, and two ways of moving labels along its edges.

Time and memory grow about as the rows do. Labels, votes and probabilities are (nodes, classes).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy  # which loads `sparse` on first use

import aezoo

_COMPONENTS, _ROWS_FOR_AXES = 128, 8192
_TREES, _LEAF_ROWS, _ROWS_FOR_SPLIT = 8, 1024, 32
_FALL_OFF, _ONE_SIDED = 2.0, 0.05
"""The farthest neighbour weighs exp(-2) of the nearest. An edge that is not returned weighs 5%."""
_LEAK = 2e-3
"""It gives each part of a disconnected graph a solution, whichever labels that part holds."""
_LEAST_ITERATIONS, _SOLVER_VALUES = 40, 2**24
_NODES_A_STEP, _LEAST_STEPS, _MOST_STEPS = 4, 2, 12
"""A hundred steps gain a tenth of a point on MNIST, and lose two or three on Fashion-MNIST."""


class Graph(NamedTuple):
    weights: "scipy.sparse.csr_array"
    """(nodes, nodes) symmetric. Every node has an edge."""
    nodes: np.ndarray
    """(rows,) each row's node. Copies share one, or their only neighbours would be each other."""

    @classmethod
    def of(cls, points: np.ndarray, neighbours: int, rng: np.random.Generator) -> "Graph":
        """Joins each of (rows, dimensions) `points` to its nearest, most firmly where mutual."""
        (identities,) = aezoo.row_identities(points)
        _, first, nodes = np.unique(identities, return_index=True, return_inverse=True)
        if (count := len(first)) == 1:
            return cls(scipy.sparse.csr_array(np.ones((1, 1), np.float32)), nodes)
        nearest, squares = nearest_neighbours(points[first], min(neighbours, count - 1), rng)
        # Each node sets its own scale, so that sparse regions hold together as dense ones do.
        beyond = squares - squares[:, :1]
        strengths = np.exp(-_FALL_OFF * beyond / (beyond[:, -1:] + 1e-30))
        heads = np.arange(count).repeat(nearest.shape[1])
        chosen = scipy.sparse.csr_array(
            (strengths.ravel(), (heads, nearest.ravel())), (count, count)
        )
        return cls((chosen * chosen.T).sqrt() + _ONE_SIDED * (chosen + chosen.T), nodes)


def graph_space(x: np.ndarray, rng: np.random.Generator, *, unit_length: bool) -> np.ndarray:
    """(rows, at most 128) principal components, half whitened. NaN counts as a column's mean."""
    sample = x[rng.permutation(len(x))[:_ROWS_FOR_AXES]]
    usual = np.ma.masked_invalid(sample).mean(axis=0).filled(0).astype(np.float32)

    def centred(block: np.ndarray) -> np.ndarray:
        return np.nan_to_num(block - usual)

    _, axes, variances = aezoo.principal_axes(centred(sample), min(_COMPONENTS, x.shape[1]))
    scaled = np.asarray(axes) / (np.asarray(variances) + 1e-30) ** 0.25
    points = np.concatenate([centred(block) @ scaled for block in aezoo.row_blocks(x)])
    if unit_length:
        points /= np.linalg.norm(points, axis=1, keepdims=True) + 1e-30
    return points


def nearest_neighbours(
    points: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """(n, count) each point's nearest others and its squared distances to them, nearest first.

    Up to 1,024 points they are exact. Beyond that they are the best that share a leaf with it in a
    forest of random projection trees (Dasgupta and Freund 2008).
    """
    trees = _TREES if len(points) > _LEAF_ROWS else 1
    found = np.empty((len(points), trees, count), np.int32)
    squares = np.empty(found.shape, np.float32)
    for tree in range(trees):
        for leaf in _leaves(points, np.arange(len(points)), rng):
            own = points[leaf] - np.median(points[leaf[:_ROWS_FOR_SPLIT]], axis=0)
            norms = np.sum(own**2, axis=1)
            gaps = (-2 * own) @ own.T + norms
            np.fill_diagonal(gaps, np.inf)
            best = np.argpartition(gaps, count - 1)[:, :count]
            found[leaf, tree] = leaf[best]
            squares[leaf, tree] = np.take_along_axis(gaps, best, axis=1) + norms[:, None]
    found, squares = _sorted_by(found, found, squares)
    squares[:, 1:][found[:, 1:] == found[:, :-1]] = np.inf  # found by several trees
    found, squares = _sorted_by(squares, found, squares)
    return found[:, :count], np.maximum(squares[:, :count], 0)


def _leaves(points: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Halves `rows` until they are few, each time across the longest axis of a handful of them."""
    if len(rows) <= _LEAF_ROWS:
        yield rows
        return
    some = points[rng.choice(rows, _ROWS_FOR_SPLIT)]
    axis = np.linalg.svd(some - some.mean(axis=0), full_matrices=False)[2][0]
    for half in np.array_split(rows[np.argsort(points[rows] @ axis)], 2):
        yield from _leaves(points, half, rng)


def _sorted_by(keys: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(keys.reshape(len(keys), -1), axis=1)
    return [np.take_along_axis(each.reshape(order.shape), order, axis=1) for each in arrays]


def label_counts(graph: Graph, rows: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """How many of the labelled `rows` of each class lie at each node."""
    counts = np.zeros((graph.weights.shape[0], classes), np.float32)
    np.add.at(counts, (graph.nodes[rows], labels), 1)
    return counts


def poisson_votes(graph: Graph, counts: np.ndarray) -> np.ndarray:
    """A one for each node's class by Poisson learning, and only zeros where no label reaches.

    It solves (D - W + leak D) u = b for the weights W and degrees D. Each class's labels share a
    unit source in b, less the mean over classes. See Calder, Cook, Thorpe and Slepčev (2020).
    """
    from scipy.sparse.csgraph import connected_components  # every command loads every plugin
    from scipy.sparse.linalg import LinearOperator, cg

    # Shared out in each part of the graph, or a class with more of its source there would flood it.
    parts, part_of = connected_components(graph.weights, directed=False)
    totals = np.zeros((parts, counts.shape[1]), np.float32)
    np.add.at(totals, part_of, counts)
    sources = counts / np.maximum(totals[part_of], 1)
    sources -= sources.mean(axis=1, keepdims=True)
    # Scaling by the degrees speeds up the solver, and changes no node's best class.
    scale = scipy.sparse.diags_array(graph.weights.sum(axis=1) ** -0.5)
    laplacian = (1 + _LEAK) * scipy.sparse.eye_array(len(counts), dtype=np.float32)
    laplacian = (laplacian - scale @ graph.weights @ scale).tocsr()
    every_class = LinearOperator(
        (counts.size, counts.size), lambda u: laplacian @ u.reshape(counts.shape), dtype=np.float32
    )
    iterations = max(_LEAST_ITERATIONS, _SOLVER_VALUES // counts.size)
    potentials = cg(every_class, (scale @ sources).ravel(), maxiter=iterations)[0]
    potentials = potentials.reshape(counts.shape)
    best = potentials.argmax(axis=1, keepdims=True) == np.arange(counts.shape[1])
    return (best & potentials.any(axis=1, keepdims=True)).astype(np.float32)


def diffused(graph: Graph, counts: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """`chances`, averaged over each node's neighbours again and again, with the labels held fixed.

    The more nodes there are to each label, the more steps it takes. It stops well short of
    the harmonic solution, which forgets where it started and is nearly flat when labels are few.
    """
    walk = (scipy.sparse.diags_array(1 / graph.weights.sum(axis=1)) @ graph.weights).tocsr()
    known = np.flatnonzero(counts.any(axis=1))
    labels = counts[known] / counts[known].sum(axis=1, keepdims=True)
    chances = chances.copy()
    chances[known] = labels
    for _ in range(np.clip(len(counts) // (_NODES_A_STEP * len(known)), _LEAST_STEPS, _MOST_STEPS)):
        chances = walk @ chances
        chances[known] = labels
    return chances
