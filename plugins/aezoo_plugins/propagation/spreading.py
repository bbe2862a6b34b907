"""Two ways of moving labels along a graph's edges. Every array here is (nodes, classes)."""

import numpy as np
import scipy  # which loads `sparse` on first use

from aezoo_plugins.propagation.graph import Graph

_LEAK = 2e-3
"""It gives each part of a disconnected graph a solution, whichever labels that part holds."""
_LEAST_ITERATIONS, _SOLVER_VALUES = 40, 2**24
_NODES_A_STEP, _LEAST_STEPS, _MOST_STEPS = 4, 2, 12
"""A hundred steps gain a tenth of a point on MNIST, and lose two or three on Fashion-MNIST."""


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

    The more nodes each label has to speak for, the more steps it takes. It stops well short of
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
