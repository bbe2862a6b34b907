import json
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from aezoo.cli.runs import COMMANDS
from aezoo.ranking import leaderboard


@pytest.fixture
def aezoo(runs):
    for name, wrong in [("a", 0), ("b", 50), ("c", 99)]:
        runs.add(name, {"accuracy": [0] * wrong + [1] * (100 - wrong)})
    app = typer.Typer()
    for command in COMMANDS:
        app.command()(command)

    def run(*words):
        arguments = [*map(str, words), "--store", str(runs.store.root)]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    return run


def test_filters_repeat(aezoo):
    text = aezoo("leaderboard", "--format", "JSON", "--combination", "b", "--combination", "c")
    assert [(row["combination"], row["rank"]) for row in json.loads(text)] == [("b", 1), ("c", 2)]


def test_compare_subtracts_the_second_from_the_first(aezoo):
    (result,) = json.loads(aezoo("compare", "b", "a", "--format", "json", "--test-noise", "0"))
    assert result["metrics"]["accuracy"]["difference"] == -0.5


def test_report_writes_the_page_and_the_figures(aezoo, tmp_path):
    page = tmp_path / "new" / "page.html"
    printed = aezoo("report", "-o", page, "--figures", tmp_path, "--figure-format", "svg")
    assert printed.strip() == str(page)
    assert page.read_text("utf-8").startswith("<!doctype html>")
    assert (tmp_path / "toy-time.svg").exists()


def test_figures_are_saved_as_pdf_without_type_3_fonts(aezoo, tmp_path):
    aezoo("report", "-o", tmp_path / "page.html", "--figures", tmp_path, "--figure-format", "pdf")
    content = (tmp_path / "toy-time.pdf").read_bytes()
    assert content.startswith(b"%PDF") and b"/Type3" not in content


@pytest.mark.parametrize("format", ["table", "markdown", "csv", "json", "latex"])
def test_the_summary_is_the_same_from_python(aezoo, runs, format):
    expected = leaderboard(runs.store, summary=True, format=format)
    assert aezoo("leaderboard", "--summary", "--format", format) == expected
    assert "0.01" in expected and "fit_seconds" not in expected and "Params" not in expected


@pytest.mark.parametrize(
    "name", ["train.csv", "rows", "m.aezoo", "registry.toml", "store/runs/run0001/record.json"]
)
def test_a_report_replaces_nothing_but_a_page(runs, cli, name):
    runs.classifier("a", [])
    if not (path := Path(name)).exists():
        path.write_text("a,label\n1,x\n")
    before = path.read_bytes()
    assert name in cli("report", "-o", path, "--store", "store", status=2).err
    assert path.read_bytes() == before


@pytest.mark.parametrize("name", ["page.html", "figures/toy-time.png"])
def test_a_read_only_page_or_figure_stops_the_report_before_it_writes(runs, cli, name):
    runs.classifier("a", [])
    Path("figures").mkdir()
    Path(name).touch(mode=0o444)
    arguments = ("-o", "page.html", "--figures", "figures", "--store", "store")
    assert "read-only" in cli("report", *arguments, status=2).err
    assert not any(
        file.stat().st_size for file in (*Path().glob("*.html"), *Path().glob("*/*.png"))
    )


def test_a_report_replaces_an_earlier_one_even_in_the_store_and_without_a_suffix(runs, cli):
    runs.classifier("a", [])
    for _ in range(2):
        cli("report", "-o", "store/page", "--store", "store")
