"""The subjects among rows that a fitted model is measured on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aezoo.data.preparation import Preparation
from aezoo.data.samples import Samples
from aezoo.errors import AezooError
from aezoo.kinds.tables.cells import folded
from aezoo.kinds.tables.columns import ID, REASON_BY_ROLE
from aezoo.kinds.tables.groups import with_groups
from aezoo.kinds.tables.samples import TableSamples, joined


def id_columns(samples: Samples, preparation: Preparation) -> TableSamples | None:
    """`samples` with only the columns that the training rows had as ids or groups, if any."""
    if not isinstance(samples, TableSamples):
        return None
    reasons = {folded(name): why for name, why in getattr(preparation, "left_out", {}).items()}
    ids = (ID, REASON_BY_ROLE["index"], REASON_BY_ROLE["group"])
    names = [name for name in samples.table.column_names if reasons.get(folded(name)) in ids]
    roles = dict(samples.roles)
    roles |= {name: "group" for name in names if reasons[folded(name)] == REASON_BY_ROLE["group"]}
    kept = replace(samples, table=samples.table.select(names), stored_numbers=None, whole=None)
    return replace(kept, roles={k: v for k, v in roles.items() if k in names}) if names else None


def subjects(pieces: Sequence[TableSamples]) -> np.ndarray | None:
    """(n,) the groups that consecutive `id_columns` make, by the rule for training rows."""
    try:
        return with_groups(joined(pieces), []).groups
    except AezooError:  # which says that all the rows have one subject
        return np.zeros(sum(map(len, pieces)), int)
