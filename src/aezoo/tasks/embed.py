"""The task "embed": how well the last code keeps the classes and the neighbours."""

from dataclasses import dataclass

import numpy as np

from aezoo.errors import Unsuitable
from aezoo.metrics import RATE, Score, embedding
from aezoo.splits import stratified_subset
from aezoo.tasks.experiment import Arrays, Experiment, Outputs

_PROBES = ("knn_accuracy", "linear_accuracy")
_PROBE_ROWS = 10_000
"""The training rows that the probes learn from. They are the same for every combination."""
_QUADRATIC_ROWS = 10_000
"""Past this many test rows, no further batch is kept for comparing all pairs of rows."""
_DENSE = 2**26
_COSTLY = "it is costly, so this wide code gets it only with --task embed"


@dataclass(frozen=True)
class Embed:
    """Keep the classes and the neighbours of the test rows in their codes."""

    ranked_by = ("knn_accuracy", "trustworthiness")
    asked_for: bool = False

    @property
    def in_full(self) -> "Embed":
        return Embed(asked_for=True)

    def per_row(self, outputs: Outputs) -> Arrays:
        chain, labels, width = outputs.experiment.chain, outputs.labels, outputs.code_width
        if width is None:
            raise Unsuitable("it has no encoder")
        is_main_task = self.asked_for or width == 2 or not (chain.head or chain.decoder)
        if chain.is_sparse and not is_main_task:
            raise Unsuitable("it is costly, so a dictionary gets it only with --task embed")
        if chain.is_sparse and max(outputs.start + outputs.count, _PROBE_ROWS) * width > _DENSE:
            raise Unsuitable("it needs dense codes, and this dictionary's would be too large")
        codes = outputs.codes
        if not is_main_task and (chain.detector or len(outputs.experiment.fitted.classes) == 1):
            raise Unsuitable("this wide code is measured by probes, which need two classes")
        rows = {"codes": codes} if labels is None else {"codes": codes, "labels": labels}
        if is_main_task or (labels is None and outputs.start + len(codes) <= _QUADRATIC_ROWS):
            return rows | ({"clean": outputs.clean} if outputs.start < _QUADRATIC_ROWS else {})
        if labels is None or outputs.experiment.train is None:
            raise Unsuitable("this wide code is measured by probes of labelled training rows")
        return rows

    def scores(self, experiment: Experiment, rows: Arrays) -> dict[str, Score | str]:
        codes, labels, clean = rows["codes"], rows.get("labels"), rows.get("clean")
        found = _probes(experiment, codes, labels)
        found |= dict.fromkeys(["trustworthiness", "cluster_ari"], _COSTLY)
        found["uniformity"] = "it is for codes that are two wide"
        if codes.shape[1] == 2:
            found["uniformity"] = embedding.uniformity(embedding.cells(codes))
        if clean is None:
            return found
        found["trustworthiness"] = f"it needs more than {2 * embedding.NEIGHBOURS} test rows"
        if len(clean) > 2 * embedding.NEIGHBOURS:
            terms = embedding.trustworthiness(clean, codes[: len(clean)])
            found["trustworthiness"] = Score.mean(terms, limits=RATE)
        found["cluster_ari"] = "the data has no labels"
        if labels is not None:
            clusters = embedding.clusters(codes, len(np.unique(labels)))
            found["cluster_ari"] = embedding.adjusted_rand_index(labels, clusters)
        return found

    def figures(self, outputs: Outputs, rows: Arrays) -> Arrays:
        return {"positions": rows["codes"]} if rows["codes"].shape[1] == 2 else {}


def _probes(
    experiment: Experiment, codes: np.ndarray, labels: np.ndarray | None
) -> dict[str, Score | str]:
    train = experiment.train
    if train is None or train.y is None or labels is None:
        return dict.fromkeys(_PROBES, "it needs labelled training rows")
    if len(experiment.fitted.classes) == 1:
        return dict.fromkeys(_PROBES, "it needs training rows of two classes")

    def encoded(x: np.ndarray) -> np.ndarray:
        return experiment.chain.encode(x).reshape(len(x), -1)

    few = train.take(stratified_subset(train.y, len(train.y), _PROBE_ROWS, 0))
    known = encoded(few.x), few.y
    # In two dimensions a tree finds the neighbours among all the training rows quickly.
    voters = (encoded(train.x), train.y) if codes.shape[1] <= 2 else known
    return {
        "knn_accuracy": Score.mean(embedding.knn_predictions(*voters, codes) == labels),
        "linear_accuracy": Score.mean(embedding.linear_predictions(*known, codes) == labels),
    }
