"""Which of a store's runs still count, and removing the rest.

A run is superseded once a newer one has the same name, data and condition. It is outdated once its
combination has been run anywhere with other code or settings. Neither is ranked, but `clean` keeps
an outdated run, since going back to that code ranks it again.
"""

from collections.abc import Collection, Hashable
from dataclasses import dataclass
from pathlib import Path

from aezoo.errors import AezooError
from aezoo.files import PARTIAL, discard
from aezoo.progress import log
from aezoo.records.record import Record
from aezoo.records.store import DEFAULT_STORE, GATE, IN_USE, DamagedRun, Store


def latest(records: Collection[Record]) -> list[Record]:
    """The records whose place no other run of the same name, data and condition has taken."""
    by_time = sorted(records, key=lambda record: record.requested_at)
    # An edited file replaces its earlier rows. Data from memory has only its rows to go by.
    newest_by_source = {_source(record): record for record in by_time}
    wanted = {record.subject for record in newest_by_source.values()}
    versions = {record.name: record.version for record in by_time}
    # Going back to earlier code or settings brings back the runs that were made with them.
    preferred = sorted(by_time, key=lambda record: record.version == versions[record.name])
    configurations = {record.subject: record.configuration for record in preferred}
    return [
        record
        for record in records
        if record.subject in wanted and record.configuration == configurations[record.subject]
    ]


def outdated(records: Collection[Record]) -> set[str]:
    """The ids of the runs whose combination has since been run with other code or settings."""
    by_time = sorted(records, key=lambda record: record.requested_at)
    newest = {record.name: record for record in by_time}
    ingredients = {
        (record.combination, part): value
        for record in sorted(newest.values(), key=lambda record: record.requested_at)
        for part, value in record.ingredients.items()
    }
    overtaken = {
        name
        for name, record in newest.items()
        for part, value in record.ingredients.items()
        if value != ingredients[record.combination, part]
    }
    return {
        record.id
        for record in records
        if record.name in overtaken or _differ(record, newest[record.name])
    }


def current(records: Collection[Record]) -> list[Record]:
    """The records that are neither replaced nor outdated."""
    stale = outdated(records)
    return [record for record in latest(records) if record.id not in stale]


def _differ(a: Record, b: Record) -> bool:
    """A record of format 1 does not say which code made it, so only its settings can tell."""
    if a.definition and b.definition:
        return a.definition != b.definition
    return a.settings != b.settings


def _source(record: Record) -> Hashable:
    place = (record.source or record.data_hash, record.table_options)
    return record.name, record.dataset, place, record.condition


@dataclass(frozen=True)
class Cleaned:
    runs: list[Record]
    """The superseded runs."""
    stages: int
    leftovers: int
    """Checkpoints and half-written files of interrupted runs."""
    freed_bytes: int
    codes: int = 0
    """Samples' codes from pretrained encoders."""


def clean(store: str | Path = DEFAULT_STORE, *, dry_run: bool = False) -> Cleaned:
    """Remove superseded runs, the stages that only they used, and what interrupted runs left.

    A run is superseded once another of the same name, data and condition has taken its place. One
    that is only outdated stays, since going back to its code and settings ranks it again.
    Pretrained weights go with the last run or stage that needs them. All remembered codes go.

    Args:
        store: The folder that holds the runs.
        dry_run: Only say what would go.
    """
    runs = Store(Path(store))
    if not (runs.root / "locks").is_dir() and not (runs.root / "runs").is_dir():
        raise AezooError(f"{store} is not a run store.")
    with runs.locked(GATE):
        _refuse_if_in_use(runs)
        records, all_read = [], True
        for run_id in runs.run_ids():
            try:
                records.append(runs.record(run_id))
            except DamagedRun as error:
                log.warning("%s It is kept, and so is every stage, which it may need.", error)
                all_read = False
        kept = latest(records)
        kept_ids = {record.id for record in kept}
        superseded = [record for record in records if record.id not in kept_ids]
        needed = {key for record in kept for key in record.stages}
        stages = [path for path in _keyed(runs.root / "stages") if path.name not in needed]
        stages = stages if all_read else []
        leftovers = [*_keyed(runs.root / "checkpoints"), *runs.root.glob(f"*/{PARTIAL}*")]
        doomed = [*(runs.folder(record.id) for record in superseded), *stages, *leftovers]
        holders = {*map(runs.folder, runs.run_ids()), *_keyed(runs.root / "stages")} - {*doomed}
        # Last, so that a kill leaves no run without its weights.
        doomed += [*(codes := runs.codes.paths()), *runs.shared.unneeded(holders)]
        files = (path for top in doomed for path in (top, *top.rglob("*")) if path.is_file())
        freed = sum(path.stat().st_size for path in files)
        if not dry_run:
            for path in doomed:
                (discard if path.is_dir() else Path.unlink)(path)
            for lock in (runs.root / "locks").glob(f"{IN_USE}*"):
                lock.unlink()
    return Cleaned(superseded, len(stages), len(leftovers), freed, len(codes))


def _keyed(folder: Path) -> list[Path]:
    """Only folders named as keys are ours to remove, wherever `--store` points."""
    return list(folder.glob("[0-9a-f]" * 24 + "/"))


def _refuse_if_in_use(store: Store) -> None:
    for mark in (store.root / "locks").glob(f"{IN_USE}*"):
        try:
            with store.lock(mark.name).acquire(blocking=False):
                pass
        except TimeoutError:
            raise AezooError(f"a run is using {store.root}. Clean it when that ends.") from None
