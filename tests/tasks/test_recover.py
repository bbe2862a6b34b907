"""`feature_recovery`, the atoms' way from a file, and the built-in data that has them."""

from itertools import permutations

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import aezoo
from aezoo.data import read_dataset, superposition
from aezoo.tasks.recover import feature_recovery


def by_trying_all(planted, found):
    cosines = 1 - cdist(planted, found, "cosine")
    matches = permutations(range(len(found)), len(planted))
    return max(cosines[range(len(planted)), match].mean() for match in matches)


def test_the_match_is_the_best_of_all_that_are_one_to_one():
    planted, found = np.split(np.random.default_rng(0).normal(size=(10, 3)), [4])
    assert feature_recovery(planted, found).value == pytest.approx(by_trying_all(planted, found))


def test_an_atom_without_a_latent_counts_as_zero():
    assert feature_recovery(np.eye(4), np.eye(4)[:1]).value == 0.25
    assert feature_recovery(np.eye(2), np.array([[3.0, 0], [0, 0]])).value == 0.5


@pytest.mark.parametrize("scaling", ["columns", "shared"])
def test_atoms_in_an_npz_are_matched_in_the_datas_own_units(scaling):
    rng = np.random.default_rng(0)
    atoms = rng.normal(size=(2, 4)) * [1, 10, 100, 30]
    x = rng.exponential(size=(200, 2)) @ atoms + 50
    np.savez(path := "planted.npz", x=x, atoms=atoms)
    model = aezoo.fit(path, "pca", settings={"pca.components": 2}, scaling=scaling)
    found = model.decode(np.eye(2)) - model.decode(np.zeros((1, 2)))
    measured = model.evaluate(path).metrics["feature_recovery"].mean
    assert measured == pytest.approx(by_trying_all(atoms, found), abs=1e-4)
    assert model.evaluate(x).not_measured["recover"] == "the data has no atoms"


def test_a_run_measures_recovery_and_other_atoms_are_other_data():
    x = np.random.default_rng(0).normal(size=(400, 3)) * [9, 1, 1]
    np.savez(path := "planted.npz", x=x, atoms=[[1, 0, 0]])
    board = aezoo.run("pca", data=path, settings={"pca.components": 1}, scaling="shared")
    assert abs(board["feature_recovery"].item()) > 0.99  # an axis may point either way
    before = read_dataset(path).train.digest()
    np.savez(path, x=x, atoms=[[0, 1, 0]])
    assert read_dataset(path).train.digest() != before


@pytest.mark.parametrize("atoms", [np.ones((2, 4)), np.ones(3), [[1, np.nan, 0]], [[0, 0, 0]]])
def test_atoms_that_are_no_directions_among_the_samples_are_refused(atoms):
    np.savez(path := "planted.npz", x=np.eye(3), atoms=atoms)
    with pytest.raises(aezoo.AezooError, match=r"planted.npz \(atoms\): the atoms"):
        read_dataset(path)


def test_superposition_is_sparse_in_its_atoms_with_skewed_frequencies_and_a_hierarchy():
    data = read_dataset("builtin:superposition")
    x, atoms = data.test.values, data.test.atoms
    assert (len(data.train), x.shape, atoms.shape) == (50_000, (10_000, 128), (512, 128))
    # The first root is in 30% of the rows, each time with a mean weight of 1.
    assert (x @ atoms[0]).mean() == pytest.approx(0.3, abs=0.1)
    on = superposition.firing(20_000, np.random.default_rng(1))
    assert 6 < on.sum(axis=1).mean() < 8 and on.mean(axis=0).max() > 50 * on.mean(axis=0).min() > 0
    children = on[:, 256:].reshape(-1, 64, 4)
    assert not children[~on[:, :64]].any()
