"""The task "reconstruct": rebuilding each test row from its code."""

from aezoo.errors import Unsuitable
from aezoo.metrics import Score, reconstruction
from aezoo.metrics.score import NON_NEGATIVE
from aezoo.tasks.experiment import Arrays, Experiment, Outputs


class Reconstruct:
    """Rebuild each clean test row from the row as the model saw it."""

    ranked_by = ("reconstruction_mse",)

    def per_row(self, outputs: Outputs) -> Arrays:
        if (drawn := outputs.reconstructions) is None:
            raise Unsuitable("it has no decoder")
        rows = {"mse": reconstruction.squared_error(drawn, outputs.clean)}
        if outputs.experiment.fitted.preparation.bounded:
            rows["bce"] = reconstruction.cross_entropy(drawn, outputs.clean)
        return rows

    def scores(self, experiment: Experiment, rows: Arrays) -> dict[str, Score | str]:
        bounded, why_not = "bce" in rows, "it is for pictures, whose values run from 0 to 1"
        bce = Score.mean(rows["bce"], False, NON_NEGATIVE) if bounded else why_not
        return {
            "reconstruction_mse": Score.mean(rows["mse"], False, NON_NEGATIVE),
            "reconstruction_bce": bce,
            "psnr": reconstruction.psnr(rows["mse"]) if bounded else why_not,
        }

    def figures(self, outputs: Outputs, rows: Arrays) -> Arrays:
        return {"example_reconstructed": outputs.reconstructions[outputs.example_rows]}
