import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_softmax, softmax

from aezoo import Spec
from aezoo.splits import stratified_folds
from aezoo_plugins.mixture import tuning
from aezoo_plugins.mixture.encoding import _ridged_inverse, fit_additive
from aezoo_plugins.mixture.recipes import Mixture
from aezoo_plugins.mixture.scaling import ScalingLearner
from aezoo_plugins.mixture.stacking import Labels, Pruning, stack
from aezoo_plugins.mixture.tuning import CrossValidation, LabelledRows, SearchSpace, recurring


def table(units, widths=None):
    shape = (len(units),)
    return Spec(shape, shape, 2, False, tuple(units), widths or (1,) * len(units))


def test_a_curve_follows_its_columns_log_odds_and_noise_gets_a_flat_one(rng):
    x = rng.uniform(-2, 2, (4000, 2)).astype(np.float32)
    log_odds = 2 * np.cos(2 * x[:, 0])
    y = (rng.random(4000) < expit(log_odds)).astype(int)
    curves = fit_additive(x, y, table([1, 1]), curves=True).encoding(x)[:, 2:]
    assert np.std(curves[:, 0] - log_odds) < 0.25
    assert curves[:, 1].std() < 0.15


def test_two_columns_that_matter_only_together_get_a_surface(rng):
    number, category = rng.normal(size=(600, 3)), rng.integers(0, 2, 600)
    y = ((number[:, 1] > 0) ^ category).astype(int)
    x = np.hstack([number, np.eye(2)[category]]).astype(np.float32)
    additive = fit_additive(x, y, table([1, 1, 1, 0, 0], (1, 1, 1, 2)), curves=True)
    assert additive.pairs == 1
    assert np.mean((additive.encoding(x)[:, 4] > 0) == y) > 0.95


@pytest.mark.parametrize("effect", [0, 2])
def test_a_column_of_many_categories_gets_a_code_only_if_it_says_something(rng, effect):
    category, log_odds = rng.integers(0, 300, 3000), effect * rng.normal(size=300)
    y = (rng.random(3000) < expit(log_odds[category])).astype(int)
    x = np.eye(300, dtype=np.float32)
    codes = fit_additive(x[category], y, table([0] * 300, (300,)), curves=True).encoding(x)[:, 0]
    assert np.corrcoef(codes, log_odds)[0, 1] > 0.8 if effect else not codes.any()


def test_the_raw_scaling_restores_the_original_units(rng):
    x, y, spec = rng.normal(size=(30, 2)).astype(np.float32), np.arange(30) % 2, table([1, 50])
    additive = fit_additive(x, y, spec, curves=False)
    u = ScalingLearner(x, y, spec, additive, rng).learn("raw").scale(x)
    ratio = (u[1] - u[0]) / (x[1] - x[0])
    assert ratio[1] / ratio[0] == pytest.approx(50, rel=1e-3)


def test_the_tuning_sample_is_bounded_and_keeps_rare_classes_whole(rng):
    y = np.repeat(np.arange(4), [6, 294, 10_000, 40_000])
    assert np.bincount(y[tuning.tuning_sample(y, 10, rng)]).tolist() == [6, 294, 5850, 5850]


def test_stacking_finds_the_temperature_that_scipy_finds(rng):
    scores = rng.normal(size=(3, 900)).astype(np.float32)
    y = np.array([rng.choice(3, p=p) for p in softmax(2.5 * scores.T, axis=1)])
    priors = np.log(np.bincount(y))[:, None]
    best = minimize_scalar(lambda t: -log_softmax(t * scores + priors, 0)[y, np.arange(900)].sum())
    weights = stack(scores[None, None], Labels(y, np.bincount(y)), (0, 0), 1)
    assert weights[0, 0] == pytest.approx(best.x, rel=0.02)


def test_the_usual_settings_stay_on_an_easy_problem(rng):
    y = np.arange(200) % 2
    signal, noise = np.eye(2)[y].T, rng.normal(size=(2, 200))

    def chosen(usual_noise):
        scores = np.stack([signal + usual_noise * noise, signal])[:, None].astype(np.float32)
        return list(stack(scores, Labels(y, np.bincount(y)), (0, 0), 1))

    assert (chosen(0.1), chosen(1.0)) == ([(0, 0)], [(1, 0)])


@pytest.mark.parametrize(
    ("own_signal", "cost", "kept"), [(0.15, 10**5, [0]), (1.0, 10**5, [0, 1]), (0.15, 10, [0, 1])]
)
def test_pruning_drops_a_member_only_if_it_is_slow_and_adds_little(rng, own_signal, cost, kept):
    y = np.arange(4000) % 2
    scores = np.multiply.outer([1, own_signal], np.eye(2)[y].T) + rng.normal(size=(2, 2, 4000))
    arguments = np.float32(scores[:, None]), Labels(y, np.bincount(y)), (0, 0), 8
    assert len(stack(*arguments)) == 2
    assert [fit for fit, _ in stack(*arguments, Pruning(np.array([10, cost]), 0.02))] == kept


def test_only_a_table_of_many_rows_is_pruned():
    def pruning(spec, rows):
        space = SearchSpace.of(Mixture().family, spec, ["raw"], 8, 6000)
        return space.pruned_for(np.array([rows // 2] * 2)).pruning

    assert pruning(table([1] * 50), 19_000) is None
    assert pruning(Spec((50,), (50,), 2), 10**6) is None
    assert pruning(table([1] * 50), 10**6).tolerance == 0.02


def test_woodburys_identity_gives_numpys_inverse(rng):
    x, ridge = rng.normal(size=(5, 40)), rng.uniform(1e-3, 2, 40)
    expected = np.linalg.inv(x.T @ x + np.diag(ridge))
    np.testing.assert_allclose(_ridged_inverse(x, ridge), expected, atol=1e-9)


@pytest.mark.parametrize("gaps", [0, 0.1])
def test_a_folds_held_out_scores_owe_nothing_to_its_own_labels(rng, gaps):
    y = np.arange(80) % 2
    x = (rng.normal(size=(80, 6)) + 0.7 * y[:, None]).astype(np.float32)
    x[rng.random(x.shape) < gaps] = np.nan
    halves, recipe = stratified_folds(y, 80, 10, 0), Mixture(scalings=("standard", "additive"))
    own = np.flatnonzero(halves % 5 == 2)

    def scores(y):
        space = SearchSpace.of(recipe.family, table([1] * 6), recipe.scalings, 8, 40)
        search = CrossValidation(
            space, LabelledRows(x, y, np.arange(len(y))), Labels(y, np.bincount(y)), halves, 0
        )
        rows, logits = search.nested_scores(np.random.default_rng(0))
        return logits[:, np.isin(rows, own)], logits[:, ~np.isin(rows, own)]

    flipped = y.copy()
    flipped[own] = 1 - y[own]
    (before, others_before), (after, others_after) = scores(y), scores(flipped)
    np.testing.assert_array_equal(before, after)
    assert np.abs(others_before - others_after).max() > 0.1


def test_rows_recur_by_nature_only_where_most_have_no_copy(rng):
    x = rng.normal(size=(14, 2)).astype(np.float32)[[*range(14), 0, 10, 11, 12, 13]]
    y = np.array([0] * 10 + [1] * 4 + [0, 1, 1, 1, 1])
    assert np.flatnonzero(recurring(x, y, np.zeros(19, int))).tolist() == [0, 14]


@pytest.mark.parametrize(
    ("columns", "asked", "members"), [(784, 8, 8), (25_000, 8, 5), (50_000, 8, 3), (50_000, 2, 2)]
)
def test_a_very_wide_table_gets_fewer_members(columns, asked, members):
    recipe = Mixture()
    space = SearchSpace.of(recipe.family, table([1] * columns), recipe.scalings, asked, 40)
    assert space.most_members == members
