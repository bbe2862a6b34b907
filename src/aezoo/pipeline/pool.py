"""The training rows with and without labels together, for the stages that can use them all."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from aezoo.protocols import Batch, Growable
from aezoo.recipes import Recipe, RecipeOptions
from aezoo.settings import is_recipe, settings_of, uses_labels
from aezoo.splits import stratified_split

_NONE = np.zeros(0, int)


def uses_unlabelled(recipe: Recipe) -> bool:
    """Whether rows without labels reach `recipe`. See `RecipeOptions.uses_unlabelled`."""
    if not uses_labels(recipe):
        return True
    if (declared := RecipeOptions.of(recipe).uses_unlabelled) is not None:
        return bool(declared)
    inner = (value for value in settings_of(recipe).values() if is_recipe(value))
    return not issubclass(recipe.model, Growable) and any(map(uses_unlabelled, inner))


@dataclass(frozen=True)
class Pool:
    """Rows in the order that they were read, so that hiding other labels changes no label-free fit.

    Some of the rows have no label.
    """

    rows: Batch
    """All of them, with no labels."""
    labelled: np.ndarray
    """(n,) true for the rows that have a label."""
    groups: np.ndarray
    """(n,) see `aezoo.splits`. A row that is in no group has a number of its own."""
    subjects: np.ndarray
    """(n,) see `Context.subjects`."""

    @cached_property
    def unlabelled(self) -> Batch:
        return self.rows.take(~self.labelled)

    def with_rows(self, x: np.ndarray, target: np.ndarray | None = None) -> "Pool":
        """The same rows in another form, such as their codes."""
        return replace(self, rows=Batch(x, None, x if target is None else target))

    def keeping(self, labelled: np.ndarray, also_without: np.ndarray = _NONE) -> "Pool | None":
        """With only these of the labelled rows, counted among themselves. None if all have labels.

        The other labelled rows are held out, as are the rows at the positions `also_without`, and
        each takes its whole group with it.
        """
        held = np.append(np.delete(np.flatnonzero(self.labelled), labelled), also_without)
        if not len(held):
            return self
        kept = ~np.isin(self.groups, self.groups[held])
        if self.labelled[kept].all():
            return None
        return Pool(
            self.rows.take(kept), self.labelled[kept], self.groups[kept], self.subjects[kept]
        )

    def spare_rows(self, count: int, seed: int) -> np.ndarray:
        """The positions of about `count` rows, in whole groups that hold no label."""
        free = np.flatnonzero(~np.isin(self.groups, self.groups[self.labelled]))
        if not 0 < count < len(free):
            return free[:0]
        return free[stratified_split(None, len(free), count, seed, self.groups[free])[1]]
