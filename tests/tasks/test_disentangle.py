"""`mig` and `dci` on planted codes, the factors' way from a file, and the built-in sprites."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from scipy import linalg, ndimage, stats
from sklearn.metrics import mutual_info_score

import aezoo
from aezoo.data import read_dataset
from aezoo.metrics import disentanglement
from aezoo.records import Store


def planted(n, seed=0):
    """Two factors that take a few values, one that takes many, and one that is continuous."""
    rng = np.random.default_rng(seed)
    return np.c_[rng.integers([3, 6, 40], size=(n, 3)), rng.random(n)]


def mig(codes, factors):
    return disentanglement.mutual_information_gap(codes, factors).value


def dci(codes, factors):
    return disentanglement.dci(disentanglement.importances(codes, factors)).value


@pytest.mark.parametrize("metric", [mig, dci])
@pytest.mark.parametrize("n", [300, 3000])
def test_the_true_factors_score_high_in_any_order_and_units_and_a_rotation_does_not(metric, n):
    factors = planted(n)
    codes = np.c_[factors[:, ::-1] * [-3, 1e-9, 5, 1], np.zeros(n)]
    rotated = stats.zscore(factors) @ linalg.hadamard(4) / 2
    assert metric(codes, factors) >= 0.9 and metric(rotated, factors) < 0.4


def test_mig_agrees_with_scikit_learns_mutual_information():
    factors = planted(2000)[:, :2]
    codes = np.random.default_rng(1).normal(factors @ [[1, 0.3, 0], [0.1, 1, 0]], 0.5)
    bins = [np.digitize(z, np.histogram_bin_edges(z, 20)[:-1]) for z in codes.T]
    gaps = []
    for v in factors.T.astype(int):
        *_, second, first = sorted(mutual_info_score(v, z) for z in bins)
        gaps.append((first - second) / stats.entropy(np.bincount(v)))
    assert mig(codes, factors) == pytest.approx(np.mean(gaps))


def test_dci_weighs_each_coordinate_by_its_importance():
    importance = np.array([[0.75, 0.25], [0.25, 0.0], [0.0, 0.75], [0.0, 0.0]])
    by_hand = (1 * (1 - stats.entropy([3, 1], base=2)) + 0.25 + 0.75) / 2
    assert disentanglement.dci(importance).value == pytest.approx(by_hand)


class Copy:
    def encode(self, x):
        return x

    decode = encode


@dataclass(frozen=True)
class Copier:
    model = Copy

    def fit(self, data, ctx):
        return Copy()


@pytest.mark.parametrize("layout", ["one part", "two parts", "folds"])
def test_factors_stay_with_their_rows_from_a_file_through_any_split(layout):
    aezoo.register(
        recipes={"copy": Copier}, combinations={"copy": {"encoder": "copy", "decoder": "copy"}}
    )
    v = planted(1200)
    if layout == "one part":
        np.savez("rows.npz", x=v, factors=v)
    else:
        parts = {"train": v[:800], "test": v[800:]}
        np.savez("rows.npz", **{f"{a}_{k}": parts[k] for a in ("x", "factors") for k in parts})
    board = aezoo.run("copy", data="rows.npz", repeats=1, folds=2 if layout == "folds" else None)
    assert board["mig"].item() > 0.9 and board["dci"].item() > 0.9
    store = Store(Path("aezoo-runs"))
    stored = store.samples(store.records()[0])
    for path, (coordinate, factor) in zip(stored["traversals"], stored["traversed"], strict=True):
        assert np.flatnonzero(np.ptp(path, axis=0)).tolist() == [coordinate] == [factor]


def test_a_saved_model_is_measured_against_factors_and_the_report_shows_traversals(cli):
    factors = np.random.default_rng(0).permutation(planted(400)[:, 2:]) * [0.1, 4]
    x = factors[:, 0, None, None] * np.eye(4) + factors[:, 1, None, None] * np.eye(4)[::-1] / 2
    np.savez("rows.npz", x=x / 4, factors=factors)
    Path("registry.toml").write_text('[combinations.pca]\nencoder = "pca2"\ndecoder = "pca2"')
    cli("run", "pca", "--data", "rows.npz", "--repeats", 1)
    assert any(name.endswith("traversals") for name in aezoo.figures())
    aezoo.fit("rows.npz", "pca").save("pca.aezoo")
    found = json.loads(cli("evaluate", "pca.aezoo", "rows.npz", "--format", "json").out)["metrics"]
    assert 0.5 < found["mig"]["low"] < found["mig"]["mean"] < found["mig"]["high"]


@pytest.mark.parametrize(
    ("factors", "said"),
    [
        (np.zeros((9, 2)), r"\(factors\).*shape \(9, 2\).*each of the 10 samples"),
        (np.zeros((10, 2, 2)), r"shape \(10, 2, 2\)"),
        (np.full(10, np.nan), "must be finite numbers"),
        (np.full(10, "round"), "Number any categories"),
    ],
)
def test_factors_that_do_not_fit_are_refused_by_name(factors, said):
    np.savez("rows.npz", x=np.eye(10), factors=factors)
    with pytest.raises(aezoo.AezooError, match=said):
        read_dataset("rows.npz")


def test_other_factors_make_other_data_so_that_a_stored_score_is_not_reused():
    one, other = (aezoo.ArraySamples.of("x", np.eye(3), factors=v) for v in ([0, 1, 2], [0, 1, 1]))
    assert one.digest() != other.digest()


def test_each_sprite_is_where_its_factors_say_and_as_large_and_none_is_in_both_parts():
    data = read_dataset("builtin:sprites")
    assert data.train.groups is None and not data.notes
    pictures, (shape, size, angle, x, y) = data.test.values[:300], data.test.factors[:300].T
    centres = np.array([ndimage.center_of_mass(picture) for picture in pictures]) + 0.5
    np.testing.assert_allclose(centres, np.c_[y, x], atol=0.15)
    np.testing.assert_allclose(pictures.sum(axis=(1, 2)) / 255, np.pi * size**2, rtol=0.05)
    for row in np.flatnonzero(data.test.labels[:300] == "ellipse"):
        spread = np.cov(np.indices(pictures[row].shape).reshape(2, -1), aweights=pictures[row].flat)
        long_axis = np.degrees(np.arctan2(-2 * spread[0, 1], spread[1, 1] - spread[0, 0]) / 2)
        assert shape[row] == 1 and long_axis == pytest.approx(angle[row], abs=2)
    every = {picture.tobytes() for part in (data.train, data.test) for picture in part.values}
    assert len(every) == len(data.train) + len(data.test)
