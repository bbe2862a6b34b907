"""What a kind of data is: tables, pictures, or whatever a plugin's `aezoo_kinds` offers.

A kind reads `Samples` and learns a `Preparation`. Those two classes hold the rest of what differs
from one kind to another, and each of their methods has a default that suits a plain array.
"""

from collections.abc import Mapping
from importlib import import_module
from typing import Any, Protocol, runtime_checkable

from pydantic import ValidationError

from aezoo.data.parts import Parts
from aezoo.data.preparation import Preparation
from aezoo.data.samples import Dataset, Samples, with_kind_of
from aezoo.errors import AezooError, suggestion
from aezoo.progress import printable
from aezoo.recipes import NO_NEEDS, Needs
from aezoo.table_options import TableOptions


class Kind(Protocol):
    """A kind of data. It inherits nothing, and `docs/kinds.md` has a whole example.

    It may also follow the protocols below, and those in `aezoo.model.abilities`. If each of its
    samples is a file, its `suffixes` keep an output from replacing one that a table lists.
    """

    @property
    def name(self) -> str:
        """For `--kind`, `Spec.kind` and model files. The hook offers the kind under this name."""

    @property
    def preparation(self) -> type[Preparation]:
        """The class of what `learn` returns. It reads a model file's JSON."""

    @property
    def defaults(self) -> Mapping[str, str]:
        """The combination for "classifier" and for "detector"; and for "outliers", if another.

        With one for "unlabelled", `fit` also takes samples that have no labels.
        """

    def read(
        self, source: Any, options: TableOptions, notes: list[str]
    ) -> Samples | Dataset | Parts | None:
        """The samples in `source`, or None if it is not data of this kind.

        Args:
            source: A `Path` that exists, "tfds:NAME", or the caller's object without its labels.
            options: What the user said. `options.kind` is this kind's name if they asked for it.
            notes: Takes a line for each thing that was skipped or assumed.

        Returns:
            `Samples`; a `Dataset`, where there is a test part; or `Parts`, to be read in chunks.
        """

    def learn(self, train: Samples) -> Preparation:
        """How these samples, and later ones, become a model's input."""


@runtime_checkable
class Adopter(Protocol):
    """A kind whose samples another reader may have read, as both tables and pictures are arrays."""

    def adopt(self, samples: Samples, options: TableOptions) -> Samples | None:
        """`samples` as this kind's own, or None. It may convert them if `options.kind` names it."""


@runtime_checkable
class Grouper(Protocol):
    """A kind that can tell which samples must stay on one side of every split."""

    def group(self, samples: Samples, notes: list[str]) -> Samples:
        """`samples` with their `groups`, such as subjects or near copies."""


@runtime_checkable
class Adaptable(Protocol):
    """A kind that can prepare its samples as a combination asks, such as at a `picture_size`."""

    def learn_for(self, train: Samples, needs: Needs) -> Preparation:
        """As `Kind.learn`, meeting those of the needs that concern this kind."""


@runtime_checkable
class Specialist(Protocol):
    """A kind with better defaults for some of its data, as pictures have for photographs."""

    def special_defaults(self, samples: Samples) -> tuple[Mapping[str, str], str] | None:
        """The defaults that go before `Kind.defaults`, and the reason, to begin a sentence with."""


Kinds = Mapping[str, Kind]
"""By name, in the order in which they were offered. The last is asked first."""


def built_in_kinds() -> Kinds:
    """For a caller that has no registry. They come through the hook, as a plugin's kinds do."""
    return import_module("aezoo.kinds").aezoo_kinds()


def kind_named(name: str, kinds: Kinds) -> Kind:
    if name not in kinds:
        raise AezooError(f'no kind of data named "{name}". {suggestion(name, kinds)}')
    return kinds[name]


def learn_preparation(train: Samples, needs: Needs = NO_NEEDS) -> Preparation:
    """What the samples' kind learns from them: for these `needs`, if it is `Adaptable`."""
    if not len(train):
        raise AezooError(f"{train.origin} has no rows to learn from.")
    if needs.preparation is not None:
        return needs.preparation
    kind = train.kind
    learned = kind.learn_for(train, needs) if isinstance(kind, Adaptable) else kind.learn(train)
    return with_kind_of(train, learned)


def preparation_from_json(stored: dict[str, Any], kinds: Kinds | None = None) -> Preparation:
    """The inverse of `Preparation.to_json`. A kind's method `restored` may take its place."""
    kind = kind_named(str(stored.get("kind")), kinds or built_in_kinds())
    restored = getattr(kind, "restored", kind.preparation.model_validate)
    try:
        return restored(stored)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, ("preparation", *fault["loc"])))
        raise AezooError(printable(f"the stored {place} is not valid: {fault['msg']}.")) from error
