"""The task "reconstruct": rebuilding each test row from its code."""

import numpy as np

from aezoo.errors import Unsuitable
from aezoo.metrics import NON_NEGATIVE, Score, reconstruction
from aezoo.tasks.experiment import Arrays, Experiment, Outputs
from aezoo.tasks.thumbnails import thumbnails


class Reconstruct:
    """Rebuild each clean test row from the row as the model saw it.

    Anomalies do not count, since a model of the normal rows is meant to rebuild them badly.
    """

    ranked_by = ("reconstruction_mse",)
    by_size = True
    unit_free = ("explained_variance",)

    def per_row(self, outputs: Outputs) -> Arrays:
        if (drawn := outputs.reconstructions) is None:
            raise Unsuitable("it has no decoder")
        rows = {"mse": reconstruction.squared_error(drawn, outputs.clean)}
        if outputs.experiment.fitted.preparation.bounded:
            rows["bce"] = reconstruction.cross_entropy(drawn, outputs.clean)
        odd = outputs.anomalous
        counted = np.ones(len(drawn), bool) if odd is None else ~odd
        return rows | {"counted": counted} | _squares(outputs, counted)

    def scores(self, experiment: Experiment, rows: Arrays) -> dict[str, Score | str]:
        if not (counted := rows["counted"]).any():
            raise Unsuitable("the test rows hold no normal rows")
        found = {"reconstruction_mse": Score.mean(rows["mse"][counted], False, NON_NEGATIVE)}
        if "bce" in rows:
            found["reconstruction_bce"] = Score.mean(rows["bce"][counted], False, NON_NEGATIVE)
            found["psnr"] = reconstruction.psnr(rows["mse"][counted])
        if (spreads := _spreads(rows, experiment.units)).any():
            explained = reconstruction.explained_variance(rows["errors"][counted], spreads)
            found["explained_variance"] = explained
        scores: dict[str, Score | str] = {k: score.among(counted) for k, score in found.items()}
        scores.setdefault("explained_variance", "the test rows are all the same")
        for name in ("reconstruction_bce", "psnr"):
            scores.setdefault(name, "it is for pictures, whose values run from 0 to 1")
        return scores

    def figures(self, outputs: Outputs, rows: Arrays) -> Arrays:
        shown = outputs.take(outputs.example_rows).reconstructions
        return thumbnails(outputs.experiment.fitted.preparation, example_reconstructed=shown)


def _squares(outputs: Outputs, counted: np.ndarray) -> Arrays:
    """What `explained_variance` needs. The mean is not yet known, so the batch's own stands in."""
    x, units, size = outputs.clean, outputs.experiment.units, counted.sum(keepdims=True)
    total = x.sum(axis=0, dtype=float, where=counted.reshape(-1, *[1] * (x.ndim - 1)))
    mean = (total / max(size[0], 1)).astype(np.float32)[None]
    return {
        "errors": reconstruction.squared_distance(x, outputs.reconstructions, units),
        "spreads": reconstruction.squared_distance(x, mean, units),
        "batch_means": mean,
        "batch_sizes": size,
    }


def _spreads(rows: Arrays, units: np.ndarray) -> np.ndarray:
    """Each counted row's squared distance from its batch's mean, plus that mean's from the whole's.

    Their sum is exactly that of the rows' squared distances from the mean of all.
    """
    means, sizes = rows["batch_means"], rows["batch_sizes"]
    whole = np.average(means, axis=0, weights=sizes).astype(np.float32)
    between = reconstruction.squared_distance(means, whole, units)
    return rows["spreads"][rows["counted"]] + np.repeat(between, sizes)
