"""Choosing the settings of the one model that `fit` saves."""

from collections.abc import Mapping
from typing import Any

from aezoo.data import Dataset
from aezoo.model.held_out import trial_parts
from aezoo.pipeline import StageCache
from aezoo.progress import log
from aezoo.registry import Combination, Registry
from aezoo.registry.overrides import spell
from aezoo.registry.search import check_reach, search_for


def tuned_combination(
    combination: Combination,
    dataset: Dataset,
    registry: Registry,
    trials: int,
    given: Mapping[str, Any],
    seed: int,
    stages: StageCache | None = None,
) -> Combination | None:
    """The winner of a search, or None if there is nothing to tune.

    Without a test part, the search leaves out the rows that the held-out score will come from.
    """
    from aezoo.runner.steps import do_here
    from aezoo.runner.trials import TrialCache
    from aezoo.runner.tuning import check_tunable, tune

    check_tunable(combination, dataset.train)  # before any advice to name a search
    check_reach(registry, given, [combination.name], combination.changes)
    if not (search := search_for(registry, combination, trials, given)):
        return None
    rows = (
        dataset.train if dataset.test is not None else trial_parts(dataset.train, seed)[0].samples
    )
    log.info("tuning %s", combination.name)
    workflow = tune(combination, search, rows, seed, registry, TrialCache())
    winner = do_here(workflow, stages or StageCache())
    tuning = winner.tuning
    log.info("  %d trials in %.1f s chose %s", tuning.trials, tuning.seconds, spell(tuning.chosen))
    return winner.combination
