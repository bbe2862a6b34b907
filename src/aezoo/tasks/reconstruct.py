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

    def per_row(self, outputs: Outputs) -> Arrays:
        if (drawn := outputs.reconstructions) is None:
            raise Unsuitable("it has no decoder")
        rows = {"mse": reconstruction.squared_error(drawn, outputs.clean)}
        if outputs.experiment.fitted.preparation.bounded:
            rows["bce"] = reconstruction.cross_entropy(drawn, outputs.clean)
        odd = outputs.anomalous
        return rows | {"counted": np.ones(len(drawn), bool) if odd is None else ~odd}

    def scores(self, experiment: Experiment, rows: Arrays) -> dict[str, Score | str]:
        if not (counted := rows["counted"]).any():
            raise Unsuitable("the test rows hold no normal rows")
        found = {"reconstruction_mse": Score.mean(rows["mse"][counted], False, NON_NEGATIVE)}
        if "bce" in rows:
            found["reconstruction_bce"] = Score.mean(rows["bce"][counted], False, NON_NEGATIVE)
            found["psnr"] = reconstruction.psnr(rows["mse"][counted])
        scores: dict[str, Score | str] = {k: score.among(counted) for k, score in found.items()}
        for name in ("reconstruction_bce", "psnr"):
            scores.setdefault(name, "it is for pictures, whose values run from 0 to 1")
        return scores

    def figures(self, outputs: Outputs, rows: Arrays) -> Arrays:
        shown = outputs.reconstructions[outputs.example_rows]
        return thumbnails(outputs.experiment.fitted.preparation, example_reconstructed=shown)
