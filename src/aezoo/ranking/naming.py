"""Short names for rows, as figures and a paper's tables show them; and the row that a name means.

The row `vae-16 vae-16.beta=4` becomes `vae-16 beta=4`. With `"vae-16" = "VAE"` and
`"vae-16.beta" = "β"` among the registry's `short_names`, it becomes `VAE β=4`.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from aezoo.errors import AezooError
from aezoo.ranking.runs import Run, grouped, require

_SETTING = re.compile(r"(?<!\S)[^\s=]+\.[^\s=]+(?==)")
"""The MODEL.KEY of each MODEL.KEY=VALUE in a variant's name."""


@dataclass(frozen=True)
class ShortNames:
    row: str
    method: str
    """Of the row's combination, which all its variants share."""
    settings: Mapping[str, str]
    """By MODEL.KEY, for each setting that one of those variants changes."""


def short_names(runs: Sequence[Run]) -> dict[str, ShortNames]:
    """By each row's full name, which it keeps if another row would have the same short one."""
    methods = grouped(runs, lambda run: run.record.combination).values()
    found = dict(pair for variants in methods for pair in _of_one_method(variants))
    uses = Counter(short.row for short in found.values())
    return {
        name: short if uses[short.row] == 1 else replace(short, row=name)
        for name, short in found.items()
    }


def _of_one_method(runs: Sequence[Run]) -> Iterator[tuple[str, ShortNames]]:
    newest = max((run.record for run in runs), key=lambda record: record.requested_at)
    given = newest.short_names
    method = given.get(newest.combination, newest.combination)
    paths = {
        path
        for run in runs
        for path in (*run.record.changes, *_SETTING.findall(run.record.variant))
    }
    # The model's name is needed only to tell its settings from another model's.
    one_model = len({path.partition(".")[0] for path in paths}) == 1
    settings = {
        path: given.get(path, path.partition(".")[2] if one_model else path) for path in paths
    }
    for name, run in {run.name: run for run in runs}.items():
        variant = _SETTING.sub(lambda path: settings[path[0]], run.record.variant)
        row = f"{method} {variant}".strip()
        if variant:
            row = given.get(run.record.name, row)
        origin = name.removeprefix(run.record.name)
        yield name, ShortNames(row + origin, method + origin, settings)


def resolve_name(name: str, runs: Sequence[Run]) -> str:
    """The `Run.name` that is meant by a short name, or a combination and any of its variant."""
    labelled = {run.record.name for run in runs if run.origin and not run.outdated}
    names = {run.name: run.record for run in runs if not (run.outdated and run.name in labelled)}
    if name in names:
        return name
    matches = [full for full, short in short_names(runs).items() if short.row == name]
    matches = [full for full in matches if full in names] or sorted(
        full
        for full, record in names.items()
        if f"{name} ".startswith(f"{record.combination} ")
        and name.removeprefix(record.combination).strip() in full.removeprefix(record.combination)
    )
    if not matches:
        require("combination", [name], names)
    if len(matches) > 1:
        choices = ", ".join(f'"{match}"' for match in matches)
        raise AezooError(f'"{name}" could be any of {choices}. Give one of them, in quotes.')
    return matches[0]
