"""Which figures a leaderboard gets. What the runs stored decides, never their names."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from aezoo.metrics.score import PREFIXES
from aezoo.progress import log
from aezoo.ranking.boards import Board
from aezoo.ranking.entries import Condition, Entry
from aezoo.ranking.runs import Samples, grouped
from aezoo.ranking.standings import Leaderboard
from aezoo.records import DamagedRun
from aezoo.report import classes, examples, scores
from aezoo.report.canvas import FigureSpec, Panel


@dataclass(frozen=True)
class _Subject:
    kind: str
    title: str
    caption: str
    panels: Callable[[Entry, Samples], list[Panel]]
    most: int = 6
    """How many entries are drawn, from the top of the boards."""
    with_noise: bool = False


_SUBJECTS = (
    _Subject(
        "positions",
        "The code in two dimensions",
        "Every test row, coloured by its class if it has one.",
        classes.positions,
    ),
    _Subject(
        "class-residuals",
        "Residuals under each class's model",
        "A line for each test row of the easiest and of the hardest class: blue where its own "
        "class's model rebuilds it best, orange where another does. The marked line is the median.",
        classes.residuals,
        most=3,
    ),
    _Subject(
        "by-class",
        "One sample, rebuilt by each class",
        "Each class's model rebuilds the sample as best it can. The least residual is marked.",
        examples.by_class,
    ),
    _Subject(
        "reconstructions",
        "Reconstructions",
        "Test rows against what the model rebuilt from them.",
        examples.reconstructions,
        with_noise=True,
    ),
    _Subject(
        "confusion",
        "Confusion matrices",
        "Test rows by true and predicted class. Blue is right and orange is wrong.",
        classes.confusion,
        most=12,
        with_noise=True,
    ),
    _Subject(
        "mistakes",
        "The worst mistakes",
        "The most confident wrong answers, worst first: the true class → the predicted one.",
        examples.mistakes,
        most=12,
    ),
    _Subject(
        "training",
        "Training curves",
        "The mean loss in each epoch of each stage; dotted on validation rows, and dashed "
        "for a named part of the loss.",
        lambda entry, _: scores.training(entry.name, entry.record.curves),
        most=15,
    ),
)


def figure_specs(leaderboard: Leaderboard) -> Iterator[tuple[Condition, str, FigureSpec]]:
    """Each figure, with the condition that it belongs to and a name that is safe for a file."""
    taken: set[str] = set()
    for condition, spec in _all_figures(leaderboard):
        stem, kind = _file_safe(condition.title) or "data", _file_safe(spec.kind)
        name, copy = f"{stem}-{kind}", 1
        while name in taken:
            name = f"{stem}-{(copy := copy + 1)}-{kind}"
        taken.add(name)
        yield condition, name, spec


def _file_safe(text: str) -> str:
    return re.sub(r"[\W_]+", "-", text).strip("-").lower()[:60]


def _all_figures(leaderboard: Leaderboard) -> Iterator[tuple[Condition, FigureSpec]]:
    for condition, boards in grouped(leaderboard.boards, lambda board: board.condition).items():
        found = [*_trends(condition, boards, leaderboard.boards)]
        # A sweep of noise gets samples from its two ends, or the page would grow without need.
        noises = [one.condition.test_noise for one in _along_noise(condition, leaderboard.boards)]
        if condition.test_noise in (min(noises), max(noises)):
            found += _samples(boards, noisy=condition.test_noise > min(noises))
        yield from ((condition, spec) for spec in found)
    for condition, runs in grouped(leaderboard.unranked, lambda run: run.condition).items():
        if panels := [panel for run in runs for panel in scores.training(run.name, run.curves)]:
            caption = f"The loss of each run that failed on {condition.title}, until it did."
            yield condition, FigureSpec("diverged", "Runs that diverged", caption, panels[:15])


def _plots(entries: Sequence[Entry]) -> Iterator[_Subject]:
    """The figures that tasks stored as plain data."""
    for key, plot in {k: v for one in entries for k, v in one.record.plots.items()}.items():
        panels = partial(scores.plot, key)
        yield _Subject(key, plot.title, plot.caption, panels, most=12, with_noise=True)


def _along_noise(condition: Condition, boards: Sequence[Board]) -> list[Board]:
    return [
        one
        for one in boards
        if replace(one.condition, test_noise=condition.test_noise) == condition
    ]


def _trends(
    condition: Condition, boards: Sequence[Board], everything: Sequence[Board]
) -> Iterator[FigureSpec]:
    intervals = "Bars are 95% intervals."
    if any(len(board.standings) > scores.MOST_NAMES for board in boards):
        intervals += f" The best {scores.MOST_NAMES} are drawn."
    contested = [board for board in boards if len(board.standings) > 1] or boards
    if panels := [panel for board in contested if (panel := scores.against_time(board))]:
        caption = f"Nothing beats a blue diamond on both time and quality. {intervals}"
        yield FigureSpec("time", "Quality against fit time", caption, panels)

    along_size = [
        board
        for board in everything
        if replace(board.condition, train_limit=condition.train_limit) == condition
    ]
    along_size.sort(key=lambda board: -board.entries[0].record.train_size)
    sweeps: list[tuple[str, list[Board], Callable[[Entry], float]]] = [
        (
            "test noise",
            _along_noise(condition, everything),
            lambda entry: entry.condition.test_noise,
        ),
        ("train size", along_size, lambda entry: entry.record.train_size),
    ]
    for label, sweep, level in sweeps:
        # A sweep is drawn once, with its kindest condition.
        if sweep[0].condition != condition:
            continue
        panels = [
            panel
            for alike in grouped(sweep, lambda board: (board.task, board.metric)).values()
            if (panel := scores.against_condition(alike, label, level, log=label == "train size"))
        ]
        if panels:
            yield FigureSpec(label.split()[1], f"Quality against {label}", intervals, panels)


def _samples(boards: Sequence[Board], noisy: bool) -> Iterator[FigureSpec]:
    @cache
    def samples(entry: Entry) -> Samples:
        try:
            return entry.runs[0].samples(_is_drawn)
        except DamagedRun as error:
            log.warning("%s", error)
            return {}

    entries = list(dict.fromkeys(entry for board in boards for entry in board.entries))
    for subject in (*_SUBJECTS, *_plots(entries)):
        if noisy and not subject.with_noise:
            continue
        drawn = [panels for entry in entries if (panels := subject.panels(entry, samples(entry)))]
        if not drawn:
            continue
        caption = subject.caption
        if any(len(entry.records) > 1 for entry in entries):
            caption += " From each combination's first seed."
        if len(drawn) > subject.most:
            caption += f" The first {subject.most} of {len(drawn)}; --combination picks others."
        panels = [panel for panels in drawn[: subject.most] for panel in panels]
        yield FigureSpec(subject.kind, subject.title, caption, panels)


def _is_drawn(array: str) -> bool:
    return not array.startswith(PREFIXES) and array != "class_scores"
