"""The methods-by-datasets table, and the ranking across datasets."""

import csv
import io
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len
from scipy import stats

from aezoo import leaderboard, write_report
from aezoo.ranking import Leaderboard, tables

WRONG = {"a": [10, 20, 30], "b": [11, 20, 31], "c": [90, 19, 32]}
AWKWARD = "[x]*a_b&c%d$e#f{g}~h^i\\undefined<|>\"`'--é自ą\n"


@pytest.fixture
def contest(runs):
    for name, counts in WRONG.items():
        for dataset, wrong in zip("pqr", counts, strict=True):
            runs.classifier(name, range(wrong), dataset=dataset)
    return runs.store


def test_mean_ranks_tell_apart_rows_that_share_first_place_on_every_board(contest):
    frame = leaderboard(contest, summary=True)
    places = stats.rankdata(list(WRONG.values()), axis=0)
    assert frame["name"].tolist() == ["a", "b", "c"]
    assert frame["mean_rank"].tolist() == pytest.approx(places.mean(axis=1))
    assert frame["overall_rank"].tolist() == [1, 2, 3]
    assert frame[["p_rank", "q_rank", "r_rank"]][:2].eq(1).all(axis=None)


def test_the_tests_across_datasets_match_scipys(contest):
    (overall,) = Leaderboard.of(contest).overall
    assert overall.p_value == pytest.approx(stats.friedmanchisquare(*WRONG.values()).pvalue)
    q = stats.studentized_range.ppf(0.95, 3, np.inf) / np.sqrt(2)
    assert overall.critical_difference == pytest.approx(q * np.sqrt(3 * 4 / (6 * 3)), abs=1e-3)


def test_a_lower_error_ranks_first_and_a_failed_seed_last(runs):
    for dataset in "pq":
        for name, error in [("large", 0.3), ("small", 0.2), ("lucky", 0.1)]:
            runs.add(name, {"reconstruction_mse": [error, 2 * error]}, dataset=dataset)
        runs.add("lucky", status="failed", seed=1, dataset=dataset)
    assert leaderboard(runs.store, summary=True)["name"].tolist() == ["small", "large", "lucky"]


def test_ties_for_best_are_marked_in_every_format(contest):
    def printed(format):
        return " ".join(leaderboard(contest, summary=True, format=format).split())

    assert "b 2.17 3/3 0.9450+ 0.9000+ 0.8450+ 3 c 2.33 3/3 0.5500 0.9050+" in printed("table")
    assert "| c | 2.33 | 3/3 | 0.5500 (0.4808 to 0.6174) | **0.9050** (" in printed("markdown")
    assert r"c & 0.5500$^{+0.0674}_{-0.0692}$ & \textbf{0.9050}$" in printed("latex")
    assert printed("latex").count(r"\textbf") == 8
    *_, row = csv.DictReader(io.StringIO(leaderboard(contest, summary=True, format="csv")))
    assert (row["name"], row["p"], row["p_rank"], row["q_rank"]) == ("c", "0.55", "3", "1")


def test_the_report_has_the_table_and_the_diagram(contest):
    page = write_report(contest).read_text("utf-8")
    assert page.count('<span class="best">') == 8
    assert 'id="overall-classify-critical-difference"' in page


def test_many_datasets_with_long_names_fit_a_terminal_and_lose_nothing(runs):
    datasets = [f"data{i}" for i in range(9)] + ["a dataset with a very long name " * 3 + "indeed"]
    for number, dataset in enumerate(datasets):
        for name in ("short", "long" * 15):
            runs.classifier(name, range(number + 1), dataset=dataset)
    text = leaderboard(runs.store, summary=True, format="table")
    assert max(map(cell_len, text.splitlines())) <= 80
    assert all(dataset in " ".join(text.split()) for dataset in datasets)
    assert all(text.count(f"{1 - wrong / 200:.4f}") == 2 for wrong in range(1, 11))


def test_a_dataset_named_like_a_column_takes_no_columns_place(runs):
    runs.classifier("a", [], dataset="name")
    assert leaderboard(runs.store, summary=True)[["name", "dataset_name"]].values.tolist() == [
        ["a", 1]
    ]


def test_names_stay_text_in_markdown_and_csv(runs):
    runs.classifier("=a|**b**", [], dataset="=c|_d_")
    tokens = (
        MarkdownIt().enable("table").parse(leaderboard(runs.store, summary=True, format="markdown"))
    )
    cells = [child.content for token in tokens for child in token.children or ()]
    assert {"=a|**b**", "=c|_d_"} <= set(cells)
    (row,) = csv.DictReader(io.StringIO(leaderboard(runs.store, summary=True, format="csv")))
    assert (row["name"], row["'=c|_d_"]) == ("'=a|**b**", "1.0")


@pytest.mark.parametrize(
    ("raw", "escaped"),
    [
        ("a_b & 5% #1 $x$ {y}", r"a\_b \& 5\% \#1 \$x\$ \{y\}"),
        (r"\x~^", r"\textbackslash{}x\textasciitilde{}\textasciicircum{}"),
        ("[a]*--é", "{[}a{]}{*}-{}-é"),
        ("自", r"\ifdefined\Umathcode{自}\else{[U+81EA]}\fi{}"),
    ],
)
def test_latex_special_characters_are_escaped(raw, escaped):
    assert tables.latex_text(raw) == escaped


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex on PATH")
def test_latex_compiles_with_awkward_names_and_numbers(runs):
    for dataset in ("p", "q", "r", AWKWARD):
        for name, error in [(AWKWARD, 1e-9), ("[b]", -2.0), ("*c", 3.0)]:
            runs.add(name, {"reconstruction_mse": [error, 2 * error]}, dataset=dataset)
    table = leaderboard(runs.store, format="latex")
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    Path("paper.tex").write_text(preamble + table + r"\end{document}", "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-draftmode", "paper.tex"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
