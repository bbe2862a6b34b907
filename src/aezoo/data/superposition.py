"""The built-in dataset `superposition`: sparse sums of more atoms than there are features.

It is a toy of a network's activations (Elhage et al., 2022). A few atoms are common and most are
rare. Some fire only together with a parent, which tempts a dictionary to absorb the parent into
each of its children (Chanin et al., 2024).
"""

import numpy as np

from aezoo.data.samples import ArraySamples, Dataset

FEATURES, ROOTS = 128, 256
PARENTS, CHILDREN = 64, 4
"""Each of the commonest roots has this many children."""
NOISE = 0.01

_TRAIN, _TEST = 50_000, 10_000


def superposition() -> Dataset:
    """The same rows every time, without labels. The atoms are the roots, and then the children."""
    from scipy.sparse import csr_array

    rng = np.random.default_rng(0)
    atoms = rng.standard_normal((ROOTS + PARENTS * CHILDREN, FEATURES))
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    codes = csr_array(firing(_TRAIN + _TEST, rng), dtype=float)
    codes.data = rng.uniform(0.5, 1.5, codes.nnz)
    x = (codes @ atoms + rng.normal(0, NOISE, (_TRAIN + _TEST, FEATURES))).astype(np.float32)
    train, test = (
        ArraySamples.of("superposition", part, atoms=atoms) for part in np.split(x, [_TRAIN])
    )
    return Dataset("superposition", train, test)


def firing(count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, atoms) whether each atom is in each row.

    The i-th root is in a share 0.3 / i^0.7 of the rows, and a child in a quarter of its parent's.
    """
    roots = rng.random((count, ROOTS), np.float32) < 0.3 / np.arange(1, ROOTS + 1) ** 0.7
    chosen = rng.random((count, PARENTS * CHILDREN), np.float32) < 0.25
    return np.hstack([roots, chosen & roots[:, :PARENTS].repeat(CHILDREN, axis=1)])
