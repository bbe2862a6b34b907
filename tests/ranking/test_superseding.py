"""Which runs are ranked, from made-up records. tests/runner/test_reruns.py makes real ones."""

import json
import shutil

import pytest

import aezoo
from aezoo.ranking import Leaderboard


def rows(*stores):
    board = Leaderboard.of([each.store for each in stores])
    return {(entry.name, entry.condition.title): len(entry.records) for entry in board.entries}


def add(runs, name, code, **fields):
    configuration = repr((name, code, {k: v for k, v in sorted(fields.items()) if k != "seed"}))
    fields = {"definition": code, "configuration": configuration} | fields
    return runs.classifier(name, range(10 * len(code)), **fields)


@pytest.fixture
def others(runs, tmp_path):
    second = type(runs)(tmp_path / "second")
    second.clock = 100
    return second


@pytest.mark.parametrize(
    "elsewhere",
    [{"dataset": "other"}, {"test_noise": 0.5}, {"train_limit": 100}, {"unknown": ["e"]}],
)
def test_earlier_code_elsewhere_is_listed_unranked_and_survives_cleaning(runs, elsewhere, caplog):
    add(runs, "a", "old", **elsewhere)
    add(runs, "a", "new")
    assert rows(runs) == {("a", "toy"): 1}
    assert "outdated: the combination has since" in Leaderboard.of(runs.store).render("markdown")
    assert len(aezoo.leaderboard(runs.store)) == 1
    assert "outdated" in caplog.text
    assert aezoo.clean(runs.store.root).runs == []


def test_the_overall_rank_compare_and_the_report_leave_out_earlier_code(runs, caplog):
    for dataset in ("toy", "other"):
        for name in "abc":
            add(runs, name, "old", dataset=dataset)
    add(runs, "a", "new")
    overall = {
        row["combination"]: row["overall_rank"] for row in Leaderboard.of(runs.store).objects()
    }
    assert overall == {"a": None, "b": 1, "c": 1}
    assert [one["dataset"] for one in aezoo.compare(runs.store, "a", "b").objects()] == ["toy"]
    assert "a on other: outdated" in caplog.text
    assert "a on other: outdated" in aezoo.write_report(runs.store).read_text("utf-8")


def test_going_back_to_earlier_code_anywhere_ranks_all_its_runs_again(runs):
    add(runs, "a", "old", seed=0)
    add(runs, "a", "old", seed=1)
    abandoned = add(runs, "a", "new")
    add(runs, "a", "old", dataset="other")
    assert rows(runs) == {("a", "toy"): 2, ("a", "other"): 1}
    assert aezoo.clean(runs.store.root).runs == [abandoned]


def test_format_1_runs_are_outdated_by_their_settings_alone(runs):
    for dataset, epochs in [("first", 1), ("second", 2), ("third", 2)]:
        runs.classifier("a", [], format=1, dataset=dataset, settings={"epochs": epochs})
    assert set(rows(runs)) == {("a", "second"), ("a", "third")}
    add(runs, "a", "new", settings={"epochs": 2})
    assert set(rows(runs)) == {("a [0.1.0]", "second"), ("a [0.1.0]", "third"), ("a", "toy")}


def test_format_1_runs_on_other_arrays_keep_their_board(runs):
    for data_hash in ("one", "two"):
        runs.classifier("a", [], format=1, data_hash=data_hash)
    assert set(rows(runs)) == {("a", "toy (data one)"), ("a", "toy (data two)")}
    assert aezoo.clean(runs.store.root).runs == []


def test_stores_pool_their_seeds_and_count_a_shared_run_once(runs, others):
    add(runs, "a", "old", seed=0)
    shutil.copytree(runs.store.root, others.store.root)
    add(others, "a", "old", seed=1)
    add(runs, "a", "old", seed=2)
    add(others, "a", "old", seed=2, status="failed", configuration=repr(("a", "old", {})))
    add(others, "b", "old")
    assert rows(runs, others) == rows(others, runs) == {("a", "toy"): 3, ("b", "toy"): 1}


@pytest.mark.parametrize("difference", [{"definition": "new"}, {"configuration": "on a GPU"}])
def test_differing_configurations_in_two_stores_are_separate_rows(runs, others, cli, difference):
    add(runs, "a", "old")
    others.classifier("a", [], **{"definition": "old", "configuration": "new"} | difference)
    stores = ("--store", "store", "--store", "second")
    listed = json.loads(cli("leaderboard", "--format", "json", *stores).out)
    assert [(row["origin"], row["rank"]) for row in listed] == [("second", 1), ("store", 2)]
    assert "a [second] is better" in cli("compare", "a [store]", "a second", *stores).out
    assert '"a [second]", "a [store]"' in cli("compare", "a", "a", *stores, status=2).err
    assert len(aezoo.leaderboard(["store", "second"])) == 2


def test_two_stores_versions_of_a_name_are_not_averaged_over_datasets(runs, others, cli, tmp_path):
    add(runs, "a", "old")
    add(others, "a", "new", dataset="other")
    cli("report", "--store", "store", "--store", "second")
    page = (tmp_path / "aezoo-report.html").read_text("utf-8")
    assert "a [store]" in page and "a [second]" in page


@pytest.mark.parametrize("command", ["run", "clean"])
def test_a_command_that_changes_a_store_refuses_two(cli, command):
    assert "both a and b" in cli(command, "--store", "a", "--store", "b", status=2).err
