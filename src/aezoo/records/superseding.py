"""Which of a store's runs newer ones have replaced, and which they have put out of date."""

from collections.abc import Collection, Hashable

from aezoo.records.record import Record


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
