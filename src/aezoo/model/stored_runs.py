"""The fitted model of a board's row."""

from dataclasses import replace
from pathlib import Path

from aezoo.data.samples import listed
from aezoo.errors import AezooError
from aezoo.model.model import Model, load
from aezoo.ranking.entries import Entry, pool, unranked_lines
from aezoo.ranking.naming import resolve_name
from aezoo.ranking.runs import require, stored_runs
from aezoo.records import Store


def load_run(
    store: str | Path,
    combination: str,
    dataset: str | None = None,
    seed: int = 0,
    *,
    fold: int | None = None,
    registry: str | Path | None = None,
) -> Model:
    """The model that a run fitted. Its labels are text, and it is not calibrated to reject samples.

    Args:
        store: The folder that holds the runs.
        combination: The row's name on the board, with enough of its variant to pick one.
        dataset: Needed where it ran on several. Where it ran on one in several ways, give what the
            board's heading says, as in "digits, train size 100".
        seed: Which repeat.
        fold: Which fold, from 0, of a run with folds.
        registry: See `aezoo.load`.

    >>> import aezoo
    >>> _ = aezoo.run("pca", data="digits", settings={"pca.components": 4}, store="pca-runs")
    >>> aezoo.load_run("pca-runs", "pca pca.components=4").encode("digits").shape[1]
    4
    """
    entry = _entry(Store(Path(store)), combination, dataset)
    subject = f"{entry.name} on {entry.condition.title}"
    runs = [run for repeat in entry.repeats for run in repeat.runs]
    if seed not in (seeds := sorted({run.record.seed for run in runs})):
        raise AezooError(f"{subject} has no seed {seed}. It has {', '.join(map(str, seeds))}.")
    by_fold = {run.record.fold: run for run in runs if run.record.seed == seed}
    if fold not in by_fold:
        if not (folds := entry.condition.folds):
            raise AezooError(f"{subject} has no folds. Leave out the fold.")
        raise AezooError(f"{subject} has a model for each fold. Give one from 0 to {folds - 1}.")
    run = by_fold[fold]
    if (path := run.store.model_file(run.record)).name not in run.record.files:
        raise AezooError(f"{subject} has a model of another library, which aezoo never saves.")
    return load(path, registry=registry)


def _entry(store: Store, combination: str, dataset: str | None) -> Entry:
    runs = stored_runs(store)
    everything, _ = pool(runs)
    if dataset is not None:
        require("dataset", [dataset], {name for each in everything for name in _places(each)})
        everything = [each for each in everything if dataset in _places(each)]
        there = {each.condition.data_hash for each in everything}
        runs = [run for run in runs if run.record.data_hash in there]
    name = resolve_name(combination, runs)
    if not (entries := [each for each in everything if each.name == name]):
        why = unranked_lines(pool([run for run in runs if run.name == name])[1])
        raise AezooError(why[0] if why else f"{name} never ran on {dataset}.")
    entries = [each for each in entries if each.condition.title == dataset] or entries
    # One fit is measured at every level of test noise.
    fits = {replace(each.condition, test_noise=0.0).title for each in entries}
    if len(fits) > 1:
        titles = list(dict.fromkeys(each.condition.title for each in entries))
        raise AezooError(f"{name} ran on {listed(titles)}. Give one of them as the dataset.")
    return entries[0]


def _places(entry: Entry) -> tuple[str, ...]:
    return entry.condition.dataset, entry.condition.data, entry.condition.title
