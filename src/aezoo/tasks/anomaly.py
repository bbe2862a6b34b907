"""The task "anomaly": scoring the test rows of other classes above those of the normal one."""

import numpy as np

from aezoo.errors import Unsuitable
from aezoo.metrics import Score, classification
from aezoo.metrics.series import tolerance, vus_pr
from aezoo.pipeline.watching import trace
from aezoo.progress import log
from aezoo.series import Windows
from aezoo.tasks.experiment import Arrays, Experiment, Outputs
from aezoo.tasks.thumbnails import Drawable, shrunk

_SHOWN, _SHOWN_SIDE = 6, 128
_ROUNDING = 1e-9
"""A mean squared error below this is float32's, and not the model's."""


class Anomaly:
    """Tell the normal test rows from all others, having been fitted on normal rows alone."""

    ranked_by = ("anomaly_auroc", "anomaly_ap")
    featured = ("anomaly_ap", "pixel_auroc", "vus_pr")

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
            summary = classification.pixel_quantiles(outputs.anomaly_maps, outputs.masks)
            rows["pixel_quantiles"], rows["pixel_counts"] = summary
        if (x := _along_time(outputs)) is not None:
            first_column = x.series.values[x.steps, 0]
            rows |= {"steps": x.steps, "machines": x.machines, "first_column": first_column}
        return rows

    def scores(self, experiment: Experiment, rows: Arrays) -> dict[str, Score | str]:
        anomalous, scores = rows["anomalous"], rows["anomaly_scores"]
        if experiment.novel:
            novel = experiment.chain.anomaly_scores(experiment.chain.model_input(*experiment.novel))
            anomalous, scores = np.append(anomalous, [True] * len(novel)), np.append(scores, novel)
        if anomalous.all() or not anomalous.any():
            missing = "normal rows" if anomalous.all() else "anomalies"
            raise Unsuitable(f"the test rows hold no {missing}")
        if not experiment.chain.head and np.median(scores[anomalous]) < _ROUNDING:
            log.warning(
                "%s rebuilds anomalies exactly, so its anomaly scores are only rounding errors. "
                "Give it a narrower code.",
                experiment.fitted.combination,
            )
        area = classification.auroc(anomalous, scores)
        return {
            "anomaly_auroc": area,
            "anomaly_ap": classification.average_precision(anomalous, scores),
            "pixel_auroc": _pixel_auroc(experiment, rows),
            **({"vus_pr": _vus_pr(rows)} if "steps" in rows and not experiment.novel else {}),
            **({"open_set_auroc": area} if experiment.novel else {}),
        }

    def figures(self, outputs: Outputs, rows: Arrays) -> Arrays:
        if outputs.experiment.novel:
            return {}
        kept = {name: rows[name] for name in ("anomaly_scores", "anomalous")}
        fitted = outputs.experiment.fitted
        preparation = fitted.preparation
        if (x := _along_time(outputs)) is not None:
            order = np.argsort(x.steps, kind="stable")
            scores, anomalous = rows["anomaly_scores"][order], rows["anomalous"][order]
            threshold = np.quantile(scores[~anomalous], 0.99)
            kept |= trace(fitted, x[order], scores, scores > threshold, threshold, anomalous)
        if isinstance(preparation, Drawable):
            kept["strangest_rows"] = _strangest(rows["anomaly_scores"], rows["anomalous"])
            shown = outputs.take(kept["strangest_rows"])
            images = shrunk(preparation.images(shown.noisy), _SHOWN_SIDE)
            kept["strangest_input"] = images.astype(np.float16)
            if shown.anomaly_maps is not None:
                kept["strangest_maps"] = shrunk(shown.anomaly_maps[..., None])[..., 0]
        return kept


def _along_time(outputs: Outputs) -> Windows | None:
    x = outputs.held_noisy
    return x if isinstance(x, Windows) and not x.ready_cut else None


def _vus_pr(rows: Arrays) -> Score:
    order = np.argsort(rows["steps"], kind="stable")
    starts = np.flatnonzero(np.diff(rows["machines"][order], prepend=-1))
    width = tolerance(rows["first_column"][order])
    return vus_pr(rows["anomalous"][order], rows["anomaly_scores"][order], width, starts)


def _strangest(scores: np.ndarray, anomalous: np.ndarray) -> np.ndarray:
    """The rows of the highest scores. The last is a normal row's, to set the others against."""
    order = np.argsort(-scores, kind="stable")
    top, rest = order[: _SHOWN - 1], order[_SHOWN - 1 :]
    return np.append(top, rest[~anomalous[rest]][:1])


def _pixel_auroc(experiment: Experiment, rows: Arrays) -> Score | str:
    if not experiment.chain.localises:
        return "it does not say where in a picture the anomaly is"
    if len(rows.get("pixel_counts", ())) < len(rows["anomalous"]):
        return "the data has no masks"
    found = classification.pixel_auroc(rows["pixel_quantiles"], rows["pixel_counts"])
    return found or "the masks need both defects and sound pixels"
