"""Which figures a leaderboard gets. What the runs stored decides, never their names."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from aezoo.metrics import PREFIXES
from aezoo.progress import log
from aezoo.ranking.boards import Board, Overall
from aezoo.ranking.entries import Condition, Entry
from aezoo.ranking.runs import Samples, grouped
from aezoo.ranking.standings import Leaderboard
from aezoo.ranking.summaries import verdict
from aezoo.records import DamagedRun
from aezoo.report import classes, examples, latents, scores, series, sweeps
from aezoo.report.canvas import FigureSpec, Panel


@dataclass(frozen=True)
class _Subject:
    kind: str
    title: str
    caption: str
    panels: Callable[[Entry, Samples], list[Panel]]
    needs: tuple[str, ...] = ()
    """The stored arrays without which an entry has no such panel."""
    most: int = 6
    """How many entries are drawn, from the top of the boards."""
    with_noise: bool = False
    all_folds: bool = False
    """Whether it can draw the test rows of several fits together."""


_MOST_CURVES = 10
_ROC_CAPTION = (
    "What each detector catches as its threshold falls. Nearer the top left is better, and the "
    "dotted line is chance."
)

_SUBJECTS = (
    _Subject(
        "anomaly-scores",
        "Scores of normal rows and of anomalies",
        "The less the two overlap, the better. Each end bar also holds the scores beyond it.",
        classes.histograms,
        needs=("anomalous", "anomaly_scores"),
        with_noise=True,
    ),
    _Subject(
        "series",
        "The series and its alarms",
        "The test rows in time order: the channels most to blame, what the model expected of them, "
        "and its score. Alarms are above a threshold that 1% of the normal test rows pass.",
        series.traces,
        needs=("trace_scores",),
    ),
    _Subject(
        "strangest",
        "The strangest pictures",
        "The test pictures with the highest scores, and then the highest normal one after those. "
        "Red marks where a detector finds them strange, on one scale for its pictures.",
        examples.strangest,
        needs=("strangest_rows", "strangest_input", "labels"),
    ),
    _Subject(
        "positions",
        "The code in two dimensions",
        "Every test row, coloured by its class if it has one.",
        classes.positions,
        needs=("positions",),
    ),
    _Subject(
        "class-residuals",
        "Residuals under each class's model",
        "A line for each test row of the easiest and of the hardest class: blue where its own "
        "class's model rebuilds it best, orange where another does. The marked line is the median.",
        classes.residuals,
        needs=("labels", "class_residuals"),
        most=3,
        all_folds=True,
    ),
    _Subject(
        "by-class",
        "One sample, rebuilt by each class",
        "Each class's model rebuilds the sample as best it can. The least residual is marked.",
        examples.by_class,
        needs=("example_rows", "example_input", "example_by_class", "class_residuals"),
    ),
    _Subject(
        "reconstructions",
        "Reconstructions",
        "Test rows against what the model rebuilt from them.",
        examples.reconstructions,
        needs=("example_clean", "example_reconstructed"),
        with_noise=True,
    ),
    _Subject(
        "samples",
        "New samples",
        "The first that each model drew. For a table, the columns in which the samples (blue) "
        "differ most from the test rows (grey): the median, and the middle 50% and 90%.",
        examples.new_samples,
        most=24,
    ),
    _Subject(
        "interpolations",
        "Interpolations between codes",
        "The decoder's output along a straight line from one test row's code to another's.",
        examples.interpolations,
        needs=("interpolations",),
        most=24,
    ),
    _Subject(
        "traversals",
        "Latent traversals",
        "The decoder's output as one coordinate of a test row's code goes from its 1st percentile "
        "to its 99th. Those that vary most come first, each with the factor that it tells most of.",
        examples.traversals,
        needs=("traversals", "traversed"),
        most=12,
    ),
    _Subject(
        "latent-frequencies",
        "How often the latents fire",
        "A dictionary's latents by the share of the test rows on which they are not zero. Those "
        "that fire on a large share are seldom one feature.",
        latents.stored_frequencies,
        needs=("latent_frequencies",),
    ),
    _Subject(
        "latents",
        "The samples that fire a latent most",
        "A dozen latents from the commonest to the rarest, each with its strongest test rows: as "
        "pictures, or by their number and the latent's value. `aezoo explain` shows any other.",
        latents.stored_strongest,
        needs=("latent_frequencies", "shown_latents", "latent_rows", "latent_values"),
    ),
    _Subject(
        "confusion",
        "Confusion matrices",
        "Test rows by true and predicted class. Blue is right and orange is wrong.",
        classes.confusion,
        needs=("labels", "predictions"),
        most=12,
        with_noise=True,
        all_folds=True,
    ),
    _Subject(
        "mistakes",
        "The worst mistakes",
        "The most confident wrong answers, worst first: the true class → the predicted one.",
        examples.mistakes,
        needs=("mistake_rows", "mistake_input", "labels", "predictions"),
        most=12,
    ),
    _Subject(
        "training",
        "Training curves",
        "The mean loss in each epoch of each stage; dotted on validation rows, and dashed "
        "for a named part of the loss. A VAE's kl is in nats a row, whatever its weight.",
        lambda entry, _: scores.training(entry.short_name, entry.record.curves),
        most=15,
    ),
)


_CONDITIONS: tuple[tuple[str, str, str, Callable[[Entry], float]], ...] = (
    ("noise", "test noise", "test_noise", lambda entry: entry.condition.test_noise),
    ("size", "train size", "train_limit", lambda entry: entry.record.train_size),
    ("labels", "labels", "label_limit", lambda e: e.record.label_limit or e.record.train_size),
)
"""What a score is drawn against: the figure's kind, its axis, the `Condition` field, the level."""

Home = Condition | Overall
"""What a figure is about: one dataset under a condition, or a task across datasets."""


def figure_specs(leaderboard: Leaderboard) -> Iterator[tuple[Home, str, FigureSpec]]:
    """Each figure, with its home and a name that is safe for a file."""
    taken: set[str] = set()
    for home, spec in _all_figures(leaderboard):
        stem, kind = _file_safe(home.title) or "data", _file_safe(spec.kind)
        name, copy = f"{stem}-{kind}", 1
        while name in taken:
            name = f"{stem}-{(copy := copy + 1)}-{kind}"
        taken.add(name)
        yield home, name, spec


def _file_safe(text: str) -> str:
    return re.sub(r"[\W_]+", "-", text).strip("-").lower()[:60]


def _all_figures(leaderboard: Leaderboard) -> Iterator[tuple[Home, FigureSpec]]:
    for overall in leaderboard.overall:
        if panel := scores.critical_difference(overall):
            caption = f"A bar joins rows that cannot be told apart. {verdict(overall)}"
            yield overall, FigureSpec("critical-difference", "Mean ranks", caption, [panel])
    for condition, boards in grouped(leaderboard.boards, lambda board: board.condition).items():
        found = [*_trends(condition, boards, leaderboard.boards)]
        # A sweep of noise gets samples from its two ends, or the page would grow without need.
        noises = [
            one.condition.test_noise for one in _along("test_noise", condition, leaderboard.boards)
        ]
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


def _along(field: str, condition: Condition, boards: Sequence[Board]) -> list[Board]:
    """The boards whose condition differs from this one in nothing but `field`."""
    same = {field: getattr(condition, field)}
    return [board for board in boards if replace(board.condition, **same) == condition]


def _trends(
    condition: Condition, boards: Sequence[Board], everything: Sequence[Board]
) -> Iterator[FigureSpec]:
    if panels := [sweeps.frontier(board, board.against) for board in boards if board.against]:
        yield FigureSpec("frontier", "The trade-off", sweeps.FRONTIER_CAPTION, panels)

    intervals = "Bars are 95% intervals."
    if any(len(board.standings) > scores.MOST_NAMES for board in boards):
        intervals += f" The best {scores.MOST_NAMES} are drawn."
    contested = [board for board in boards if len(board.standings) > 1] or boards
    if panels := [panel for board in contested if (panel := scores.against_time(board))]:
        caption = f"Nothing beats a blue diamond on both time and quality. {intervals}"
        yield FigureSpec("time", "Quality against fit time", caption, panels)

    if panels := [panel for board in boards for panel in sweeps.against_settings(board)]:
        yield FigureSpec("sweep", "Quality against a setting", "Bars are 95% intervals.", panels)

    for kind, label, field, level in _CONDITIONS:
        sign = 1 if kind == "noise" else -1
        sweep = _along(field, condition, everything)
        sweep.sort(key=lambda board: sign * level(board.entries[0]))
        # A sweep is drawn once, with its kindest condition.
        if sweep[0].condition != condition:
            continue
        panels = [
            panel
            for alike in grouped(sweep, lambda board: (board.task, board.metric)).values()
            if (panel := scores.against_condition(alike, label, level, log=kind != "noise"))
        ]
        if panels:
            yield FigureSpec(kind, f"Quality against {label}", intervals, panels)


def _samples(boards: Sequence[Board], noisy: bool) -> Iterator[FigureSpec]:
    @cache
    def samples(entry: Entry, all_folds: bool) -> Samples:
        try:
            if all_folds:
                first = entry.repeats[0]
                return first.by_row(first.samples(_is_drawn), entry.classes)
            found = dict(entry.runs[0].samples(_is_drawn))
            # A task on request may have been asked of a later seed alone.
            asked = next((run for run in entry.runs if run.record.requested), entry.runs[0])
            return found if asked is entry.runs[0] else {**asked.samples(_is_drawn), **found}
        except DamagedRun as error:
            log.warning("%s", error)
            return {}

    entries = list(dict.fromkeys(entry for board in boards for entry in board.entries))
    has_folds = boards[0].condition.folds is not None

    def captioned(caption: str, drawn: int, most: int, pooled: bool = False) -> str:
        if has_folds:
            caption += f" From {'all the folds' if pooled else 'the first fold'} of the first seed."
        elif any(len(entry.repeats) > 1 for entry in entries):
            caption += " From each combination's first seed."
        if drawn > most:
            caption += f" The first {most} of {drawn}; --combination picks others."
        return caption

    kept = samples(entries[0], False)
    if "example_rows" in kept and "example_clean" not in kept:
        kind = entries[0].record.sample_kind
        log.info('Data of the kind "%s" cannot be drawn, so no figure shows a sample.', kind)
    scored = [(one, kept) for one in entries if "anomaly_scores" in (kept := samples(one, False))]
    if scored:
        caption = captioned(_ROC_CAPTION, len(scored), _MOST_CURVES)
        yield FigureSpec("roc", "ROC curves", caption, [classes.roc(scored[:_MOST_CURVES])])
    for subject in (*_SUBJECTS, *_plots(entries)):
        if noisy and not subject.with_noise:
            continue
        pooled = subject.all_folds and has_folds
        able = (one for one in entries if samples(one, pooled).keys() >= set(subject.needs))
        drawn = [panels for one in able if (panels := subject.panels(one, samples(one, pooled)))]
        if not drawn:
            continue
        caption = captioned(subject.caption, len(drawn), subject.most, pooled)
        panels = [panel for panels in drawn[: subject.most] for panel in panels]
        yield FigureSpec(subject.kind, subject.title, caption, panels)


def _is_drawn(array: str) -> bool:
    return not array.startswith(PREFIXES) and array != "class_scores"
