"""Tasks that are measured only when they are asked for."""

import json
from pathlib import Path

import numpy as np
import pytest

import aezoo
from aezoo.records import Store
from aezoo.registry import Registry

RUN = ("run", "residual-svd", "--data", "rows.npz", "--format", "json")


class Costly:
    """Its score is the seed, plus `offset`."""

    on_request = True

    def __init__(self, metric="cost", offset=0.0, warning=""):
        self.ranked_by, self.offset, self.warning = metric, offset, warning

    def per_row(self, outputs):
        with Path("measured").open("a") as calls:
            print(self.ranked_by, file=calls)
        if self.offset < 0:
            raise MemoryError
        if not outputs.experiment.chain.classifier:
            raise aezoo.Unsuitable("it has no classifier")
        return {"rows": np.arange(outputs.count) - (outputs.count - 1) / 2}

    def scores(self, experiment, rows):
        value = experiment.fitted.seed + self.offset
        return {self.ranked_by: aezoo.Score(value, True, rows["rows"], warning=self.warning)}


@pytest.fixture(autouse=True)
def _costly(blobs, _in_an_empty_folder):
    np.savez("rows.npz", x=blobs[0], y=blobs[1])
    aezoo.register(tasks={"costly": Costly(), "dear": Costly("price")})
    Path("measured").touch()


def measured():
    return Path("measured").read_text().split()


def metrics(finished):
    [row] = json.loads(finished.out)
    return row["metrics"]


def test_a_stored_run_gains_each_task_once_and_is_not_trained_again(cli):
    plain = metrics(cli(*RUN))
    assert not measured() and "costly" not in cli("leaderboard", "--format", "json").out
    asked = cli(*RUN, "--task", "costly")
    assert "Fitted 0 new" in asked.err and metrics(asked).items() > plain.items()
    both = metrics(cli(*RUN, "--task", "dear", "--task", "costly"))
    assert both["cost"]["low"] < 0 < both["price"]["high"]
    later = cli(*RUN)
    assert "already stored" in later.err and metrics(later) == both
    assert measured() == ["cost", "price"]
    store = Store(Path("aezoo-runs"))
    [record] = store.records()
    assert store.intact(record.id) and store.model_file(record).exists()
    assert {"cost", "price"} < metrics(cli(*RUN, "--force")).keys()


def test_editing_such_a_task_measures_it_alone_and_only_when_asked(cli):
    cli(*RUN, "--task", "costly", "--task", "dear")
    aezoo.register(tasks={"costly": Costly("outlay", 5.0)})
    assert "already stored" in cli(*RUN).err
    found = metrics(cli(*RUN, "--task", "costly", "--task", "dear"))
    assert found["outlay"]["mean"] == 5 and "cost" not in found and "price" in found
    assert measured() == ["cost", "price", "outlay"]


def test_a_task_that_fails_leaves_the_stored_run_as_it_was(cli):
    plain = metrics(cli(*RUN))
    aezoo.register(tasks={"costly": Costly(offset=-1)})
    cli(*RUN, "--task", "costly", status=1)
    assert metrics(cli("leaderboard", "--format", "json")) == plain


def test_a_board_counts_only_the_repeats_and_rows_that_were_asked(cli):
    cli(*RUN, "--task", "costly", "--seed", 1)
    cli("run", "residual-svd", "nearest-neighbour", "--data", "rows.npz", "--repeats", 2)
    shown = cli("leaderboard").out
    [row] = [line for line in shown.partition("rows: costly")[2].splitlines() if " s" in line][:1]
    assert row.split()[1:3] == ["residual-svd", "1.0000"] and row.split()[6] == "1"
    assert shown.count("nearest-neighbour") == 1 and "Not ranked" not in shown


def test_folds_are_each_measured_and_trials_never_are(cli):
    search = ("--tune", 2, "--search", "subspace.rank=[1,2]")
    cli(*RUN, "--folds", 2, *search)
    asked = cli(*RUN, "--folds", 2, *search, "--task", "costly")
    assert "cost" in metrics(asked) and "Fitted 0 new" in asked.err and measured() == ["cost"] * 2


def test_a_suite_a_combination_and_python_can_ask(caplog):
    Path("registry.toml").write_text(
        '[combinations.mine]\nclassifier = "nearest-neighbour"\ntasks = "dear"\n'
        '[suites.all]\ncombinations = ["mine", "pca-2d"]\ntasks = ["costly"]'
    )
    assert {"cost", "price"} < set(aezoo.run("all", data="rows.npz"))
    assert "pca-2d on rows: costly is not measured: it has no classifier" in caplog.text
    aezoo.register(metrics={"extra": aezoo.Metric("dear", lambda outputs: 7)})
    assert "extra" not in aezoo.run("nearest-neighbour", data="rows.npz")
    assert aezoo.run("nearest-neighbour", data="rows.npz", tasks="dear")["extra"].tolist() == [7]


@pytest.mark.parametrize(
    "entry", ["", '[suites.all]\ncombinations = "mlp"', '[combinations.mine]\nclassifier = "mlp"']
)
def test_an_unknown_task_gets_a_suggestion_before_anything_is_fitted(cli, entry):
    Path("registry.toml").write_text(entry and f'{entry}\ntasks = ["costli"]')
    refused = cli(*RUN, *([] if entry else ["--task", "costli"]), status=2)
    assert 'no task named "costli". Did you mean "costly"?' in refused.err
    assert not Path("aezoo-runs").exists()


def test_a_users_metric_keeps_its_name_and_rows_from_a_task_on_request(cli):
    aezoo.register(metrics={"cost": aezoo.Metric("classify", lambda outputs: 7)})
    assert metrics(cli(*RUN, "--task", "costly"))["cost"] == {"mean": 7}


def test_asking_for_embed_adds_its_costly_metrics_to_a_wide_code(cli):
    run = ("run", "pca", "--set", "pca.components=3", *RUN[2:])
    [before] = json.loads(cli(*run).out)
    [after] = json.loads(cli(*run, "--task", "embed").out)
    assert "--task embed" in before["not_measured"]["cluster_ari"]
    assert (
        after["metrics"]["cluster_ari"]["mean"] > 0.5 and "cluster_ari" not in after["not_measured"]
    )
    assert cli("leaderboard").out.count("rows: embed") == 1


def test_a_task_that_applies_only_in_full_loses_its_reason_for_not_applying(cli):
    run = ("run", "pca", "--set", "pca.components=3", "--normal", 0, *RUN[2:])
    assert "embed" in json.loads(cli(*run).out)[0]["not_measured"]
    assert "embed" not in json.loads(cli(*run, "--task", "embed").out)[0]["not_measured"]


def test_a_users_combination_wins_over_a_later_built_in_suite():
    Path("registry.toml").write_text('[combinations.anomalies]\nclassifier = "mlp"')
    assert Registry.load().combination("anomalies").classifier == "mlp"


def test_a_scores_warning_flags_its_row_on_that_board_alone(cli):
    aezoo.register(tasks={"costly": Costly(warning="it cheats")})
    [row] = json.loads(cli(*RUN, "--task", "costly").out)
    before, _, board = cli("leaderboard").out.partition("rows: costly")
    assert "residual-svd (!)" in board and "(!) residual-svd: it cheats, so it ranks" in board
    assert row["warnings"] == ["it cheats"] and "(!)" not in before
