import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from aezoo.datasets import Located
from aezoo.runner.benchmark import Benchmark, Draw
from aezoo.table_options import NO_OPTIONS

SAID = "40 test rows are also in the training part"


def counted(folder="data", limit=None):
    benchmark = Benchmark.read(Located(folder, NO_OPTIONS), (), need_labels=False)
    return benchmark.split(Draw(0, limit)).test_rows_in_train


def test_run_the_board_and_the_report_say_how_many_test_rows_were_trained_on(cli, cases):
    names = ("nearest-neighbour", "logistic")
    for _ in ("fitted", "stored"):
        finished = cli("run", *names, "--data", cases / "test_rows_in_train/data", "--repeats", 1)
        assert SAID in finished.err and SAID in finished.out
    for command in (["leaderboard"], ["leaderboard", "--format", "markdown"], ["compare", *names]):
        assert SAID in cli(*command).out
    listed = json.loads(cli("leaderboard", "--format", "json").out)
    assert [row["test_rows_in_train"] for row in listed] == [40, 40]
    table = csv.DictReader(io.StringIO(cli("leaderboard", "--format", "csv").out))
    assert [row["test_rows_in_train"] for row in table] == ["40", "40"]
    assert SAID in Path(cli("report").out.strip()).read_text("utf-8")


def test_a_tables_rows_match_by_features_whatever_their_ids_labels_and_spelling():
    x = np.random.default_rng(0).normal(size=(80, 3)).round(3)
    train = pd.DataFrame(x[:60], columns=list("abc")).assign(id=range(60), label="p")
    test = pd.DataFrame(x[53:], columns=list("abc")).assign(id=range(100, 127), label="q")
    train.loc[:20, "label"] = "q"
    Path("data").mkdir()
    train.to_csv("data/train.csv", index=False)
    test[test.columns[::-1]].to_csv("data/test.csv", index=False, float_format="%.5f")
    assert counted() == 7


@pytest.mark.parametrize("shape", [(5,), (6, 6), (6, 6, 3)])
@pytest.mark.parametrize("levels", [255, 1000])
@pytest.mark.parametrize("copies", [0, 4])
def test_arrays_rows_are_counted(shape, levels, copies):
    x = np.random.default_rng(0).integers(levels + 1, size=(40, *shape)) / levels
    nearly = x[:1] * 0.999
    Path("data").mkdir()
    np.savez("data/train.npz", x=x[:30])
    np.savez("data/test.npz", x=np.concatenate([x[30 - copies :], nearly]))
    assert counted() == copies


def test_pictures_match_by_their_pixels_whatever_their_files():
    pictures = np.random.default_rng(0).integers(256, size=(12, 8, 8, 3), dtype=np.uint8)
    for part, rows, suffix in [("train", range(8), "png"), ("test", range(5, 12), "bmp")]:
        for row in rows:
            folder = Path("data", part, "ab"[row % 2])
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pictures[row]).save(folder / f"{part}{row}.{suffix}")
    assert counted() == 3


def test_only_the_rows_within_a_train_size_count():
    x = np.random.default_rng(0).normal(size=(30, 4))
    Path("data").mkdir()
    for part in ("train", "test"):
        np.savez(f"data/{part}.npz", x=x)
    assert counted(limit=10) == 10
