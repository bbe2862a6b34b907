"""What a DATA argument means: a name from the registry, or anything that `aezoo.data` reads."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aezoo.errors import AezooError, suggestion
from aezoo.progress import log
from aezoo.registry import DatasetEntry, Registry
from aezoo.table_options import NO_OPTIONS, TableOptions


@dataclass(frozen=True)
class Located:
    source: Any
    """For `aezoo.data.read_dataset` or `aezoo.data.stream`."""
    options: TableOptions
    name: str | None = None
    """Its name in the registry, if it has one."""
    test_fraction: float = DatasetEntry.model_fields["test_fraction"].default

    @property
    def place(self) -> str:
        if isinstance(self.source, str) and self.source.startswith(("builtin:", "tfds:")):
            return self.source
        return str(Path(self.source).resolve()) if isinstance(self.source, str | Path) else ""


def locate(
    data: Any, registry: Registry, options: TableOptions = NO_OPTIONS, *, typed: bool = True
) -> Located:
    """A path that the user `typed`, and that exists, goes before a built-in name like it."""
    if not isinstance(data, str):
        return Located(data, options)
    if data in registry.entries["datasets"]:
        entry = registry.dataset(data)
        if not (typed and Path(data).exists() and entry.source.startswith(("builtin:", "tfds:"))):
            return Located(entry.source, options.over(entry.options), data, entry.test_fraction)
        log.warning(
            'Reading ./%s. For the built-in dataset of that name, use "%s".', data, entry.source
        )
    elif data in (offered := registry.plugins.offered("datasets")):
        try:
            return Located(offered[data](), options, data)
        except Exception as error:
            plugin = registry.plugins.owner("datasets", data).name
            raise AezooError(
                f'dataset "{data}" of plugin "{plugin}" failed: {type(error).__name__}: {error}'
            ) from error
    elif data.replace("-", "").replace("_", "").isalnum() and not Path(data).exists():
        known = registry.dataset_names()
        raise AezooError(f'no file, folder or dataset named "{data}". {suggestion(data, known)}')
    return Located(data, options)
