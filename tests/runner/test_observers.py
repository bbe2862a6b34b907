import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

import aezoo
from aezoo.records import Store

pytestmark = pytest.mark.usefixtures("small")
STORE = Store(Path("aezoo-runs"))
PAGE = (Path(__file__).parents[2] / "docs/observers.md").read_text(encoding="utf-8")


@pytest.fixture(autouse=True)
def _no_telemetry(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")


def heard(*names, **options):
    events = []
    aezoo.run(*names, data="rows.npz", callback=events.append, **options)
    return events


def losses(events):
    curves = {}
    for event in events:
        if event.kind == "epoch":
            curves.setdefault(event.stage, []).append(event.values["loss"])
            assert event.epoch == len(curves[event.stage])
    return curves


@pytest.mark.parametrize("options", [{}, {"workers": 1}], ids=["here", "on a worker"])
def test_a_callback_hears_each_epoch_of_a_bank_once_and_again_from_the_store(options):
    for stored in (False, True):
        start, *epochs, end = heard("residual-ae", **options)
        [record] = STORE.records()
        assert (start.kind, end.kind, end.id, end.stored) == (
            "start",
            "finished",
            record.id,
            stored,
        )
        assert start.settings["autoencoder-bank.member.epochs"] == 3
        assert losses(epochs) == {curve.name: curve.loss for curve in record.curves}
        assert len(epochs) == 3 * len(record.classes)
        assert end.values["accuracy"] == record.metrics["accuracy"].value


def test_a_run_that_fails_or_is_skipped_is_heard_with_its_reason():
    diverging = {"mlp.learning_rate": 1e30}
    events = heard("mlp", "residual-gradients", "logistic", settings=diverging)
    failed, skipped, finished = (e for e in events if e.kind not in ("start", "epoch"))
    assert (failed.kind, skipped.kind, finished.kind) == ("failed", "skipped", "finished")
    assert "diverged" in failed.reason and "pictures" in skipped.reason


def test_fit_tells_its_callback_of_epochs_and_of_failure(blobs):
    events = []
    model = aezoo.fit(blobs, "mlp", callback=events.append)
    assert [event.kind for event in events] == ["start", *["epoch"] * 3, "finished"]
    assert losses(events) == {"mlp": model.fitted.curves[0].loss}
    with pytest.raises(aezoo.Diverged):
        aezoo.fit(blobs, "mlp", settings={"mlp.learning_rate": 1e30}, callback=events.append)
    assert events[-1].kind == "failed"


def test_epochs_are_heard_while_they_are_trained_and_an_interruption_ends_the_run():
    kinds = []

    def interrupt(event):
        kinds.append(event.kind)
        if event.kind == "epoch":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        aezoo.run("mlp", data="rows.npz", callback=interrupt)
    assert kinds == ["start", "epoch", "failed"]
    assert not list(STORE.root.glob("stages/*"))


def test_an_observer_that_raises_is_named_once_a_run_and_changes_nothing(caplog):
    board = aezoo.run("logistic", data="rows.npz", repeats=2, callback=lambda event: 1 / 0)
    assert len(board) == 1
    assert caplog.text.count("stops watching logistic: ZeroDivisionError") == 2
    assert all(event.stored for event in heard("logistic", repeats=2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observe": "tensorbord"}, 'Did you mean "tensorboard"'),
        ({"observe": "mlflow"}, r'pip install "\.\[mlflow\]"'),
        ({"observe": "tensorboard=rows.npz"}, "cannot start: FileExistsError"),
        ({"callback": "print"}, "must be a function"),
    ],
)
def test_an_observer_that_cannot_work_is_refused_before_training(monkeypatch, options, message):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(aezoo.AezooError, match=message):
        aezoo.run("mlp", data="rows.npz", **options)
    assert not STORE.root.exists()


def test_tensorboard_and_mlflow_hold_curves_settings_and_metrics_once(blobs):
    from mlflow import MlflowClient

    labels = np.array(["C++", "C#", "../.."])[np.unique(blobs[1], return_inverse=True)[1]]
    Path("registry.toml").write_text(
        "models.vae.epochs = 2\nmodels.bank = { recipe = 'residual-bank', member = 'vae' }\n"
        "combinations.banked.classifier = 'bank'"
    )
    for _ in range(2):
        observe = ["tensorboard", "mlflow=my logs"]
        aezoo.run("banked", "residual-gradients", data=(blobs[0], labels), observe=observe)
    assert {path.name for path in Path().iterdir()} == {
        *("aezoo-runs", "my logs", "registry.toml", "rows.npz")
    }
    [record] = (record for record in STORE.records() if record.status == "finished")
    curve = next(curve for curve in record.curves if curve.name == "bank/C++")
    part, values = next(iter(curve.parts.items()))
    accuracy = record.metrics["accuracy"].value

    [folder] = Path("aezoo-runs/tensorboard").glob("banked*")
    board = EventAccumulator(str(folder)).Reload()
    points = board.Scalars(f"bank/C++/loss/{part}")
    assert [point.step for point in points] == [1, 2]
    assert [point.value for point in points] == pytest.approx(values)
    assert [point.value for point in board.Scalars("accuracy")] == [pytest.approx(accuracy)]
    [content] = board.PluginTagToContent("hparams").values()
    settings = parse_session_start_info_plugin_data(content).hparams
    assert settings["bank.member.epochs"].number_value == 2

    client = MlflowClient(f"sqlite:///{Path('my logs/mlflow.db').absolute()}")
    runs = client.search_runs([client.get_experiment_by_name("aezoo").experiment_id])
    [run] = (run for run in runs if run.info.status == "FINISHED")
    points = client.get_metric_history(run.info.run_id, f"bank/C_2b_2b/loss/{part}")
    assert sorted((point.step, point.value) for point in points) == list(enumerate(values, 1))
    assert run.data.metrics["accuracy"] == accuracy
    assert run.data.params["bank.member.epochs"] == "2"
    assert all("pictures" in each.data.tags["aezoo.reason"] for each in runs if each is not run)


def test_every_example_in_the_docs_works(cli):
    callback, plugin = re.findall(r"(?s)```python\n(.*?)```", PAGE)
    exec(callback, {})
    Path("results.py").write_text(plugin)
    Path("registry.toml").write_text('plugins = ["results.py"]')
    for line in re.findall(r"(?m)^aezoo (run .*)", PAGE):
        assert "stops watching" not in cli(*shlex.split(line)).err
    assert "logistic: {'accuracy': 0.9" in next(Path("out").iterdir()).read_text()
    assert list(Path("logs").glob("mlp*/events.*")) and Path("aezoo-runs/mlflow/mlflow.db").exists()
