"""docs/kinds.md: its one file adds a kind of data, and its commands run."""

import csv
import json
import re
import shlex
import wave
import zipfile
from pathlib import Path

import numpy as np
import pytest

import aezoo

PAGE = (Path(__file__).parents[2] / "docs" / "kinds.md").read_text()
PITCHES = {"owl": 400, "wren": 3000, "crow": 1200}


def block(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def record(path, pitch, rng, rate=8000):
    moments = np.arange(int(rate * rng.uniform(0.8, 1.2))) / rate
    tone = np.sin(2 * np.pi * pitch * rng.uniform(0.97, 1.03) * moments)
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(rng.normal(8000 * tone, 300).astype("<i2").tobytes())


@pytest.fixture(autouse=True)
def sounds(_in_an_empty_folder):
    Path("sounds.py").write_text(block("python"))
    Path("registry.toml").write_text(block("toml"))
    rng = np.random.default_rng(0)
    for bird, pitch in PITCHES.items():
        for number in range(12):
            record(Path("calls", bird, f"{number}.wav"), pitch, rng)
        record(Path("tonight", f"{bird}.wav"), pitch, rng, rate=16000)


@pytest.fixture
def saved():
    aezoo.fit("calls", "logistic").save("calls.aezoo")
    return "calls.aezoo"


def test_the_pages_commands_fit_predict_and_rank(cli):
    for line in block("sh").splitlines():
        printed = cli(*shlex.split(line)[1:])
    with Path("heard.csv").open() as file:
        heard = {row["sample"]: row["prediction"] for row in csv.DictReader(file)}
    assert heard == {str(Path("tonight", f"{bird}.wav")): bird for bird in PITCHES}
    assert "logistic" in printed.out and "nearest-neighbour" in printed.out


def test_a_saved_model_holds_the_preparation_as_json_and_answers_the_same():
    model = aezoo.fit("calls", "logistic")
    model.save("calls.aezoo")
    with zipfile.ZipFile("calls.aezoo") as archive:
        [name] = (name for name in archive.namelist() if name.endswith(".json"))
        manifest = json.loads(archive.read(name))
    assert set(manifest["preparation"]) == {"kind", "loudest"}
    assert manifest["preparation"]["kind"] == manifest["stages"][0]["spec"]["kind"] == "sounds"
    again = aezoo.load("calls.aezoo")
    np.testing.assert_array_equal(again.predict_proba("tonight"), model.predict_proba("tonight"))


def test_a_model_names_its_missing_plugin(saved):
    Path("registry.toml").unlink()
    with pytest.raises(aezoo.AezooError, match=r'kind.* "sounds".* plugin "sounds"'):
        aezoo.load(saved)


def test_one_class_gets_the_kinds_detector(cli):
    cli("fit", "calls", "--normal", "owl", "-o", "owls.aezoo")
    crow, owl, wren = aezoo.load("owls.aezoo").anomaly_scores("tonight")
    assert owl < min(crow, wren)


def test_what_the_kind_does_not_offer_is_declined_by_name(cli):
    cli("fit", "calls", "--combination", "residual-mixture", "-o", "calls.aezoo")
    assert cli("export", "calls.aezoo", "-o", "calls.onnx", status=2).err.endswith(block("text"))
    for command, output in ("explain", "why.png"), ("reconstruct", "x.npz"), ("impute", "x.csv"):
        error = cli(command, "calls.aezoo", "tonight", "-o", output, status=2).err
        assert 'the kind "sounds" cannot be' in error
    assert "sounds" in cli("info", "calls.aezoo").out


def test_the_report_does_without_drawings(cli):
    cli("run", "pca-2d", "residual-mixture", "--data", "calls", "--repeats", "1")
    cli("report", "-o", "report.html")
    assert "residual-mixture" in Path("report.html").read_text()


def test_it_runs_on_workers_and_in_folds(cli):
    cli("run", "logistic", "--data", "calls", "--folds", "2", "--workers", "2")
    assert "logistic" in cli("leaderboard").out


def test_other_data_is_still_read_and_is_not_taken_for_sounds(saved, blobs):
    assert aezoo.fit(blobs, "logistic").fitted.preparation.kind == "table"
    Path("rows.csv").write_text("a,b\n1,2\n")
    with pytest.raises(aezoo.AezooError, match=r'rows\.csv holds no data of the kind "sounds"'):
        aezoo.load(saved).predict("rows.csv")
    with pytest.raises(aezoo.AezooError, match='the array holds no data of the kind "sounds"'):
        aezoo.load(saved).predict(np.zeros((2, 8000)))


def test_no_output_replaces_a_recording(saved, cli):
    before = Path("tonight/owl.wav").read_bytes()
    cli("predict", saved, "tonight", "-o", "tonight/owl.wav", status=2)
    assert Path("tonight/owl.wav").read_bytes() == before


def test_a_change_to_the_kinds_code_causes_a_new_run(cli):
    def stored_after_a_run():
        cli("run", "logistic", "--data", "calls", "--repeats", "1")
        return {path for path in Path("aezoo-runs").rglob("*") if "locks" not in path.parts}

    stored = stored_after_a_run()
    assert stored_after_a_run() == stored
    Path("sounds.py").write_text(block("python").replace("np.log1p", "np.sqrt"))
    assert stored_after_a_run() - stored


@pytest.mark.parametrize(
    ("written", "mistake", "message"),
    [
        ("return 33, 31, 1", "return 33, 32, 1", r"shape \(\d+, 33, 31, 1\), where its prep"),
        ("return aezoo.ArraySamples.of(", "return (", "`read` must return samples"),
        ('"classifier": "residual-mixture", ', "", 'kind "sounds" has no default classifier'),
    ],
)
def test_an_authors_mistake_is_named(written, mistake, message):
    Path("sounds.py").write_text(block("python").replace(written, mistake))
    with pytest.raises(aezoo.AezooError, match=message):
        aezoo.fit("calls")
