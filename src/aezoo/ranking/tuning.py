"""What tuning chose for the fits of one row, and what it cost."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from aezoo.errors import counted
from aezoo.ranking.tables import duration
from aezoo.records.record import Record, Tuning


@dataclass(frozen=True)
class TunedFits:
    fits: Sequence[tuple[Record, Tuning]]
    """By seed and fold."""

    @classmethod
    def of(cls, records: Sequence[Record]) -> "TunedFits | None":
        fits = [(record, record.tuning) for record in records if record.tuning]
        return cls(fits) if fits else None

    @property
    def choices(self) -> list[dict[str, Any]]:
        return [tuning.chosen for _, tuning in self.fits]

    @property
    def chosen(self) -> dict[str, Any]:
        """The commonest choice, taken whole: settings from different winners may not suit."""
        return max(self.choices, key=self.choices.count)

    @property
    def trials(self) -> int:
        """The most that any one fit had."""
        return max(tuning.trials for _, tuning in self.fits)

    @property
    def seconds(self) -> float:
        return sum(tuning.seconds for _, tuning in self.fits)

    def fields(self) -> dict[str, Any]:
        fits = [
            {"seed": record.seed, "fold": record.fold} | tuning.model_dump(mode="json")
            for record, tuning in self.fits
        ]
        return {"trials": self.trials, "seconds": self.seconds, "fits": fits}

    def sentence(self) -> str:
        settings = " ".join(f"{key}={value_text(value)}" for key, value in self.chosen.items())
        settings, trials = settings or "its usual settings", counted(self.trials, "trial")
        if len(self.fits) == 1:
            return f"chose {settings}; {trials}, {duration(self.seconds)}"
        share = f"{self.choices.count(self.chosen)} of {len(self.fits)} fits"
        return f"chose {settings} in {share}; {trials} a fit, {duration(self.seconds)} in all"


def value_text(value: Any) -> str:
    """A setting's value as `--set` would take it, to four digits."""
    if isinstance(value, float):
        return f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
