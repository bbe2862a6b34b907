"""What the user can say about how data is read. Most of it concerns a table's columns."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Any

from aezoo.errors import AezooError

ColumnNames = str | Iterable[str] | None


@dataclass(frozen=True)
class TableOptions:
    """Each field is the command-line option, Python argument and registry key of its name."""

    label_column: str | None = None
    encoding: str | None = None
    """Of a text file. The default is UTF-8."""
    ignore_column: tuple[str, ...] = ()
    keep_column: tuple[str, ...] = ()
    """Features, however much they look like ids or dates."""
    category_column: tuple[str, ...] = ()
    group_column: str | None = None
    """Rows with the same value in it are never split between training and held-out rows."""
    id_column: str | None = None
    """Carried into the output as it was written."""
    unlabelled: str | None = None
    """This label means none; "none" says that every label is a class. It is for any data."""
    order: str | None = None
    """Whether neighbouring rows are held out together: "time" or "none". It is for any data."""
    kind: str | None = None
    """The name of the kind of data, where the user overrules what the data seems to be."""
    time_column: str | None = None
    """Makes the table a series, in this column's order."""
    window: int | None = None
    """The steps in each window of a series."""

    def __post_init__(self) -> None:
        if self.order not in (None, "time", "none"):
            raise AezooError(f'--order must be "time" or "none", not "{self.order}".')
        if self.window is not None and not (isinstance(self.window, Integral) and self.window > 1):
            raise AezooError(f"--window must be a whole number from 2 up, not {self.window}.")

    def require_no_series(self, origin: str) -> None:
        """For data that was read as another kind."""
        if self.time_column is not None or self.window is not None:
            option = "--window" if self.time_column is None else "--time-column"
            raise AezooError(
                f"{option} is for the rows of a series, and {origin} was not read as those. A "
                "table is a series with --time-column or --kind series, and with no other --kind."
            )

    @classmethod
    def of(cls, **options: Any) -> "TableOptions":
        """From arguments, in which one name may stand for a list of one."""
        lists = {field.name for field in fields(cls) if field.default == ()}
        given: dict[str, Any] = {
            name: value for name, value in options.items() if value is not None
        }
        for name in lists & given.keys():
            several = isinstance(given[name], Iterable) and not isinstance(given[name], str)
            given[name] = tuple(given[name]) if several else (given[name],)
        if "unlabelled" in given:
            given["unlabelled"] = str(given["unlabelled"]).strip()
        if "order" in given:
            given["order"] = str(given["order"]).lower()
        return cls(**given)

    def over(self, defaults: "TableOptions") -> "TableOptions":
        """These options, with `defaults` for those that were not given."""
        return replace(defaults, **{name: value for name, value in vars(self).items() if value})


NO_OPTIONS = TableOptions()
