import numpy as np
import pytest
from scipy import stats

from aezoo.metrics import Score
from aezoo.ranking.statistics import Estimate, beats, difference, holm


def estimate(*repeats):
    return Estimate.of([Score.mean(rows) for rows in repeats])


def fits(rng, accuracy, n, repeats, wobble, models=1):
    """Classifiers that share hard rows, and whose accuracy over all seeds is `accuracy`."""
    hardness = rng.normal(size=n)
    noise = 0.6 * rng.normal(size=(models, repeats, n))
    skill = wobble * rng.normal(size=(models, repeats, 1))
    right = 0.8 * hardness + noise + skill < stats.norm.ppf(accuracy) * np.hypot(1, wobble)
    return [estimate(*model) for model in right]


@pytest.mark.parametrize(("right", "n"), [(80, 100), (9800, 10_000), (50, 50), (0, 20)])
def test_one_runs_accuracy_gets_wilsons_interval(right, n):
    expected = stats.binomtest(right, n).proportion_ci(method="wilson")
    assert estimate(np.arange(n) < right).interval == pytest.approx(expected, abs=1e-6)


def test_repeats_alone_give_students_interval():
    values = [3.0, 4.5, 4.0]
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert Estimate.of([*map(Score, values)]).interval == pytest.approx(expected)
    assert Estimate.of([Score(3.0)]).interval is None


def test_students_interval_of_stored_scores_stops_at_the_metrics_limits():
    values = [0.6, 0.95, 0.85]
    stored = [Score.stored("m", one, Score(one, limits=(0, 1)).arrays("m")) for one in values]
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    assert high > 1 and Estimate.of(stored).interval == pytest.approx((low, 1))


def test_identical_repeats_add_no_false_certainty():
    rows = np.arange(100) < 80
    assert estimate(rows, rows, rows).interval == pytest.approx(estimate(rows).interval)


def test_one_mistake_in_two_repeats_leaves_a_useful_interval():
    assert estimate(np.ones(80), np.arange(80) > 0).interval[0] > 0.75


def test_copies_of_rows_add_no_certainty():
    rows, groups = np.arange(100) < 80, np.arange(400) // 4
    expected = stats.binomtest(80, 100).proportion_ci(method="wilson")
    assert Estimate.of([Score.mean(rows[groups])], groups).interval == pytest.approx(expected)


def test_intervals_cover_about_95_percent_where_subjects_differ_in_difficulty_and_size():
    rng, covered = np.random.default_rng(0), []
    for _ in range(600):
        groups = np.repeat(np.arange(30), rng.integers(2, 25, 30))
        right = rng.random(len(groups)) < rng.beta(2, 0.5, 30)[groups]  # whose mean is 0.8
        low, high = Estimate.of([Score.mean(right)], groups).interval
        covered.append(low <= 0.8 <= high)
    assert 0.92 <= np.mean(covered) <= 0.99


def test_a_difference_matches_the_paired_bootstrap():
    rng = np.random.default_rng(0)
    a = rng.gamma(2, 1, 2000)
    b = a + rng.normal(0.01, 0.1, 2000)
    resampled = (a - b)[rng.integers(2000, size=(2000, 2000))].mean(axis=1)
    found = difference(estimate(a), estimate(b))
    assert found.interval == pytest.approx(np.quantile(resampled, [0.025, 0.975]), abs=4e-4)


@pytest.mark.parametrize("lucky", range(1, 10))
def test_a_few_lucky_rows_count_as_in_mcnemars_exact_test(lucky):
    found = difference(estimate(np.ones(200)), estimate(np.arange(200) >= lucky))
    assert (found.p_value < 0.05) == (stats.binomtest(0, lucky).pvalue < 0.05)


def test_holm_matches_a_hand_calculation():
    assert holm(np.array([0.01, 0.04, 0.03, 0.005])) == pytest.approx([0.03, 0.06, 0.06, 0.02])


@pytest.mark.parametrize(
    ("accuracy", "n", "repeats", "wobble", "most"),
    [
        (0.85, 300, 1, 0, 0.98),
        (0.85, 300, 2, 0.3, 0.98),
        (0.98, 80, 2, 0.9, 1),
        (0.85, 300, 3, 0, 0.99),
        (0.85, 300, 3, 0.15, 0.98),
        (0.85, 300, 5, 0.15, 0.98),
        (0.998, 60, 1, 0, 1),
        (0.99, 60, 3, 0.1, 1),
    ],
)
def test_intervals_cover_about_95_percent(accuracy, n, repeats, wobble, most):
    rng = np.random.default_rng(0)
    intervals = [fits(rng, accuracy, n, repeats, wobble)[0].interval for _ in range(600)]
    assert 0.92 <= np.mean([low <= accuracy <= high for low, high in intervals]) <= most


@pytest.mark.parametrize(("repeats", "wobble"), [(1, 0), (3, 0.1), (5, 0.3)])
def test_equal_models_are_rarely_split(repeats, wobble):
    rng = np.random.default_rng(0)
    boards = [fits(rng, 0.85, 300, repeats, wobble, models=5) for _ in range(200)]
    assert np.mean([beats(board, True).any() for board in boards]) <= 0.07


def test_a_clear_lead_survives_the_correction_for_200_rows():
    rows = np.arange(1000)
    board = [estimate(rows >= 10)] + [estimate(np.roll(rows >= 200, i)) for i in range(199)]
    assert beats(board, higher_is_better=True).sum(axis=1).tolist() == [199] + [0] * 199


def test_an_unsteady_model_far_behind_is_still_beaten():
    rows = np.arange(10_000)
    steady = [estimate(*(np.roll(rows >= 150, 40 * i + j) for j in range(3))) for i in range(8)]
    unsteady = estimate(rows >= 2000, rows >= 2200, rows >= 2400)
    assert beats([*steady, unsteady], higher_is_better=True)[:8, 8].all()
