"""MLflow's faults cost a run little time, and its limits cost it nothing."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from time import time
from types import SimpleNamespace

import pytest
import urllib3

import aezoo
from aezoo import observers as trackers
from aezoo.observers import MLflow

pytestmark = pytest.mark.usefixtures("small")


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch):
    for name in [each for each in os.environ if each.startswith("MLFLOW_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")


class Tracking(BaseHTTPRequestHandler):
    """As little of a tracking server as a run needs. It loses `failures` batches."""

    def do_GET(self):
        self.reply(200, {"experiment": {"experiment_id": "1", "lifecycle_stage": "active"}})

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.asked.append(self.path.rpartition("/")[2])
        fails = self.path.endswith("log-batch") and self.server.failures > 0
        self.server.failures -= fails
        self.reply(503 if fails else 200, {"run": {"info": {"run_id": "a" * 32}}})

    def reply(self, status, content):
        self.send_response(status)
        self.send_header("Retry-After", "600")
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    """Time passes only in `server.waits`, which gets the client's sleeps between its tries."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Tracking) as own:
        own.asked, own.waits, own.failures = [], [], 0
        own.address = f"http://127.0.0.1:{own.server_port}"
        clock = SimpleNamespace(sleep=own.waits.append, monotonic=lambda: sum(own.waits), time=time)
        for module in (urllib3.util.retry, trackers):
            monkeypatch.setattr(module, "time", clock)
        threading.Thread(target=own.serve_forever, args=[0.01], daemon=True).start()
        yield own
        own.shutdown()


def tell(observer, run="1", values=None, **settings):
    """Tells an observer of a whole run, with one epoch for each stage in `values`."""
    about = {"id": run, "name": "mlp", "dataset": "rows", "settings": {"seed": 0} | settings}
    observer(aezoo.Event("start", **about))
    for stage, losses in (values or {}).items():
        observer(aezoo.Event("epoch", **about, stage=stage, epoch=1, values=losses))
    observer(aezoo.Event("finished", **about, values={"accuracy": 0.5}))


def finished_runs(address):
    from mlflow import MlflowClient

    client = MlflowClient(address)
    experiment = client.get_experiment_by_name("aezoo").experiment_id
    return client.search_runs([experiment], "status = 'FINISHED'")


def test_a_failing_server_is_waited_for_once_and_briefly(server, caplog):
    server.failures = 1000
    options = {"data": "rows.npz", "repeats": 3, "observe": f"mlflow={server.address}"}
    assert len(aezoo.run("logistic", **options)) == 1
    assert server.asked == ["create", *["log-batch"] * 3] and sum(server.waits) < 5
    assert caplog.text.count("will send the stored run later") == 3
    server.failures = 0
    aezoo.run("logistic", **options)
    assert server.asked.count("update") == 3


def test_a_server_is_tried_again_after_a_pause_and_a_single_failure_loses_nothing(server):
    observer, server.failures = MLflow(server.address), 4
    for run, message in ("1", "will send the stored run later"), ("2", "failed a moment ago"):
        with pytest.raises(aezoo.AezooError, match=message):
            tell(observer, run)
    server.waits.append(60)
    tell(observer, "3")
    assert server.asked == [*["create", *["log-batch"] * 3] * 2, "update"]


def test_a_silent_server_gets_seconds_unless_the_user_has_set_more(server, monkeypatch):
    import requests

    timeouts, send = [], requests.Session.send

    def timed(session, request, **options):
        timeouts.append(options["timeout"])
        return send(session, request, **options)

    monkeypatch.setattr(requests.Session, "send", timed)
    tell(MLflow(server.address))
    assert max(timeouts) < 10 and "MLFLOW_HTTP_REQUEST_TIMEOUT" not in os.environ
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "90")
    tell(MLflow(server.address))
    assert timeouts[-1] == 90


@pytest.fixture(params=["database", "files"])
def store(request, monkeypatch):
    """An observer's place, and the address at which MLflow's own client finds it."""
    if request.param == "database":
        return "logs", f"sqlite:///{Path('logs/mlflow.db').absolute()}"
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    return "file:logs", Path("logs").absolute().as_uri()


def test_runs_go_to_a_new_experiment_once_the_old_is_deleted_and_it_stays_so(store):
    from mlflow import MlflowClient

    place, address = store
    tell(observer := MLflow(place), "first")
    for run, watching in ("amid", lambda: observer), ("afresh", lambda: MLflow(place)):
        [earlier] = finished_runs(address)
        MlflowClient(address).delete_experiment(old := earlier.info.experiment_id)
        tell(watching(), run)
        assert [each.data.tags["aezoo.id"] for each in finished_runs(address)] == [run]
        assert MlflowClient(address).get_experiment(old).lifecycle_stage == "deleted"


def test_long_keys_are_shortened_and_stay_apart(store):
    names = ["a" * 200 + middle + "a" * 200 for middle in "bc"] + ["+" * 90, "類" * 120]
    curves = {f"bank/{name}": {"loss": i, "loss/kl": 10 + i} for i, name in enumerate(names)}
    tell(MLflow(store[0]), values=curves, **{"setting" * 50: "value" * 2000})
    [run] = finished_runs(store[1])
    assert sorted(run.data.metrics.values()) == [0, 0.5, 1, 2, 3, 10, 11, 12, 13]
    assert sum(key.endswith("/loss") for key in run.data.metrics) == len(names)
    assert len(run.data.params) == 2


@pytest.mark.parametrize(
    "place", ["file:./my runs", "file:my%20runs", "file:HERE/my runs", "file://HERE/my%20runs"]
)
def test_a_file_address_names_the_folder_that_mlflow_reads_there(place, monkeypatch):
    place = place.replace("HERE", Path.cwd().as_uri().removeprefix("file://"))
    observe = [f"mlflow={place}", f"tensorboard={place}-board"]
    aezoo.run("logistic", data="rows.npz", observe=observe)
    assert {path.name for path in Path().iterdir()} == {
        *("aezoo-runs", "my runs", "my runs-board", "registry.toml", "rows.npz")
    }
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    [run] = finished_runs(Path("my runs").absolute().as_uri())
    assert "accuracy" in run.data.metrics


def test_a_file_address_with_a_slash_too_few_is_refused():
    with pytest.raises(aezoo.AezooError, match=r'names the host "\.".*file:RELATIVE'):
        aezoo.run("logistic", data="rows.npz", observe="mlflow=file://./mlruns")
