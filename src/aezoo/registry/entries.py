"""What a user writes: the tables of a registry file, and settings changed by `--set` or a sweep.

A table is kept as `Written` until it is used. It is then parsed into an `_Entry`, so that a mistake
can name its file, and a combination's entry is resolved into a `Combination`.
"""

import itertools
import json
import math
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from aezoo.errors import AezooError, Unavailable, suggestion
from aezoo.recipes import NO_NEEDS, Needs, Recipe, RecipeOptions
from aezoo.settings import has_loss, nested, roles, uses_labels
from aezoo.table_options import NO_OPTIONS, TableOptions

SECTIONS = ("models", "combinations", "datasets", "suites")
MOST_FOLDS, MOST_TRIALS, MOST_GRID_POINTS = 100, 1000, 10_000

_Item = TypeVar("_Item")
_OneOrMore = Annotated[list[_Item], BeforeValidator(lambda v: v if isinstance(v, list) else [v])]

Overrides = dict[str, dict[str, Any]]
"""Changed settings, by the model or combination that they belong to."""


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class CombinationEntry(_Entry):
    description: str = ""
    encoder: _OneOrMore[str] = []
    decoder: str | None = None
    classifier: str | None = None
    detector: str | None = None
    fine_tune: dict[str, Any] | bool = False
    validation: Annotated[float, Field(ge=0, le=0.5)] | None = None
    calibration: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    search: dict[str, Any] = {}
    tasks: _OneOrMore[str] = []

    def check_wiring(self, recipes: Mapping[str, Recipe]) -> None:
        encoders, decoder, head = self.encoder, self.decoder, self.classifier or self.detector
        if self.classifier and self.detector:
            raise AezooError("it has both a classifier and a detector. Keep one of them.")
        if len(set(encoders)) < len(encoders):
            raise AezooError(
                "an encoder is named twice. A name is one fitted model: define another."
            )
        if decoder and not encoders:
            raise AezooError(f'decoder "{decoder}" needs an encoder before it.')
        if decoder and "encoder" in roles(recipes[decoder]) and encoders != [decoder]:
            raise AezooError(
                f'"{decoder}" decodes only its own codes, so it must be the sole encoder. '
                'To decode these, use a model that is only a decoder, such as "mirror".'
            )
        if head == decoder and head not in encoders and decoder:
            raise AezooError(f'"{decoder}" reads codes, so it cannot classify its own output.')
        if head in encoders and head != encoders[0 if decoder else -1]:
            role = "classifier" if self.classifier else "detector"
            place = "first encoder, as it reads samples" if decoder else "last encoder"
            raise AezooError(f'{role} "{head}" is also an encoder, so must be the {place}.')
        for name in list(recipes)[1:]:
            if RecipeOptions.of(recipes[name]).needs_preparation:
                raise AezooError(f'"{name}" reads the samples themselves, so it must come first.')


class DatasetEntry(_Entry):
    description: str = ""
    source: str
    label_column: str | None = None
    encoding: str | None = None
    ignore_column: _OneOrMore[str] = []
    keep_column: _OneOrMore[str] = []
    category_column: _OneOrMore[str] = []
    group_column: str | None = None
    time_column: str | None = None
    window: Annotated[int, Field(ge=2)] | None = None
    order: Literal["time", "none"] | None = None
    kind: str | None = None
    scaling: Literal["columns", "shared", "none"] | None = None
    unlabelled: Annotated[str, BeforeValidator(str)] | None = None
    normal: Annotated[str, BeforeValidator(str)] | None = None
    test_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.25
    """The share held out for testing, where the data has no test part."""

    @property
    def options(self) -> TableOptions:
        return TableOptions.of(**self.model_dump(include=set(vars(NO_OPTIONS))))


class Suite(_Entry):
    description: str = ""
    combinations: Annotated[_OneOrMore[str], Field(min_length=1)]
    datasets: _OneOrMore[str] = []
    test_noise: Annotated[_OneOrMore[Annotated[float, Field(ge=0)]], Field(min_length=1)] = [0.0]
    train_size: _OneOrMore[Annotated[int, Field(ge=1)]] = []
    labels: _OneOrMore[Annotated[int, Field(ge=1)]] = []
    normal: Annotated[str, BeforeValidator(str)] | None = None
    repeats: Annotated[int, Field(ge=1, le=1000)] = 1
    folds: Annotated[int, Field(ge=2, le=MOST_FOLDS)] | None = None
    scaling: Literal["columns", "shared", "none"] | None = None
    tune: Annotated[int, Field(ge=1, le=MOST_TRIALS)] | None = None
    tune_metric: str | None = None
    search: dict[str, Any] = {}
    sweep: dict[str, Any] = {}
    tasks: _OneOrMore[str] = []
    metric: _OneOrMore[str] = []
    against: str | None = None
    """This and `metric` choose the board that `run` prints."""


@dataclass(frozen=True)
class Combination:
    """A combination with every name resolved to a recipe."""

    name: str
    recipes: dict[str, Recipe]
    """By model name, in the order of fitting."""
    encoders: tuple[str, ...] = ()
    decoder: str | None = None
    classifier: str | None = None
    fine_tune: Any = None
    """`Training` settings, or None."""
    validation: float = 0.0
    calibration: float = 0.0
    """The share of rows that no stage sees, kept to calibrate rejection."""
    mentions: frozenset[str] = frozenset()
    """Every name whose settings matter here: the slots, and the models that those name."""
    shared_settings: dict[str, Any] = field(default_factory=dict)
    """Those names' settings as they are written, less any that this variant changes."""
    changes: dict[str, Any] = field(default_factory=dict)
    """The settings that this variant changes, by MODEL.KEY."""
    search: dict[str, Any] = field(default_factory=dict)
    """The search space in the combination's own entry."""
    detector: str | None = None
    one_class: bool = False
    """Whether its entry names a detector, so that it is fitted on normal rows alone.

    A classifier that scores novelty may be named so. It stays the `classifier`, of one class.
    """
    tasks: tuple[str, ...] = ()
    """The tasks on request that its entry asks for."""
    short_names: dict[str, str] = field(default_factory=dict)
    """The registry's, for its runs to keep."""
    asked: Needs = NO_NEEDS
    """What the user asked of the preparation, as with --scaling."""

    @property
    def head(self) -> str | None:
        """The classifier or the detector."""
        return self.classifier or self.detector

    @property
    def uses_labels(self) -> bool:
        return not self.one_class and any(map(uses_labels, self.recipes.values()))

    @property
    def trains(self) -> bool:
        """Whether any of its recipes, or any recipe within one, has a loss."""
        return any(has_loss(part) for recipe in self.recipes.values() for part in nested(recipe))

    @property
    def needs(self) -> Needs:
        """What the user, or else its first stage, asks of the preparation."""
        return self.asked.over(Needs.of(next(iter(self.recipes.values()), None)))

    def asking(self, needs: Needs) -> "Combination":
        """With these needs too, where the user has not asked for others."""
        return replace(self, asked=self.asked.over(needs))


@dataclass(frozen=True)
class Written:
    """One table of a registry file, or its like from a plugin."""

    fields: dict[str, Any]
    origin: str
    folder: Path = field(default_factory=Path)

    def path(self, named: str | Path) -> Path:
        """Where a path that this table names is."""
        return self.folder / Path(named).expanduser()


@dataclass
class RegistryFile:
    plugins: list[Path]
    sections: dict[str, dict[str, Written]]
    short_names: dict[str, str]

    @classmethod
    def read(cls, path: Path, origin: str) -> "RegistryFile":
        try:
            document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise AezooError(f"cannot read {origin}: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise AezooError(f"{origin} is not UTF-8 text. Save it as UTF-8.") from None
        except tomllib.TOMLDecodeError as error:
            raise AezooError(f"{origin} is not valid TOML: {error}.") from None
        known = ("plugins", *SECTIONS, "short_names")
        for key in document.keys() - set(known):
            raise AezooError(f'{origin}: no section named "{key}". {suggestion(key, known)}')
        plugins = document.get("plugins", [])
        plugins = plugins if isinstance(plugins, list) else [plugins]
        if not all(isinstance(plugin, str) for plugin in plugins):
            raise AezooError(f'{origin}: plugins must be a list of files, like ["my_model.py"].')
        folder = path.parent.absolute()
        sections: dict[str, dict[str, Written]] = {}
        for section in SECTIONS:
            tables = document.get(section, {})
            for name, table in tables.items() if isinstance(tables, dict) else [("NAME", None)]:
                if not isinstance(table, dict):
                    raise AezooError(f"{origin}: expected a table, [{section}.{name}].")
            sections[section] = {k: Written(v, origin, folder) for k, v in tables.items()}
        files = [folder / Path(plugin).expanduser() for plugin in plugins]
        return cls(files, sections, _short_names(document.get("short_names", {}), origin))


def _short_names(table: Any, origin: str) -> dict[str, str]:
    if not isinstance(table, dict):
        raise AezooError(f"{origin}: expected a table, [short_names].")
    for name, short in (found := dotted(table)).items():
        if not (isinstance(short, str) and short.strip()):
            raise AezooError(f'{origin}: the short name of "{name}" must be text, not {short!r}.')
    return found


_Parsed = TypeVar("_Parsed", bound=_Entry)


def parse(kind: type[_Parsed], fields: dict[str, Any]) -> _Parsed:
    for key in fields.keys() - kind.model_fields.keys():
        raise AezooError(f'no setting named "{key}". {suggestion(key, kind.model_fields)}')
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        key = str(first["loc"][0])
        if first["type"] == "missing":
            raise AezooError(f"it needs `{key}`.") from None
        reason = first["msg"].replace("Input should", "it should")
        raise AezooError(f"{key} = {fields[key]!r} is not allowed: {reason}.") from None


class RegistryError(AezooError):
    """A mistake whose message already says which entry of which file it is in."""


@contextmanager
def located(origin: str, kind: str, name: str) -> Iterator[None]:
    """Put the file and the entry before the message of any mistake found inside the block."""
    try:
        yield
    except (RegistryError, Unavailable):
        raise
    except ValueError as error:
        raise RegistryError(f'{origin}, {kind} "{name}": {error}') from None


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """MODEL.KEY=VALUE texts as a dict. A value is read as TOML, or else taken as a word."""
    settings = {}
    for assignment in assignments:
        path, equals, text = (part.strip() for part in assignment.partition("="))
        if not (equals and text):
            raise AezooError(f'"{assignment}" is not of the form MODEL.KEY=VALUE.')
        settings[path] = parse_value(text)
    return settings


def parse_value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        if words := re.fullmatch(r"\[([^][]+)]", text):  # a shell has taken their quotes
            return [parse_value(word.strip()) for word in words[1].split(",")]
        return text


def spell(settings: Mapping[str, Any]) -> str:
    """The name of a variant: its settings, as `--set` would take them."""

    def text(value: Any) -> str:
        if isinstance(value, str | Path):
            return str(value)
        return json.dumps(value, separators=(",", ":"), default=str)

    return " ".join(f"{path}={text(value)}" for path, value in sorted(settings.items()))


def dotted(tables: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """TOML reads `sae.epochs = [...]` as nested tables; this gives the dotted names back."""
    flat: dict[str, Any] = {}
    for key, value in tables.items():
        inner = isinstance(value, Mapping)
        flat |= dotted(value, f"{prefix}{key}.") if inner else {prefix + key: value}
    return flat


def grid(sweep: Mapping[str, list[Any]]) -> Iterator[dict[str, Any]]:
    for path, values in sweep.items():
        if not (isinstance(values, list) and values):
            raise AezooError(f"sweep: {path} must be a list of the values to try.")
    if (points := math.prod(map(len, sweep.values()))) > MOST_GRID_POINTS:
        raise AezooError(f"the sweep has {points:,} points; the limit is {MOST_GRID_POINTS:,}.")
    for point in itertools.product(*sweep.values()):
        yield dict(zip(sweep, point, strict=True))
