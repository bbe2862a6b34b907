"""Combinations that ask for pictures of different sizes, in one run."""

import pickle
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import aezoo
from aezoo.lazy_rows import Pixels
from aezoo.pipeline.steps import Split
from aezoo.records import Store


class Blur:
    def __init__(self, shape):
        self.shape = shape

    def encode(self, x):
        return x.mean(axis=(1, 2))

    def decode(self, z):
        return np.broadcast_to(z[:, None, None], (len(z), *self.shape))


@dataclass(frozen=True)
class Sized:
    model = Blur
    side: int = 0

    @property
    def picture_size(self):
        return aezoo.PictureSize(self.side) if self.side else None

    def fit(self, data, ctx):
        return Blur(data.x.shape[1:])


@pytest.fixture
def splits(monkeypatch):
    """Each split that is prepared, for the combinations own, small, large and large-too."""
    sides = {"own": 0, "small": 4, "large": 160, "large-too": 160}
    aezoo.register(
        recipes={"sized": Sized},
        models={name: {"recipe": "sized", "side": side} for name, side in sides.items()},
        combinations={name: {"encoder": name, "decoder": name} for name in sides}
        | {"a-code": {"encoder": "own"}},
    )
    made, prepare = [], Split.of
    monkeypatch.setattr(Split, "of", lambda *given: made.append(prepare(*given)) or made[-1])
    return made


@pytest.fixture
def pictures():
    """Each is of one grey of its own, which tells it at any size."""
    return np.arange(0, 240, 15, np.uint8)[:, None, None, None].repeat(8, 1).repeat(8, 2)


def test_each_size_is_prepared_once_from_the_same_pictures(splits, pictures):
    aezoo.run("large", "own", "small", "large-too", data=pictures, repeats=2)

    assert [split.test.x.shape[1:] for split in splits] == [(160, 160, 3), (8, 8, 1), (4, 4, 3)]
    for part in (lambda split: split.test.x, lambda split: split.train.data.x):
        assert all(isinstance(part(split), Pixels) for split in splits)
        assert len({tuple(np.asarray(part(split))[:, 0, 0, 0]) for split in splits}) == 1
    sent = pickle.loads(pickle.dumps(splits[0]))
    np.testing.assert_array_equal(sent.test.x, splits[0].test.x)


def test_reconstructions_of_different_sizes_share_no_board_and_no_comparison(splits, pictures):
    board = aezoo.run("large", "own", "large-too", "a-code", data=np.tile(pictures, (3, 1, 1, 1)))

    assert dict(zip(board.combination, board.task, strict=True)) == {
        "a-code": "embed",
        "own": "reconstruct",
        "large": "reconstruct at 160x160x3",
        "large-too": "reconstruct at 160x160x3",
    }
    assert "psnr" in aezoo.compare("large", "large-too").objects()[0]["metrics"]
    assert "psnr" not in aezoo.compare("large", "own").objects()[0]["metrics"]


def test_a_run_stores_only_small_example_pictures(splits, pictures):
    aezoo.run("large", data=(pictures, np.arange(16) % 2), normal=0, test_noise=0.1)
    store = Store(Path("aezoo-runs"))
    stored = store.samples(store.records()[0])

    sides = {name: array.shape[1] for name, array in stored.items() if array.ndim > 2}
    assert sides.pop("strangest_input") == 128 and set(sides.values()) == {64}


def test_a_plugins_metric_still_gets_pictures_as_floats(splits, pictures):
    aezoo.register(metrics={"top": aezoo.Metric("reconstruct", lambda o: (o.x + o.clean).max())})
    board = aezoo.run("small", data={"train": pictures[:8], "test": pictures[8:]})
    assert board["top"][0] == pytest.approx(2 * 225 / 255)


def test_a_model_file_of_another_picture_size_has_that_sizes_board(pictures):
    aezoo.fit(pictures[:, :4, :4], "pca", settings={"pca.components": 1}).save("small.aezoo")
    aezoo.fit(pictures, "pca", settings={"pca.components": 1}).save("same.aezoo")

    aezoo.run("small.aezoo", "same.aezoo", data=pictures)

    board = aezoo.leaderboard(metric="reconstruction_mse")
    assert dict(zip(board.combination, board.task, strict=True)) == {
        "small.aezoo": "reconstruct at 4x4x1",
        "same.aezoo": "reconstruct",
    }
