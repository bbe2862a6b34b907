"""What `predict` says of how its answers compare with the labels that came with the samples."""

from collections import Counter

import numpy as np

from aezoo.model.alarms import alarm_sentence, warn_if_none_is_normal
from aezoo.pipeline import Fitted
from aezoo.pipeline.answers import Predictions, rejection_of, rejections, usual_rate
from aezoo.progress import log

_LISTED_CLASSES = 12


class Tally:
    """Give it each chunk's predictions with `count`, and then call `report`."""

    def __init__(self, fitted: Fitted, false_reject_rate: float | None) -> None:
        self.fitted, self.rejecting = fitted, false_reject_rate is not None
        self.rate = false_reject_rate or usual_rate(fitted)
        # A detector that is not asked to reject is still described by what it would catch.
        self.rule = rejection_of(fitted, self.rate) if self.rate and self._detects else None
        self.samples = self.rejected = 0
        self.labelled = Counter[str]()
        """The samples that have each label."""
        self.hits = Counter[str]()
        """Those of them that a classifier named rightly, or that a detector rejected."""

    @property
    def _detects(self) -> bool:
        return self.fitted.chain.detects

    def count(self, found: Predictions) -> Predictions:
        self.samples += len(found.rejected)
        self.rejected += int(found.rejected.sum())
        if (labels := found.chunk.samples.labels) is None:
            return found
        self.labelled.update(labels[labels != ""].tolist())
        if found.anomaly_scores is None:
            self.hits.update(labels[labels == np.array(found.classes, object)[found.best]].tolist())
        elif self.rule:
            alarms = rejections(self.rule, found.anomaly_scores, found.chunk.gaps)
            self.hits.update(labels[alarms & (labels != "")].tolist())
        return found

    def report(self) -> None:
        if self.labelled and self.rule:
            self._report_alarms()
        elif self.labelled and not self._detects:
            self._report_accuracy()
        if self.rejecting:
            log.info("rejected %d of %d samples", self.rejected, self.samples)

    def _report_alarms(self) -> None:
        [normal] = self.fitted.classes
        warn_if_none_is_normal(normal, list(self.labelled))
        sentence = alarm_sentence(normal, self.labelled, self.hits)
        if self.rejecting:
            log.info("%s", sentence)
        else:
            log.info("--false-reject-rate %g would have %s", self.rate, sentence)
        log.info("  `aezoo evaluate` gives more metrics, with intervals.")

    def _report_accuracy(self) -> None:
        total, right, classes = self.labelled.total(), self.hits.total(), self.fitted.classes
        log.info("accuracy %.4f (%d of %d labelled samples)", right / total, right, total)
        log.info(
            "  the commonest label alone would score %.4f", max(self.labelled.values()) / total
        )
        present = (name for name in classes if self.labelled[name])
        recalls = {name: self.hits[name] / self.labelled[name] for name in present}
        lowest = sorted(recalls, key=recalls.__getitem__)[:_LISTED_CLASSES]
        listed = ", ".join(
            f"{name} {recall:.4f}" for name, recall in recalls.items() if name in lowest
        )
        if listed:
            log.info("  %srecall: %s", "lowest " * (len(lowest) < len(recalls)), listed)
        log.info("  `aezoo evaluate` gives more metrics, with intervals.")
        if strange := total - sum(self.labelled[name] for name in classes):
            log.warning("%d samples have a label that is none of the model's.", strange)
