"""Heads that tune themselves on wide features, few rows and targets in any units."""

import numpy as np
import pytest
from heads import JaxHead, TorchHead
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import assert_predicts_like, linear
from scipy import special, stats
from sklearn.linear_model import BayesianRidge

both = pytest.mark.parametrize("Head", [JaxHead, TorchHead])


def embeddings(rows, seed, width=384):
    """Unit rows with a common part and a falling spectrum, and targets of mean 23 and sd 8."""
    rng = np.random.default_rng(seed)
    latent = rng.normal(size=(rows, width)) * np.arange(1, width + 1) ** -0.6
    x = latent + 0.15
    signal = latent @ rng.normal(size=width)
    y = 23 + 7 * signal / signal.std() + 4 * rng.normal(size=rows)
    return (x / np.linalg.norm(x, axis=1, keepdims=True)).astype("f"), y[:, None].astype("f")


def coverage(prediction, y):
    mean, std = prediction
    return np.mean(abs(y - mean) <= stats.norm.ppf(0.95) * std)


@both
def test_each_output_is_tuned_as_if_alone(Head):
    x, y = linear(99, 20, 3, noise=2.0)
    y = y * np.float32([1, 1, 100])
    mean, std = Head(20, 3, tune=True).learn(x[:60], y[:60]).predict(x[60:])
    for k in range(3):
        alone = Head(20, tune=True).learn(x[:60], y[:60, k]).predict(x[60:])
        assert_predicts_like((mean[:, [k]], std[:, [k]]), alone, 0.005, 0.005)


@both
@settings(max_examples=10)
@given(st.integers(-6, 6), st.integers(-3, 3), st.sampled_from([0, 300, -3000]))
def test_units_do_not_matter(Head, target_power, feature_power, shift):
    x, y = linear(60, 30, noise=2.0)
    mean, std = Head(30, tune=True).learn(x[:40], y[:40]).predict(x[40:])
    scale = 10.0**target_power
    moved = (x + 5) * 10.0**feature_power
    got = Head(30, tune=True).learn(moved[:40], (y[:40] + shift) * scale).predict(moved[40:])
    assert_predicts_like(got, ((mean + shift) * scale, std * scale), 0.01)


@both
def test_embeddings_are_fitted_as_well_as_by_bayesian_ridge(Head):
    x, y = embeddings(700, 0)
    prediction = Head(384, tune=True).learn(x[:200], y[:200]).predict(x[200:])
    peer = BayesianRidge().fit(x[:200], y[:200, 0]).predict(x[200:])
    assert np.std(prediction[0] - y[200:]) < 1.02 * np.std(peer - y[200:, 0]) < 0.8 * y.std()


@both
@pytest.mark.parametrize("repeats", [0, 8])
def test_the_noise_does_not_collapse_with_fewer_rows_than_features(Head, repeats):
    covered = []
    for seed in range(8):
        x, y = embeddings(330, seed, width=128)
        seen = np.r_[: 30 - repeats, :repeats]
        head = Head(128, tune=True).learn(x[seen], y[seen])
        assert head.noise() > 1
        covered.append(coverage(head.predict(x[30:]), y[30:]))
    assert 0.85 <= np.mean(covered) <= 0.96


@both
def test_sparse_fingerprints_with_dead_and_repeated_columns(Head, rng):
    x = np.tile(rng.random((300, 100)) < np.geomspace(1e-3, 0.3, 100), 4).astype("f")
    y = x[:, 90:100].sum(axis=1, keepdims=True) + rng.normal(size=(300, 1))
    assert coverage(Head(400, tune=True).learn(x[:30], y[:30]).predict(x[30:]), y[30:]) > 0.8


@both
def test_doubt_about_the_noise_gives_the_variance_of_the_student_t(Head, rng):
    y = rng.normal(5, 2, 6).astype("f")
    _, std = Head(1, tune=True).learn(np.ones((6, 1), "f"), y).predict(np.ones((1, 1)))
    assert_allclose(std, stats.t(5, scale=y.std(ddof=1) * np.sqrt(7 / 6)).std(), rtol=1e-3)


@both
def test_the_tuned_fit_is_that_of_a_direct_average_over_priors(Head):
    x, y = (array.astype(float) for array in linear(12, 30, noise=3.0))
    contrasts = np.linalg.svd(np.ones((1, 12)))[2][1:]  # the rows, without their mean
    kernel = contrasts @ x @ x.T @ contrasts.T
    z = contrasts @ y[:, 0]
    inverses = [
        np.linalg.inv(np.eye(11) + kernel / ridge) for ridge in np.geomspace(1e-4, 1e6, 999)
    ]
    freedom = np.array([11 - each.trace() for each in inverses])
    evidence = [np.linalg.slogdet(each)[1] / 2 - 11 / 2 * np.log(z @ each @ z) for each in inverses]
    mass = special.softmax(evidence + np.log(-freedom * np.gradient(freedom)))
    head = Head(30, tune=True).learn(x, y)
    leverage = head.epistemic(x).sum() / head.noise().item()
    assert_allclose(leverage, 1 + mass @ freedom, rtol=5e-3)


@both
def test_a_prior_for_each_weight_keeps_its_ratios_or_stays(Head):
    x, y = linear(50, 30, noise=2.0)
    stretch = np.geomspace(0.1, 10, 30).astype("f")
    head = Head(30, tune=True, prior_precision=np.r_[stretch**2, 1]).learn(x * stretch, y)
    plain = Head(30, tune=True, prior_precision=1.0).learn(x, y)
    assert_predicts_like(head.predict(x * stretch), plain.predict(x), 0.01)


@both
@pytest.mark.parametrize("unit", [0.01, 100])
def test_a_tuned_head_on_a_heteroscedastic_net_gets_its_noise(Head, unit, rng):
    x, clean = linear(3000, 3, noise=0.0)
    std = unit * np.exp(rng.normal(size=3000)).astype("f")
    y = clean + std[:, None] * rng.normal(size=(3000, 1))
    weights = np.where(np.arange(3000) < 1500, std**-2, 0)
    head = Head(3, tune=True, precision_weights=True).learn(x, y, weights)
    assert_allclose(
        head.predict(x, std**-2)[1][:, 0] ** 2 - head.epistemic(x)[:, 0], std**2, rtol=0.1
    )


@both
def test_a_whole_weight_tunes_as_that_many_copies(Head, rng):
    x, y = linear(20, 3, noise=1.0)
    copies = rng.integers(0, 4, 20)
    repeated = Head(3, tune=True).learn(x.repeat(copies, 0), y.repeat(copies, 0))
    assert_predicts_like(
        Head(3, tune=True).learn(x, y, copies).predict(x), repeated.predict(x), 1e-3
    )


def test_a_given_prior_that_is_far_too_narrow_still_lets_the_rows_explain_the_targets():
    x, y = linear(100, 3)
    head = TorchHead(3, tune=True, prior_precision=1.0).learn(x, y + 100)
    assert head.noise() < 0.1
