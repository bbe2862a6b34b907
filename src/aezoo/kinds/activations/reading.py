"""Which files are the shards of a training and a test part, and their rows as samples."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from aezoo.data import limits
from aezoo.data.parts import Parts, ReadRequest
from aezoo.data.samples import ArraySamples, cannot_pool, listed
from aezoo.errors import AezooError, counted
from aezoo.kinds.activations.shards import SUFFIXES, Shard, ShardRows
from aezoo.kinds.part_names import part_and_rest, roles
from aezoo.kinds.pictures.folders import holds_pictures, listing
from aezoo.progress import bar
from aezoo.registry.sources import digest
from aezoo.table_options import TableOptions

_LONGEST_STRETCH, _FEWEST_STRETCHES = 1024, 64


@dataclass(frozen=True, eq=False, kw_only=True)
class ShardSamples(ArraySamples):
    """Their `values` are `ShardRows`, or an array where they are one chunk of a stream.

    The tokens of one context are alike, so each of their `groups` is a stretch of consecutive rows.
    """

    # The first tokens of many contexts are equal, and will be so in new text too.
    copies_stay_together = False

    def with_options(self, options: TableOptions) -> Self:
        samples = super().with_options(options)
        return replace(samples, groups=None) if options.order == "none" else samples

    def why_no_labels(self) -> str:
        return (
            f"{self.origin} holds activations, which have no labels. Name a model that needs none, "
            "such as topk-ae."
        )

    def sketch(self) -> np.ndarray:
        return np.asarray(self.values, float)

    def _values_with(self, test: Self) -> dict[str, Any]:
        one: Any = self.values
        if one.shape[1] != test.values.shape[1]:
            raise cannot_pool(self, test, "their rows differ in width")
        limits.check_streamed(self.origin, count := len(self) + len(test), one.shape[1])
        groups = None if self.groups is None else _stretches(np.arange(count), count)
        return {"values": one.followed_by(test.values), "groups": groups}

    def _content(self) -> Iterator[bytes | memoryview]:
        values: Any = self.values
        yield digest(values.identity).encode()


def _stretches(positions: np.ndarray, count: int) -> np.ndarray:
    """Each position's stretch among `count` rows. Like a context, it is a power of two long."""
    length = min(_LONGEST_STRETCH, max(1, count // _FEWEST_STRETCHES))
    return positions >> (length.bit_length() - 1)


@dataclass(frozen=True)
class ShardPart:
    origin: str
    shards: tuple[Shard, ...]

    @cached_property
    def count(self) -> int:
        return sum(shard.count for shard in self.shards)

    @property
    def is_too_large_for_a_table(self) -> bool:
        first = self.shards[0]
        is_large = self.count > limits.ROWS or self.count * first.width > limits.VALUES
        return is_large and len(first.shape) == 2

    def read(self, request: ReadRequest, notes: list[str]) -> ShardSamples:
        """Reads every shard through first, so that none is found faulty hours into a fit."""
        limits.check_streamed(self.origin, self.count, self.shards[0].width)
        checked = []
        with bar("checking shards", len(self.shards)) as advance:
            for shard in self.shards:
                checked.append(shard.checked())
                advance()
        positions = np.arange(self.count, dtype=np.int32)
        return self._samples(positions, ShardRows.of(tuple(checked), positions))

    def chunks(self, request: ReadRequest, notes: list[str], rows: int) -> Iterator[ShardSamples]:
        limits.check_size(self.origin, 1, width := self.shards[0].width)
        none, step = ShardRows.of(self.shards, np.arange(0)), limits.chunk_rows(rows, width)
        for start in range(0, self.count, step):
            positions = np.arange(start, min(start + step, self.count))
            yield self._samples(positions, replace(none, positions=positions).read())

    def _samples(self, positions: np.ndarray, values: Any) -> ShardSamples:
        groups = _stretches(positions, self.count)
        return ShardSamples(origin=self.origin, rows=positions + 1, groups=groups, values=values)


def shard_parts(path: Path, notes: list[str], *, asked: bool = False) -> Parts | None:
    """The shards at `path`. Unless they were `asked` for, None where it could be another kind.

    That is so of a lone npy file, or one for each part; and beside pictures or a file train.csv.
    """
    *named, others = _files_by_part(path)
    if not any(named) or not (asked or _are_surely_shards(path, named, others)):
        return None
    parts = [[shard for shard in map(Shard.of, files) if shard] for files in named]
    files = [[shard.path for shard in shards] for shards in parts]
    if not (parts[0] and (asked or _are_surely_shards(path, files, others))):
        if path.suffix.lower() == ".safetensors":
            raise AezooError(f"{path} holds no tensor of floats with two or more axes.")
        return None
    _check_widths([*parts[0], *parts[1]])
    read = {*files[0], *files[1]}
    if unread := [file for file in (*named[0], *named[1]) if file.absolute() not in read] + others:
        names = listed([each.relative_to(path).as_posix() for each in unread], 5)
        notes.append(f"{path}: read only its shards of floats, and left {names} unread.")
    train = _part(f"{path} (the training part)" if parts[1] else str(path), parts[0])
    test = _part(f"{path} (the test part)", parts[1]) if parts[1] else None
    return Parts(path.resolve().name if path.is_dir() else path.stem, train, test)


def _part(origin: str, shards: list[Shard]) -> ShardPart:
    if not (part := ShardPart(origin, tuple(shards))).count:
        raise AezooError(f"{origin} holds no samples.")
    return part


def _files_by_part(path: Path) -> tuple[list[Path], list[Path], list[Path]]:
    """The files that may be training shards, those that may be test shards, and all else."""
    if not path.is_dir():
        return [path] * (path.suffix.lower() in SUFFIXES), [], []
    found = listing(path)
    by_role: dict[str | None, list[Path]] = {"train": [], "test": [], "other": [], None: []}
    for name in found.files:
        if Path(name).suffix.lower() in SUFFIXES:
            by_role[part_and_rest(Path(name).stem)[0]].append(path / name)
    for name, role in roles(found.folders).items():
        inside = (path / name / each for each in listing(path / name).files)
        by_role[role] += [file for file in inside if file.suffix.lower() in SUFFIXES]
    train, test = by_role["train"] or by_role[None], by_role["test"]
    if not train:
        train, test = test or by_role["other"], []
    folders = sorted({path, *(file.parent for file in train + test)})
    entries = (folder / name for folder in folders for name in _names(folder))
    used = {*train, *test, *folders}
    return train, test, [each for each in entries if each not in used]


def _names(folder: Path) -> list[str]:
    """Those of its entries, other than the notes and tokens that are often kept beside shards."""
    found = listing(folder)
    return [name for name in found.files if not name.endswith((".json", ".txt"))] + found.folders


def _are_surely_shards(path: Path, parts: list[list[Path]], others: list[Path]) -> bool:
    tensors = any(file.suffix.lower() == ".safetensors" for files in parts for file in files)
    if not (tensors or max(map(len, parts)) > 1):
        return False
    rivals = [each for each in others if each.suffix.lower() not in SUFFIXES]
    has_rival = "train" in roles(each.stem for each in rivals).values()
    return not (has_rival or (path.is_dir() and holds_pictures(path)))


def _check_widths(shards: list[Shard]) -> None:
    """The shard that is named is one whose width is not the commonest."""
    widths = [shard.width for shard in shards]
    usual = max(dict.fromkeys(widths), key=widths.count)
    for shard in shards:
        if shard.width != usual:
            raise AezooError(
                f"{shard.path} has rows of {counted(shard.width, 'number')}, but "
                f"{shards[widths.index(usual)].path.name} has rows of {usual:,}. Keep each layer's "
                "shards in a folder of their own."
            )
