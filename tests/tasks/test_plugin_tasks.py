"""Runs the code of docs/tasks.md, and holds the seam that it shows."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import aezoo
from aezoo.records import COSTS, Store
from aezoo.registry.catalogue import BUILT_IN_METRICS
from aezoo.tasks import aezoo_tasks

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "tasks.md").read_text(encoding="utf-8")
PLUGIN, REGISTRY, COMMANDS = re.findall(r"(?ms)^```\w+\n(.*?)^```$", PAGE)


def test_a_plugins_task_gets_a_board_and_a_figure_that_outlive_the_plugin(cli, digits):
    Path("fading.py").write_text(PLUGIN)
    Path("registry.toml").write_text(REGISTRY)
    ran, _ = (cli(*shlex.split(line)[1:]) for line in COMMANDS.splitlines())
    assert "digits: fade\nsteadiness, higher is better" in ran.out
    assert "pca-2d on digits: fade is not measured: it has no classifier" in ran.err

    x, y = digits[0][:300], digits[1][:300]
    np.savez("rows.npz", x=x, y=y)
    store = Store(Path("aezoo-runs"))
    [path] = [store.model_file(one) for one in store.records() if one.combination == "logistic"]
    answers = [aezoo.load(path).class_scores(x * s).argmax(axis=1) for s in (1, 0.75, 0.5, 0.25)]
    found = json.loads(cli("evaluate", path, "rows.npz", "--format", "json").out)["metrics"]
    assert found["steadiness"]["mean"] == pytest.approx(np.mean(np.ptp(answers, axis=0) == 0))

    Path("registry.toml").unlink()
    script = """
import sys, aezoo
board = aezoo.leaderboard(metric="steadiness")
assert list(board["task"]) == ["fade"] * 2 and (board.steadiness_low < board.steadiness).all()
line = aezoo.figures()["digits-fading"].axes[0].lines[0]
assert line.get_xydata()[0].tolist() == [1, 1] and "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


class Fixed:
    ranked_by = "mine"

    def __init__(self, found):
        self.found = found

    def per_row(self, outputs):
        return {}

    def scores(self, experiment, rows):
        return self.found


@pytest.mark.parametrize(
    ("found", "said"),
    [
        ({"mine": 0.5}, "must be a finite aezoo.Score"),
        ({"mine": aezoo.Score(np.nan)}, "must be a finite aezoo.Score"),
        ({"mine": aezoo.Score.mean(np.ones(999))}, "one value for each test row"),
        ({"parameters": aezoo.Score(0.5)}, '"parameters" is taken'),
        (None, "AttributeError"),
    ],
)
def test_a_faulty_task_is_named_and_costs_no_other(blobs, caplog, found, said):
    aezoo.register(tasks={"faulty": Fixed(found)})
    assert aezoo.run("nearest-neighbour", data=blobs)["accuracy"].tolist() == [1]
    assert 'task "faulty" is left out' in caplog.text and said in caplog.text


@pytest.mark.parametrize(
    ("tasks", "said"),
    [
        ({"a": Fixed}, r"as in Fixed\(\)"),
        ({"a": 1}, "no `ranked_by`"),
    ],
)
def test_what_is_no_task_is_refused(tasks, said):
    with pytest.raises(aezoo.AezooError, match=said):
        aezoo.register(tasks=tasks)


def test_changing_a_tasks_settings_measures_again(blobs):
    for value in (1.0, 2.0):
        aezoo.register(tasks={"fixed": Fixed({"mine": aezoo.Score(value)})})
        assert aezoo.run("nearest-neighbour", data=blobs)["mine"].tolist() == [value]


def test_a_metric_or_option_that_does_not_apply_is_said_so(blobs, caplog):
    aezoo.register(metrics={"mine": aezoo.Metric("classify", lambda outputs: 1)})
    aezoo.run("pca-2d", data=blobs, unknown=[2])
    assert "mine is not measured: it is a metric of classify, and it has no class" in caplog.text
    assert "--unknown only leaves those classes out" in caplog.text


@pytest.mark.parametrize("name", ["macro_f1", "roc_auc", "compile_seconds"])
def test_a_plugins_metric_wins_over_a_built_in_one(blobs, name):
    aezoo.register(metrics={name: aezoo.Metric("classify", lambda outputs: 7)})
    assert aezoo.run("nearest-neighbour", data=blobs)[name].tolist() == [7]
    assert aezoo.leaderboard(metric=name)["ranked_by"].tolist() == [name]
    [record] = Store(Path("aezoo-runs")).records()
    assert record.net_fit_seconds > 0


@pytest.mark.parametrize(
    ("labelled", "metric"), [(True, "knn_accuracy"), (False, "trustworthiness")]
)
def test_a_wide_code_is_on_the_embed_board_with_its_width(cli, blobs, labelled, metric):
    np.savez("rows.npz", x=blobs[0], **({"y": blobs[1]} if labelled else {}))
    aezoo.register(combinations={"wide": {"encoder": "subspace", "decoder": "subspace"}})
    out = cli("run", "wide", "--data", "rows.npz", "--set", "subspace.rank=4").out
    assert re.search(rf"(?s)rows: embed\n{metric}.* Code\n.* 4\n", out)
    [row] = json.loads(cli("leaderboard", "--format", "json").out)
    assert (row["task"], row["code_width"]) == ("reconstruct", 4)
    assert ("linear_accuracy" in row["metrics"]) == labelled


def test_ranking_names_no_task_or_metric():
    words = {*COSTS, "rate"}  # which may be spoken of, and not quoted
    names = re.compile(rf"\b({'|'.join([*aezoo_tasks(), *{*BUILT_IN_METRICS} - words])})\b")
    costs = re.compile(rf"""["']({"|".join(words)})["']""")
    sources = {path.name: path.read_text() for path in (ROOT / "src/aezoo/ranking").glob("*.py")}
    assert len(sources) > 5
    assert not {k: found for k, text in sources.items() if (found := names.findall(text))}
    assert not any(map(costs.search, sources.values()))
