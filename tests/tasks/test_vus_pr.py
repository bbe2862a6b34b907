"""VUS-PR and its tolerance, against values worked by hand and the definition written as loops."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from aezoo.metrics.series import tolerance, vus_pr


def by_definition(anomalous, scores, widest, stretch):
    rows = np.arange(len(scores))
    changes = np.flatnonzero(np.diff(2 * stretch + anomalous)) + 1
    runs = [run for run in np.split(rows, changes) if anomalous[run[0]]]
    thresholds = np.sort(scores)[::-1][np.linspace(0, len(rows) - 1, 250).astype(int)]
    flagged, areas = scores >= thresholds[:, None], []
    for width in range(widest + 1):
        worth, events = np.zeros(len(rows)), []
        for run in runs:
            distance = np.abs(rows[:, None] - run).min(axis=1)
            reached = (distance <= width // 2) & (stretch == stretch[run[0]])
            worth[reached] += np.sqrt(1 - distance[reached] / max(width, 1))
            if events and (events[-1] & reached).any():
                reached |= events.pop()
            events.append(reached)
        true = flagged @ np.minimum(worth, 1)
        credit = true - (flagged & anomalous).sum(axis=1)
        found = np.mean([flagged[:, event].any(axis=1) for event in events], axis=0)
        recall = np.minimum(1, true / (anomalous.sum() + credit / 2)) * found
        areas.append(np.diff(recall, prepend=0) @ (true / flagged.sum(axis=1)))
    return np.mean(areas)


def test_an_alarm_one_row_late_gets_the_credit_worked_by_hand():
    # At widths 0 and 1 only the lowest threshold finds the anomaly, with a precision of 1/5.
    worth = np.sqrt(1 / 2)
    recall = worth / (1 + worth / 2)
    at_width_2 = recall * worth + (1 - recall) * (1 + 2 * worth) / 5
    score = vus_pr([0, 0, 1, 0, 0], [0, 0, 0, 1, 0], 2)
    assert score.value == pytest.approx((0.2 + 0.2 + at_width_2) / 3)


def test_an_alarm_on_the_next_machine_gets_no_credit():
    assert vus_pr([0, 0, 1, 0, 0], [0, 0, 0, 1, 0], 1000, starts=[0, 3]).value < 3 / 5
    assert vus_pr([0, 0, 1, 0, 0], [0, 0, 0, 1, 0], 1000).value > 3 / 5


def test_with_no_tolerance_one_event_has_its_average_precision():
    anomalous, scores = np.arange(200) // 20 == 4, np.random.default_rng(0).normal(size=200)
    expected = average_precision_score(anomalous, scores + anomalous)
    assert vus_pr(anomalous, scores + anomalous, 0).value == pytest.approx(expected)


@pytest.mark.parametrize("starts", [[0], [0, 1, 101, 250]])
@pytest.mark.parametrize(("share", "widest"), [(0.02, 31), (0.2, 12), (0.8, 5)])
def test_it_equals_the_definition_with_ties_and_buffers_that_overlap(share, widest, starts):
    rng = np.random.default_rng(1)
    anomalous = np.repeat(rng.random(200) < share, 2)
    anomalous[[0, 100, 101, -1]] = True
    scores = (rng.normal(size=400) + anomalous).round(1)
    expected = by_definition(anomalous, scores, widest, np.digitize(np.arange(400), starts))
    assert vus_pr(anomalous, scores, widest, starts).value == pytest.approx(expected)


def test_it_needs_an_anomaly():
    with pytest.raises(ValueError, match="at least one anomalous row"):
        vus_pr([0, 0], [1, 2], 3)


@pytest.mark.parametrize(("period", "expected"), [(5, 125), (6, 6), (303, 303), (304, 125)])
def test_the_tolerance_is_the_period_if_that_is_from_6_to_303(period, expected):
    assert tolerance(np.arange(3000) % period == 0) == expected


def test_the_tolerance_passes_over_gaps_and_needs_no_variation():
    wave = np.sin(np.arange(2000) * 2 * np.pi / 50)
    wave[300:420] = np.nan
    assert tolerance(wave) == 50
    assert tolerance(np.ones(500)) == tolerance([1.0]) == tolerance([np.nan] * 9) == 125
