"""The task "recover": finding the atoms that the data was made from."""

import math

import numpy as np

from aezoo.errors import Unsuitable
from aezoo.metrics import Score
from aezoo.pipeline import Chain
from aezoo.tasks.experiment import Arrays, Experiment, Outputs
from aezoo.training.linear import row_blocks

_WIDEST_DENSE = 2**14


class Recover:
    """Give each planted atom a latent of its own, which decodes to the atom's direction."""

    ranked_by = ("feature_recovery",)

    def per_row(self, outputs: Outputs) -> Arrays:
        if outputs.experiment.atoms is None:
            raise Unsuitable("the data has no atoms")
        if not outputs.experiment.chain.decoder:
            raise Unsuitable("it has no decoder")
        return {}

    def scores(self, experiment: Experiment, rows: Arrays) -> dict[str, Score | str]:
        planted, shape = np.asarray(experiment.atoms), experiment.fitted.preparation.shape
        if planted.shape[1] != math.prod(shape):
            raise Unsuitable("the samples are prepared to another size than the atoms have")
        found = _directions(experiment.chain, shape) * experiment.units
        return {"feature_recovery": feature_recovery(planted, found)}


def feature_recovery(planted: np.ndarray, found: np.ndarray) -> Score:
    """The mean over the `planted` atoms of the cosine with their match among those `found`.

    Both are (count, features). The match is one to one, and has the greatest sum of cosines. An
    atom for which none is left counts as 0.

    >>> feature_recovery(np.eye(2), np.array([[0.0, 5], [4, 3], [0, 1]])).value
    0.9
    """
    from scipy.optimize import linear_sum_assignment

    def unit(rows: np.ndarray) -> np.ndarray:
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        return rows / np.where(lengths > 0, lengths, 1)

    cosines = unit(planted) @ unit(found).T
    matched = cosines[linear_sum_assignment(cosines, maximize=True)]
    return Score(float(matched.sum() / len(planted)), limits=(-1.0, 1.0))


def _directions(chain: Chain, shape: tuple[int, ...]) -> np.ndarray:
    """(width, features) how a sample moves as each latent alone goes from 0 to 1."""
    if dictionary := chain.stages[str(chain.decoder)].dictionary:
        return dictionary.atoms
    blank = np.zeros_like(chain.encode(np.zeros((1, *shape), np.float32)))
    if blank.size > _WIDEST_DENSE:
        raise Unsuitable(f"it is for dictionaries, and other codes at most {_WIDEST_DENSE:,} wide")
    latents, moved = np.arange(blank.size), []
    for block in row_blocks(latents):
        codes = (block[:, None] == latents).astype(np.float32)
        moved.append(chain.decode(codes.reshape(-1, *blank.shape[1:])))
    return (np.concatenate(moved) - chain.decode(blank)).reshape(blank.size, -1)
