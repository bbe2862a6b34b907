"""Time each command and Python call, beside the library that a user would otherwise call.

    python tools/benchmarks/bench_commands.py DATA [--only fit] [--inputs small] [--slow] [--alone]

DATA holds tables/adult; the other tables are made up. A command is timed as a whole process, with
no compiled code in its cache, and so is its peer's script. They take turns, so a ratio compares
times from the same round. Above 1, aezoo is ahead. The peers get an environment of their own.
With --alone it times aezoo by itself, which needs no peers and serves to compare two versions.

A round takes a few minutes. It leaves out the slowest rows, which --slow runs in its place. On a
busy machine trust only the ratio of CPU times, and set OMP_WAIT_POLICY=passive, or LightGBM spins.
"""

import argparse
import contextlib
import json
import re
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import pandas as pd
from contenders import tables
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from timing import AEZOO, CONTENDERS, hardware, peers_python, print_heading, print_row, ratio, timed

ROWS = {"small": 1000, "medium": 10_000, "large": 100_000}
INPUTS = {name: f"{rows:,} rows" for name, rows in ROWS.items()}
INPUTS |= {"adult": "adult", "wide": "100 rows by 50,000 columns"}
CALL_PEERS = {"ZooDetector": "PyOD's KNN", "ZooTransformer": "scikit-learn's PCA"}


def printed(output: str) -> str:
    """The first accuracy or AUROC that a process printed."""
    found = re.search(r'(accuracy|anomaly_auroc)(?: +|": \{\s*"mean": )(\d\.\d+)', output)
    return f"{'accuracy' if found[1] == 'accuracy' else 'AUROC'} {float(found[2]):.3f}"


def predicted(_: str) -> str:
    right = pd.read_csv("out.csv")["prediction"] == pd.read_csv("new.csv")["label"]
    return f"accuracy {right.mean():.3f}"


def detected(_: str) -> str:
    odd = pd.read_csv("odd.csv")["label"] == "anomaly"
    return f"AUROC {roc_auc_score(odd, pd.read_csv('out.csv')['anomaly_score']):.3f}"


def filled(_: str) -> str:
    """The error in the empty cells, in each column's standard deviations."""
    names = ("out.csv", "new.csv", "gaps.csv")
    found, truth, gaps = (pd.read_csv(name).select_dtypes("number") for name in names)
    errors = ((found - truth) / truth.std()).to_numpy()[gaps.isna()]
    return f"RMSE {np.sqrt(np.mean(errors**2)):.3f}"


def mapped(_: str) -> str:
    """How well a row's neighbours on the map give its class."""
    places = pd.read_csv("out.csv").select_dtypes("float")
    labels = pd.read_csv("classes/train.csv")["label"]
    return f"accuracy {cross_val_score(KNeighborsClassifier(), places, labels).mean():.3f}"


@dataclass(frozen=True)
class Contest:
    inputs: str
    ours: str
    """Arguments of `aezoo`, with " && " between commands. {rows} is the size of the input."""
    peer: str
    theirs: str
    """Arguments of contenders/with_libraries.py."""
    quality: Callable[[str], str] | None = None
    """From what a process printed, or from the files that it left."""
    after: "Contest | None" = None
    """What makes the files that it reads. That is run first, untimed, unless it has been."""


FIT = Contest("small large adult wide", "fit classes -o m.aezoo", "LightGBM", "fit", printed)
NORMAL = Contest(
    "small medium adult",
    *("fit normal --normal normal -o normal.aezoo", "PyOD's KNN", "fit_normal", printed),
)
FOLDS = Contest(
    "small medium",
    "run residual-mixture logistic --data classes/train.csv --folds 3 --force --format json",
    *("LightGBM and scikit-learn", "folds 3", printed),
)
_KNOWN = Contest("", "fit known.csv -o known.aezoo", "", "")
_PCA = Contest(
    "", "fit classes --combination pca --set pca.components=8 -o pca.aezoo", "", "fit_pca"
)
_EXPLAINED = " ".join(f"--sample {row + 1}" for row in range(20))

CONTESTS = {
    "fit": FIT,
    "predict": Contest(
        "small large", "predict m.aezoo new.csv -o out.csv", "LightGBM", "predict", predicted, FIT
    ),
    "evaluate": Contest(
        "small large",
        "evaluate m.aezoo new.csv --format json",
        *("LightGBM and scikit-learn", "evaluate", printed, FIT),
    ),
    "explain, 20 rows": Contest(
        "small large",
        f"explain m.aezoo new.csv --format json {_EXPLAINED}",
        *("shap on LightGBM", "explain 20", None, FIT),
    ),
    "impute": Contest(
        "small medium large",
        "impute m.aezoo gaps.csv -o out.csv",
        *("scikit-learn's IterativeImputer", "impute", filled, FIT),
    ),
    "add-class": Contest(
        "small large",
        "add-class known.aezoo added.csv -o grown.aezoo",
        *("refitting LightGBM", "refit", None, _KNOWN),
    ),
    "fit --normal": NORMAL,
    "predict, one class": Contest(
        "small medium",
        "predict normal.aezoo odd.csv -o out.csv",
        *("PyOD's KNN", "detect", detected, NORMAL),
    ),
    "outliers": Contest(
        "small medium", "outliers odd.csv -o out.csv", "PyOD's KNN", "outliers", detected
    ),
    "embed, with its fit": Contest(
        "small medium",
        "fit classes/train.csv --combination embed-neighbours -o map.aezoo"
        " && embed map.aezoo classes/train.csv -o out.csv",
        *("umap-learn", "embed", mapped),
    ),
    "reconstruct": Contest(
        "small large",
        "reconstruct pca.aezoo new.csv -o out.csv",
        *("scikit-learn's PCA", "reconstruct", None, _PCA),
    ),
    "sample": Contest(
        "small large",
        "sample pca.aezoo -n {rows} -o out.csv",
        *("scikit-learn's PCA and GaussianMixture", "sample {rows}", None, _PCA),
    ),
    "run --folds": FOLDS,
    "run --tune": Contest(
        "small medium",
        "run residual-mixture --data classes --tune 3 --force --store tuned --format json",
        *("Optuna on LightGBM", "tune 3", printed),
    ),
    "leaderboard": Contest("small medium", "leaderboard", "pandas", "leaderboard", None, FOLDS),
    "compare": Contest(
        "small medium", "compare residual-mixture logistic", "SciPy", "compare", None, FOLDS
    ),
    "report": Contest(
        "small medium", "report -o out.html", "pandas and Matplotlib", "report", None, FOLDS
    ),
    "check": Contest("small", "check logistic", "scikit-learn's check_estimator", "check"),
}
PYTHON_INPUTS = "small medium"
SLOW = {
    "wide": {"fit"},
    "adult": {"fit-normal"},
    "large": {"impute"},
    "medium": {"embed", "run-folds", "run-tune", "leaderboard", "compare", "report", "python"},
}
"""The rows that take longest, or that need the files of one that does."""


class Result(NamedTuple):
    seconds: float
    cpu: float
    quality: str | None
    megabytes: float | None = None


class Bench:
    """Runs a contest in the folder of one input: our side, and the other if there are `peers`."""

    def __init__(self, name: str, folder: Path, data: Path, peers: str | None) -> None:
        self.name, self.folder, self.peers, self.done = name, folder, peers, set[Contest]()
        if name in ROWS:
            tables.write_mixed(folder, ROWS[name])
        elif name == "adult":
            tables.write_adult(folder, data)
        else:
            tables.write_wide(folder)

    def commands(self, contest: Contest) -> list[Result]:
        """Ours, then the peer's."""
        if contest.after and contest.after not in self.done:
            self.commands(contest.after)
        self.done.add(contest)
        sides = [(AEZOO, contest.ours)]
        if self.peers and contest.theirs:
            sides.append(((self.peers, CONTENDERS / "with_libraries.py"), contest.theirs))
        results = []
        for program, text in sides:
            with contextlib.chdir(self.folder), tempfile.TemporaryDirectory() as empty:
                lines = text.format(rows=ROWS.get(self.name)).split(" && ")
                timings = [timed(*program, *line.split(), XDG_CACHE_HOME=empty) for line in lines]
                spent = np.sum([(timing.seconds, timing.cpu) for timing in timings], axis=0)
                quality = contest.quality and contest.quality(timings[-1].output)
                results.append(Result(*spent, quality, max(t.megabytes for t in timings)))
        return results

    def calls(self) -> dict[str, list[Result]]:
        """Ours, then the peer's, by Python call."""
        results: dict[str, list[Result]] = {}
        for python, side in [(sys.executable, "aezoo"), (self.peers, "peers")]:
            if python is None:
                continue
            output = timed(python, CONTENDERS / "python_calls.py", side, folder=self.folder).output
            for name, *result in map(json.loads, re.findall(r'^\[".*\]$', output, re.MULTILINE)):
                results.setdefault(name, []).append(Result(*result))
        return results


def report(work: str, name: str, peer: str, rounds: list[list[Result]]) -> None:
    ours, *others = zip(*rounds, strict=True)
    peak = f", {max(each.megabytes for each in ours):,.0f} MB" if ours[0].megabytes else ""
    seconds = f"{median(each.seconds for each in ours):.3g} s{peak}"
    start = re.sub("^([^,]+)", r"`\1`", work), INPUTS[name], seconds
    if not others:
        print_row(*start, f"{median(each.cpu for each in ours):.3g} s", ours[0].quality or "")
        return
    [theirs] = others
    print_row(
        *start,
        peer,
        f"{median(each.seconds for each in theirs):.3g} s",
        ratio(ours, theirs),
        f"{median(other.cpu / own.cpu for own, other in rounds):.2f}",
        f"{ours[0].quality} against {theirs[0].quality.split()[1]}" if ours[0].quality else "",
    )


def key(work: str) -> str:
    """What --only calls it."""
    return work.partition(",")[0].replace(" --", "-")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    works = dict.fromkeys(map(key, [*CONTESTS, "python"]))
    parser.add_argument("--only", nargs="+", choices=works, default=works, help="these commands")
    parser.add_argument("--inputs", nargs="+", choices=INPUTS, default=INPUTS)
    parser.add_argument("--slow", action="store_true", help="the rows that are otherwise left out")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"))
    parser.add_argument("--alone", action="store_true", help="time aezoo without its peers")
    options = parser.parse_args()
    peers, rounds = None if options.alone else peers_python(options.peers), range(options.rounds)
    print(f"{hardware()}\n")
    beside = ["Against", "Its time", "Its time over ours (range)", "The same in CPU time"]
    print_heading("Work", "Input", "aezoo", *(beside if peers else ["CPU time"]), "Quality")

    def chosen(work: str, inputs: str) -> list[str]:
        names = [name for name in inputs.split() if name in options.inputs and work in options.only]
        return [name for name in names if options.slow == (work in SLOW.get(name, ()))]

    with tempfile.TemporaryDirectory() as scratch:
        bench = cache(lambda name: Bench(name, Path(scratch, name), options.data, peers))
        for work, contest in CONTESTS.items():
            for name in chosen(key(work), contest.inputs):
                report(work, name, contest.peer, [bench(name).commands(contest) for _ in rounds])
        for name in chosen("python", PYTHON_INPUTS):
            calls = [bench(name).calls() for _ in rounds]
            for call in calls[0]:
                peer = CALL_PEERS.get(call, "LightGBM")
                report(call, name, peer, [each[call] for each in calls])


if __name__ == "__main__":
    main()
