import errno
import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import aezoo
from aezoo.pipeline import fitting
from aezoo.pipeline.timing import Duration, Stopwatch
from aezoo.records import Store

pytestmark = pytest.mark.usefixtures("small")
STORE = Store(Path("aezoo-runs"))


@pytest.fixture
def run(cli):
    """run(...) gives how many stages were fitted."""

    def call(*arguments):
        finished = cli("run", *arguments, "--data", "rows.npz")
        return int(re.search(r"Fitted (\d+) new", finished.err)[1])

    return call


def board(cli):
    return json.loads(cli("leaderboard", "--format", "json").out)


def edit(old, new):
    path = Path("registry.toml")
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_only_what_an_edit_touches_is_refitted(run, blobs):
    names = ("sae-layer1", "sae-layer2", "mlp")
    assert run(*names) == 5  # two layers, two stacks of them, and the mlp
    assert run(*names) == 0
    assert run(*names, "--test-noise", 0.3) == 0
    edit("[8, 4]", "[8, 3]")
    assert run(*names) == 2
    assert run(*names, "--force") == 5
    np.savez("rows.npz", x=blobs[0] ** 3, y=blobs[1])
    assert run(*names) == 5


PLUGIN = """
from dataclasses import dataclass
import aezoo
from aezoo_plugins.baselines import Softmax
from neighbour_file import EPOCHS

@dataclass(frozen=True)
class Mine(Softmax):
    epochs: int = EPOCHS

@aezoo.hookimpl
def aezoo_recipes():
    return {"mine": Mine}
"""


def test_editing_a_plugins_source_refits_it_alone_and_changes_no_seed(run, numbers):
    Path("idea.py").write_text(PLUGIN)
    Path("neighbour_file.py").write_text("EPOCHS = 2")
    edit(
        "[models.sae1]",
        'plugins = ["idea.py"]\n[combinations.mine]\nclassifier = "mine"\n[models.sae1]',
    )
    assert run("mine", "mlp") == 2
    before = numbers()
    Path("idea.py").write_text(PLUGIN + "# a comment")
    assert run("mine", "mlp") == 1
    assert numbers() == before


@pytest.mark.optimised
def test_results_do_not_depend_on_company_or_cache(run, numbers):
    run("sae-layer1", "mlp", "residual-ae", "sae-layer2", "--repeats", 2)
    run("sae-layer2", "residual-ae", "--seed", 1, "--store", "alone")
    together, alone = numbers(), numbers("alone")
    assert len(alone) == 2
    assert alone.items() <= together.items()
    assert together["mlp", "", 0, 0] != together["mlp", "", 1, 0]


def test_fit_time_includes_the_original_time_of_cached_stages(run):
    run("sae-layer1")
    run("sae-layer2")
    first, second = sorted(STORE.records(), key=lambda record: record.combination)
    [shared] = set(first.stages) & set(second.stages)
    notes = [json.loads((STORE.stage(key) / "notes.json").read_text()) for key in second.stages]
    own = [each["notes"]["durations"][key] for each, key in zip(notes, second.stages, strict=True)]
    recorded = [second.metrics[name].value for name in ("fit_seconds", "compile_seconds")]
    assert recorded == pytest.approx(np.sum(own, axis=0))
    assert min(own[second.stages.index(shared)]) > 0


def test_fit_time_includes_encoding_the_rows_for_the_next_stage(run, monkeypatch):
    class Slow(Stopwatch):
        def elapsed(self):
            return Duration(7200, 3600)

    monkeypatch.setattr(fitting, "Stopwatch", Slow)
    run("sae-classifier", "--set", "sae.sizes=[4]", "--set", "sae.epochs=2")
    [record] = STORE.records()
    assert record.metrics["fit_seconds"].value // 3600 == 2
    assert record.metrics["compile_seconds"].value // 3600 == 1


def test_the_board_shows_the_configuration_last_asked_for_and_clean_removes_the_rest(run, cli):
    run("mlp")
    first = board(cli)
    edit("sizes = [8]\nepochs = 3\n[models.class", "sizes = [9]\nepochs = 3\n[models.class")
    run("mlp")
    assert [row["metrics"]["parameters"]["mean"] for row in board(cli)] == [7 * 9 + 10 * 3]
    edit("[9]", "[8]")
    assert run("mlp") == 0
    assert board(cli) == first
    assert "Would remove 1 run(s), 1 stage(s)" in cli("clean", "--dry-run").out
    assert "Removed 1 run(s), 1 stage(s)" in cli("clean").out
    assert (len(STORE.run_ids()), board(cli), run("mlp", "--test-noise", 1)) == (1, first, 0)


def test_clean_refuses_while_a_run_uses_the_store(run, cli):
    run("mlp")
    with STORE.in_use():
        assert "a run is using" in cli("clean", status=2).err


def test_a_diverged_run_is_recorded_and_unranked_while_the_others_go_on(cli):
    arguments = ("--data", "rows.npz", "--set", "mlp.learning_rate=1e9", "--format", "json")
    finished = cli("run", "mlp", "residual-svd", *arguments, status=1)
    assert "diverged" in finished.err
    assert [row["combination"] for row in json.loads(finished.out)] == ["residual-svd"]
    statuses = {record.combination: record.status for record in STORE.records()}
    assert statuses == {"mlp": "failed", "residual-svd": "finished"}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["mlp", "residual-sdv"], 'Did you mean "residual-svd"'),
        (["mlp", "--set", "mlp.epoch=2"], 'Did you mean "epochs"'),
        (["mlp", "--set", "sae.epochs=2"], "would change nothing"),
        (["mlp", "--set", "epochs"], "MODEL.KEY=VALUE"),
        (["mlp", "--repeats", "0"], "repeats"),
        (["mlp", "--seed", "-1"], "seed"),
        (["mlp", "--test-noise", "nan"], "noise"),
        (["mlp", "--train-size", "9999"], "has 1,348 rows"),
        (["mlp", "--train-size", "3"], "10 classes"),
        (["mlp", "--unknown", "11"], 'no class "11"'),
        (["mlp", "--data", "mnst"], 'Did you mean "mnist"'),
    ],
)
def test_a_bad_request_is_one_line_before_any_training(cli, arguments, expected):
    finished = cli("run", *arguments, status=2)
    assert expected in finished.err
    assert finished.err.count("\n") == 1
    assert not Path("aezoo-runs").exists()


def test_a_sweep_runs_its_grid_and_leaves_other_combinations_single(run, cli):
    with Path("registry.toml").open("a") as file:
        file.write('[suites.grid]\ncombinations = ["residual-svd", "mlp"]\n')
        file.write("train_size = [30, 60]\nsweep = { subspace.rank = [1, 2] }")
    run("grid")
    rows = {(row["variant"], row["train_size"]) for row in board(cli)}
    assert rows == {(v, n) for v in ("", "subspace.rank=1", "subspace.rank=2") for n in (30, 60)}


def test_unlabelled_data_runs_what_needs_no_labels_and_says_why_not_the_rest(cli, blobs):
    np.savez("bare.npz", x=blobs[0])
    finished = cli("run", "pca-2d", "mlp", "--data", "bare.npz")
    assert "mlp needs labels" in finished.err
    [row] = board(cli)
    assert (row["combination"], row["ranked_by"]) == ("pca-2d", "trustworthiness")


def test_unknown_classes_are_left_out_of_the_whole_fit(run, blobs):
    run("residual-svd", "--unknown", "2")
    [record] = STORE.records()
    assert (record.classes, record.unknown, record.test_size) == (["0", "1"], ["2"], 20)
    assert record.metrics["open_set_auroc"].value > 0.95
    scaler = aezoo.load(STORE.model_file(record)).fitted.preparation
    assert abs(scaler.columns[2].mean) < 0.5  # class 2 sits at 6 in this column


def test_one_class_auroc_is_omitted_behind_a_supervised_encoder(run):
    with Path("registry.toml").open("a") as file:
        file.write('[combinations.peek]\nencoder = "sae1"\nclassifier = "subspace-bank"')
    run("peek", "residual-svd", "mlp")
    having = [r.combination for r in STORE.records() if "one_class_auroc" in r.metrics]
    assert having == ["residual-svd"]


@pytest.mark.parametrize("name", ["record.json", "samples.npz", "model.aezoo"])
def test_a_damaged_run_is_named_and_redone_without_training(run, cli, numbers, name):
    run("mlp", "residual-svd")
    before, path = numbers(), STORE.folder(STORE.run_ids()[0]) / name
    path.write_bytes(path.read_bytes()[:99])
    assert board(cli)
    finished = cli("run", "mlp", "residual-svd", "--data", "rows.npz")
    assert f"{path} is damaged" in finished.err
    assert "Fitted 0 new" in finished.err
    assert numbers() == before


def test_a_flipped_byte_in_a_stage_is_never_reused(run, numbers):
    run("mlp", "--test-noise", 0.5, "--store", "sound")
    run("mlp")
    path = max(Path("aezoo-runs/stages").rglob("*"), key=lambda p: p.is_file() and p.stat().st_size)
    path.write_bytes(bytes([path.read_bytes()[0] ^ 1]) + path.read_bytes()[1:])
    assert run("mlp", "--test-noise", 0.5) == 1
    assert numbers("sound").items() <= numbers().items()


def test_a_full_disk_is_named_and_costs_no_earlier_run(run, cli, numbers, monkeypatch):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    run("mlp")
    before = numbers()
    monkeypatch.setattr(np, "savez_compressed", full)
    assert "the disk is full" in cli("run", "mlp", "--data", "rows.npz", "--force", status=2).err
    assert numbers() == before
    assert not list(Path("aezoo-runs").rglob(".partial*"))


def test_a_disk_too_full_for_orbax_is_one_line(cli, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=4096))
    said = cli("run", "mlp", "--data", "rows.npz", status=2).err
    assert re.fullmatch(r"error: cannot write .*model\.aezoo: the disk is full\.\n", said)


def test_a_record_says_how_it_was_made(run):
    run("mlp", "--seed", 7)
    [record] = STORE.records()
    assert record.settings["models"]["mlp"]["settings"]["sizes"] == [8]
    assert (record.seed, record.format, record.uses_labels) == (7, 2, True)
    assert {"aezoo", "jax", "flax", "optax"} <= record.versions.keys()
    assert record.hardware["device"]


def test_python_runs_arrays_and_returns_the_board(blobs):
    frame = aezoo.run("residual-svd", "logistic", data=blobs, repeats=2, test_noise=[0, 3])
    assert len(frame) == len(aezoo.leaderboard()) == 4
    by_noise = frame[frame["combination"] == "logistic"].set_index("test_noise")["accuracy"]
    assert by_noise[0] == 1 > by_noise[3]


def test_a_train_size_of_one_row_a_class_is_not_taken_for_an_id():
    y = np.arange(240) % 30
    frame = aezoo.run("nearest-neighbour", data=(np.eye(30)[y], y), train_size=30)
    assert frame["accuracy"].tolist() == [1]


def test_a_chain_that_cannot_be_saved_is_stored_as_results_alone(run, monkeypatch):
    monkeypatch.setattr(fitting.Chain, "unsaved", "it is an outside model.")
    assert (run("logistic"), run("logistic")) == (1, 0)
    [record] = STORE.records()
    assert "accuracy" in record.metrics and not STORE.model_file(record).exists()
