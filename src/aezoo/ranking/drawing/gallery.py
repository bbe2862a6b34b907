"""Which figures a leaderboard gets. What the runs stored decides, never their names."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from aezoo.progress import log
from aezoo.ranking.boards import Board
from aezoo.ranking.drawing import classes, examples, scores
from aezoo.ranking.drawing.canvas import Panel, Plate
from aezoo.ranking.entries import Arena, Entry
from aezoo.ranking.influence import Samples
from aezoo.ranking.runs import grouped
from aezoo.ranking.standings import Leaderboard
from aezoo.records import DamagedRun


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
        "The mean loss in each epoch of each stage; dotted on validation rows.",
        lambda entry, _: [panel] if (panel := scores.training(entry)) else [],
        most=15,
    ),
)


def plates(leaderboard: Leaderboard) -> Iterator[tuple[Arena, str, Plate]]:
    """Each plate, with the arena that it belongs to and a name that is safe for a file."""
    taken: set[str] = set()
    for arena, boards in grouped(leaderboard.boards, lambda board: board.arena).items():
        found = [*_trends(arena, boards, leaderboard.boards)]
        # A sweep of noise gets samples from its two ends, or the page would grow without need.
        noises = [board.arena.test_noise for board in _along_noise(arena, leaderboard.boards)]
        if arena.test_noise in (min(noises), max(noises)):
            found += _samples(boards, noisy=arena.test_noise > min(noises))
        for plate in found:
            stem = re.sub(r"[\W_]+", "-", arena.title).strip("-").lower()[:60] or "data"
            name, copy = f"{stem}-{plate.kind}", 1
            while name in taken:
                name = f"{stem}-{(copy := copy + 1)}-{plate.kind}"
            taken.add(name)
            yield arena, name, plate


def _along_noise(arena: Arena, boards: Sequence[Board]) -> list[Board]:
    return [one for one in boards if replace(one.arena, test_noise=arena.test_noise) == arena]


def _trends(arena: Arena, boards: Sequence[Board], everything: Sequence[Board]) -> Iterator[Plate]:
    intervals = "Bars are 95% intervals."
    if any(len(board.standings) > scores.MOST_NAMES for board in boards):
        intervals += f" The best {scores.MOST_NAMES} are drawn."
    contested = [board for board in boards if len(board.standings) > 1] or boards
    if panels := [panel for board in contested if (panel := scores.against_time(board))]:
        caption = f"Nothing beats a blue diamond on both time and quality. {intervals}"
        yield Plate("time", "Quality against fit time", caption, panels)

    along_size = [
        board
        for board in everything
        if replace(board.arena, train_limit=arena.train_limit) == arena
    ]
    along_size.sort(key=lambda board: -board.entries[0].record.train_size)
    sweeps: list[tuple[str, list[Board], Callable[[Entry], float]]] = [
        ("test noise", _along_noise(arena, everything), lambda entry: entry.arena.test_noise),
        ("train size", along_size, lambda entry: entry.record.train_size),
    ]
    for label, sweep, level in sweeps:
        # A sweep is drawn once, with its kindest condition.
        if sweep[0].arena != arena:
            continue
        panels = [
            panel
            for alike in grouped(sweep, lambda board: (board.task, board.metric)).values()
            if (panel := scores.against_condition(alike, label, level, log=label == "train size"))
        ]
        if panels:
            yield Plate(label.split()[1], f"Quality against {label}", intervals, panels)


def _samples(boards: Sequence[Board], noisy: bool) -> Iterator[Plate]:
    @cache
    def samples(entry: Entry) -> Samples:
        try:
            return entry.runs[0].samples(_is_drawn)
        except DamagedRun as error:
            log.warning("%s", error)
            return {}

    entries = list(dict.fromkeys(entry for board in boards for entry in board.entries))
    for subject in _SUBJECTS:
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
        yield Plate(subject.kind, subject.title, caption, panels)


def _is_drawn(array: str) -> bool:
    return not array.startswith("row:") and array != "class_scores"
