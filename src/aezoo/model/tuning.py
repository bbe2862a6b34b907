"""Choosing the settings of the one model that `fit` saves."""

from collections.abc import Mapping
from typing import Any

from aezoo.data import Samples
from aezoo.pipeline import StageCache
from aezoo.progress import log
from aezoo.registry import Combination, Registry
from aezoo.registry.entries import spell
from aezoo.registry.search import check_reach, search_for


def tuned_combination(
    combination: Combination,
    rows: Samples,
    registry: Registry,
    trials: int,
    given: Mapping[str, Any],
    seed: int,
    stages: StageCache,
) -> Combination | None:
    """The winner of a search on `rows`, or None if there is nothing to tune."""
    from aezoo.runner.steps import do_here
    from aezoo.runner.trials import TrialCache
    from aezoo.runner.tuning import check_tunable, tune

    check_tunable(combination, rows)  # before any advice to name a search
    check_reach(registry, given, [combination.name], combination.changes)
    if not (search := search_for(registry, combination, trials, given)):
        return None
    log.info("tuning %s", combination.name)
    workflow = tune(combination, search, rows, seed, registry, TrialCache())
    winner = do_here(workflow, stages)
    tuning = winner.tuning
    log.info("  %d trials in %.1f s chose %s", tuning.trials, tuning.seconds, spell(tuning.chosen))
    return winner.combination
