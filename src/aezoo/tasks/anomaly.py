"""The task "anomaly": scoring the test rows of other classes above those of the normal one."""

from aezoo.errors import Unsuitable
from aezoo.metrics import Score, classification, detection
from aezoo.tasks.experiment import Arrays, Experiment, Outputs


class Anomaly:
    """Tell the normal test rows from all others, having been fitted on normal rows alone."""

    ranked_by = ("anomaly_auroc", "anomaly_ap")
    featured = ("anomaly_ap", "pixel_auroc")

    def per_row(self, outputs: Outputs) -> Arrays:
        experiment = outputs.experiment
        if outputs.labels is None:
            raise Unsuitable("the data has no labels")
        if outputs.anomalous is None:
            raise Unsuitable("it is for a model of one class, such as --normal gives")
        if not experiment.chain.detects:
            raise Unsuitable("it has no detector or decoder")
        rows = {"anomaly_scores": outputs.anomaly_scores, "anomalous": outputs.anomalous}
        if outputs.masks is not None and experiment.chain.localises:
            summary = detection.pixel_quantiles(outputs.anomaly_maps, outputs.masks)
            rows["pixel_quantiles"], rows["pixel_counts"] = summary
        return rows

    def scores(self, experiment: Experiment, rows: Arrays) -> dict[str, Score | str]:
        anomalous, scores = rows["anomalous"], rows["anomaly_scores"]
        if anomalous.all() or not anomalous.any():
            missing = "normal rows" if anomalous.all() else "anomalies"
            raise Unsuitable(f"the test rows hold no {missing}")
        return {
            "anomaly_auroc": classification.auroc(anomalous, scores),
            "anomaly_ap": detection.average_precision(anomalous, scores),
            "pixel_auroc": _pixel_auroc(experiment, rows),
        }


def _pixel_auroc(experiment: Experiment, rows: Arrays) -> Score | str:
    if not experiment.chain.localises:
        return "it does not say where in a picture the anomaly is"
    if len(rows.get("pixel_counts", ())) < len(rows["anomalous"]):
        return "the data has no masks"
    found = detection.pixel_auroc(rows["pixel_quantiles"], rows["pixel_counts"])
    return found or "the masks need both defects and sound pixels"
