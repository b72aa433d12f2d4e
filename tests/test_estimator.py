"""What the estimator predicts, against the truth that made the data."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import fan
from scipy import integrate, stats
from sklearn.model_selection import GroupKFold, TimeSeriesSplit

from jaxregress import HeteroscedasticRegressor

X, Y, STD = fan(5500)
X, Y, STD = X.astype(float), Y[:, 0].astype(float), STD[:, 0]
TRAIN, TEST = slice(1500), slice(1500, None)


def fit(x, y, **options):
    return HeteroscedasticRegressor(steps=1000, **options).fit(x, y)


def rmse(model, x, y):
    return np.sqrt(np.mean((model.predict(x) - y) ** 2))


@pytest.fixture(scope="module")
def model():
    return HeteroscedasticRegressor().fit(X[TRAIN], Y[TRAIN])


@pytest.fixture(scope="module")
def logged():
    return fit(X[TRAIN], np.exp(Y[TRAIN] / 2))


def test_defaults_come_close_to_the_true_model(model):
    predicted = model.predict_distribution(X[TEST])
    truth = stats.norm(2 * X[TEST, 0], STD[TEST]).logpdf(Y[TEST]).mean()
    assert predicted.log_prob(Y[TEST]).mean() > truth - 0.03
    assert np.median(predicted.std / STD[TEST]) == pytest.approx(1, abs=0.1)
    assert model.held_out_[0]["nll"] == pytest.approx(-truth, abs=0.08)
    assert model.held_out_[0]["folds"] == "random"


@pytest.mark.parametrize(
    "noise", [stats.norm(), stats.expon(), stats.t(2.5), stats.uniform()], ids=lambda d: d.dist.name
)
def test_each_tail_holds_its_share(noise):
    y = 2 * X[:, 0] + noise.rvs(len(X), random_state=0)
    lower, upper = fit(X[TRAIN], y[TRAIN]).predict_interval(X[TEST], 0.9)
    below, above = np.mean(y[TEST] < lower), np.mean(y[TEST] > upper)
    assert 0.015 < min(below, above) <= max(below, above) < 0.07
    assert below + above == pytest.approx(0.1, abs=0.04 if noise.dist.name == "expon" else 0.02)


@pytest.mark.parametrize("name", ["model", "logged"])
def test_all_methods_describe_one_distribution(name, request):
    predicted = request.getfixturevalue(name).predict_distribution([[1.2]])
    grid = predicted.quantile(stats.logistic.cdf(np.linspace(-25, 25, 20001))[:, None])[:, 0]
    grid = grid[grid > 0] if name == "logged" else grid
    density, cdf = np.exp(predicted.log_prob(grid)), predicted.cdf(grid)
    np.testing.assert_allclose(
        integrate.cumulative_trapezoid(density, grid), cdf[1:] - cdf[0], atol=1e-4
    )
    mean = integrate.trapezoid(grid * density, grid)
    variance = integrate.trapezoid((grid - mean) ** 2 * density, grid)
    assert predicted.mean == pytest.approx(mean, rel=1e-3)
    assert predicted.std**2 == pytest.approx(variance, rel=1e-2)
    assert predicted.epistemic_variance + predicted.aleatoric_variance == pytest.approx(
        predicted.std**2
    )
    assert stats.kstest(predicted.sample(20_000, 0)[:, 0], predicted.cdf).pvalue > 0.01


@given(st.floats(1e-6, 1 - 1e-6), st.floats(-3, 3))
def test_quantile_inverts_cdf(model, q, x):
    predicted = model.predict_distribution([[x]])
    assert predicted.cdf(predicted.quantile(q)) == pytest.approx(q, rel=1e-7)


def test_a_skewed_positive_target_is_logged(logged):
    predicted = logged.predict_distribution(X[TEST])
    truth = stats.lognorm(STD[TEST] / 2, scale=np.exp(X[TEST, 0]))
    y = np.exp(Y[TEST] / 2)
    assert predicted.log_prob(y).mean() > truth.logpdf(y).mean() - 0.04
    assert np.median(predicted.mean / truth.mean()) == pytest.approx(1, abs=0.03)
    assert predicted.quantile(0.0).min() == 0
    assert (predicted.cdf(-1.0) == 0).all()
    with pytest.raises(ValueError, match="needs positive targets"):
        fit(X, Y, target_transform="log")


def test_zeros_are_covered_on_the_log_scale(rng):
    y = rng.poisson(np.exp(1.5 * X[:, 0])).astype(float)
    lower, upper = fit(X[TRAIN], y[TRAIN], target_transform="log").predict_interval(X[TEST])
    assert lower.min() == 0
    assert np.mean((lower <= y[TEST]) & (y[TEST] <= upper)) > 0.87


def test_many_zeros_do_not_bias_the_mean(rng):
    chance = 1 / (1 + np.exp(1.5 - X[:, 0]))
    y = (rng.random(5500) < chance) * rng.gamma(2, 100, 5500)
    assert fit(X[TRAIN], y[TRAIN]).predict(X[TRAIN]).sum() == pytest.approx(
        y[TRAIN].sum(), rel=0.07
    )


def test_student_t_ignores_outliers(model, rng):
    moved = Y[TRAIN] + 20 * (rng.random(1500) < 0.05)
    robust = fit(X[TRAIN], moved, likelihood="student_t")
    assert rmse(robust, X[TEST], Y[TEST]) < 1.05 * rmse(model, X[TEST], Y[TEST])


def test_units_of_targets_and_inputs_do_not_matter():
    plain = fit(X[TRAIN], Y[TRAIN]).predict_distribution(X[TEST])
    unix = 1.7e9 + 1e5 * X
    scaled = fit(unix[TRAIN], 1e6 * Y[TRAIN] + 1e9).predict_distribution(unix[TEST])
    np.testing.assert_allclose((scaled.mean - 1e9) / 1e6, plain.mean, atol=0.01)
    shift = plain.log_prob(Y[TEST]) - scaled.log_prob(1e6 * Y[TEST] + 1e9)
    assert shift.mean() == pytest.approx(np.log(1e6), abs=0.005)


def test_wild_inputs_do_not_spoil_the_rest(model):
    x = X[TRAIN].copy()
    x[:3, 0] = 1e12, -9999, 1e300
    assert rmse(fit(x, Y[TRAIN]), X[TEST], Y[TEST]) < 1.05 * rmse(model, X[TEST], Y[TEST])


@pytest.mark.parametrize("name", ["model", "logged"])
def test_far_queries_get_wide_finite_intervals(name, request):
    model = request.getfixturevalue(name)
    lower, upper = model.predict_interval([[115.0], [1e30], [0.0]])
    assert np.isfinite([lower, upper, model.predict([[115.0], [1e30], [-1e30]])]).all()
    assert min((upper - lower)[:2]) > 3 * (upper - lower)[2]


def test_a_constant_target():
    mean, std = fit(X[TRAIN], np.full(1500, 5.0)).predict(X[TEST], return_std=True)
    np.testing.assert_allclose(mean, 5, atol=1e-5)
    assert ((std > 0) & (std < 1e-4)).all()


def test_ten_rows_do_not_claim_extreme_coverage():
    model = fit(X[:10], Y[:10])
    with pytest.warns(UserWarning, match="10 held-out rows cannot confirm 99.9%"):
        lower, upper = model.predict_interval(X[TEST], 0.999)
    assert np.mean((lower < Y[TEST]) & (Y[TEST] < upper)) > 0.99
    with pytest.warns(UserWarning, match="10 held-out rows cannot confirm 99%"):
        model.predict_distribution(X[TEST]).by_target()[0].interval(0.99)


def test_several_targets_with_gaps():
    y = np.column_stack([Y, 100 - 10 * Y])
    y[:300, 0] = np.nan
    predicted = fit(X[TRAIN], y[TRAIN]).predict_distribution(X[TEST])
    lower, upper = predicted.interval(0.8)
    np.testing.assert_allclose(((lower < y[TEST]) & (y[TEST] < upper)).mean(0), 0.8, atol=0.04)
    assert predicted.sample(3).shape == (3, 4000, 2)
    with pytest.raises(ValueError, match=r"\(4000,\).*\(4000, 2\)"):
        predicted.log_prob(Y[TEST])


def test_weights_decide_between_rows():
    shifted = np.arange(1500) % 2
    model = HeteroscedasticRegressor(steps=1000)
    model.fit(X[TRAIN], Y[TRAIN] + 4 * shifted, sample_weight=1 + 2 * shifted)
    assert np.mean(model.predict(X[TEST]) - Y[TEST]) == pytest.approx(3, abs=0.2)


def test_time_series_are_held_out_in_blocks(rng):
    t = np.arange(2000.0)
    weather = np.convolve(rng.normal(size=2039), np.ones(40) / 40**0.5, "valid")
    model = fit(t[:1500, None], weather[:1500])
    assert model.held_out_[0]["folds"] == "blocks"
    lower, upper = model.predict_interval(t[1500:, None])
    assert np.mean((lower < weather[1500:]) & (weather[1500:] < upper)) > 0.8
    assert fit(t[:1500, None], weather[:1500], cv="random").held_out_[0]["folds"] == "random"


@pytest.mark.parametrize("key", [X[TRAIN, 0], Y[TRAIN]], ids=["input", "target"])
def test_a_sorted_table_is_not_a_time_series(key):
    order = key.argsort()
    assert fit(X[order], Y[order]).held_out_[0]["folds"] == "random"


@pytest.mark.parametrize("cv", [None, GroupKFold(3)])
@pytest.mark.slow
def test_groups_are_held_out_whole(cv, rng):
    groups = np.repeat(np.arange(50), 30)
    x, y = X[groups] + 1e-3 * rng.normal(size=(1500, 1)), rng.normal(size=50)[groups]
    model = HeteroscedasticRegressor(steps=1000, cv=cv).fit(x, y, groups=groups)
    assert model.held_out_[0]["rmse"] > 0.8 * y.std()


def test_copies_of_a_row_are_held_out_together(rng):
    rows = rng.permutation(np.repeat(np.arange(100), 15))
    model = fit(X[rows], rng.normal(size=100)[rows])
    assert model.held_out_[0]["folds"] == "groups"
    assert np.median(model.predict(X[TEST], return_std=True)[1]) > 0.8


def test_a_splitter_sees_the_rows_as_given():
    y = pd.Series(Y[TRAIN]).mask(np.arange(1500) >= 1400)
    assert fit(X[TRAIN], y, cv=TimeSeriesSplit(2)).held_out_[0]["rows"] == 900
