"""Runs the first commands of each reader's path, on small files of the names that the pages use."""

import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[2]


def page(name):
    return (ROOT / name).read_text(encoding="utf-8")


def code(text, language):
    return "".join(re.findall(rf"(?ms)^```{language}\n(.*?)^```$", text))


@pytest.fixture(autouse=True)
def files(cases):
    for name in "trees.csv", "test-trees.csv", "more-trees.csv", "train.csv":
        shutil.copy(cases / "save_load/train.csv", name)
    for name in "new-trees.csv", "new.csv":
        shutil.copy(cases / "save_load/predict.csv", name)
    # These are too small to count as photographs, so nothing is downloaded.
    for name in "pictures", "photos":
        shutil.copytree(cases / "png_16bit/train", name)
        shutil.copytree(cases / "png_16bit/predict", f"new-{name}")


@pytest.fixture
def follow(cli):
    """Runs a text's commands, each of which must write or print. It gives what they printed."""

    def run(text):
        printed = []
        for line in re.findall(r"(?m)^aezoo (.*)", code(text, "sh")):
            arguments = shlex.split(line, comments=True)
            finished = cli(*arguments)
            written = Path(arguments[arguments.index("-o") + 1]) if "-o" in arguments else None
            assert written.exists() if written else finished.out + finished.err
            printed.append(finished.out)
        return "".join(printed)

    return run


def test_the_readme_gives_each_reader_a_first_result(follow):
    Path("registry.toml").write_text("models.mlp.epochs = 1")
    log = pd.DataFrame({"time": range(600), "flow": [step % 10 for step in range(600)]})
    log.to_csv("good.csv", index=False)
    log.assign(flow=log["flow"].mask(log["time"] == 300, 30)).to_csv("today.csv", index=False)
    printed = follow(page("README.md").partition("\n## ")[0])
    assert "digits: classify" in printed and "sample,prediction,rejected" in printed
    assert re.search(r"(?m)^(299|300),3[01]\d,.*,flow$", printed)
    assert Path("aezoo-report.html").exists() and Path("why.png").exists()


def test_the_page_on_tables_leads_to_predictions(follow):
    follow(page("docs/your-data.md"))
    assert len(pd.read_csv("predictions.csv")) == len(pd.read_csv("new-trees.csv"))


def test_the_page_on_pictures_drops_a_class_and_adds_it_again(follow, cli):
    follow(page("docs/pictures.md").partition("\n## ")[0])
    assert "2 classes: across, down" in cli("info", "again.aezoo").out


def test_the_page_on_python_rejects_the_strange_row_and_tunes_a_classifier():
    exec(code(page("docs/python.md"), "python"), names := {})
    assert names["answers"]["rejected"].iloc[-1] and names["search"].best_score_ > 0.9


def test_the_page_on_the_residual_classifier_updates_one(follow, cli):
    follow(page("docs/residual.md").partition("\n## How")[0])
    rows = len(pd.read_csv("trees.csv")) + len(pd.read_csv("more-trees.csv"))
    assert f"fitted on: {rows} samples" in cli("info", "updated.aezoo").out
