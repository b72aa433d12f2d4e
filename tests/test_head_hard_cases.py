"""Inputs that break float32 heads, through both frameworks with their default settings."""

import numpy as np
import pytest
from heads import JaxHead, TorchHead
from numpy.testing import assert_allclose
from oracles import ExactHead, assert_predicts_like, linear


@pytest.fixture(params=[JaxHead, TorchHead])
def Head(request):
    return request.param


def check(head, x, y, sds=0.05, **options):
    queries = np.concatenate([x[:300], x[2048:2049], x[-300:]])
    exact = ExactHead(x, y, **options)
    assert_predicts_like(head.predict(queries), exact.predict(queries), sds)
    assert_predicts_like(head.predict(x[:1]), exact.predict(x[:1]), sds)


@pytest.mark.parametrize(
    ("rows", "offset", "sds"),
    [
        (1000, 1e2, 0.05),
        (1000, 1e3, 0.05),
        (1000, 1e4, 0.05),
        (20_000, 1e4, 0.15),
        (200_000, 1e4, 0.15),
    ],
)
def test_offset_features(Head, rows, offset, sds):
    x, y = linear(rows, 5, offset=offset)
    check(Head(5, noise_variance=0.01).learn(x, y), x, y, sds, noise_variance=0.01)


@pytest.mark.parametrize("offset", [1e2, 1e3])
def test_offset_features_row_by_row(Head, offset):
    x, y = linear(1000, 5, offset=offset)
    check(Head(5, noise_variance=0.01).learn_singly(x, y), x, y, 0.1, noise_variance=0.01)


def relu_features(rng):
    t = rng.uniform(-2, 2, (20_000, 1))
    return np.maximum(t * rng.normal(size=64) + 2 * rng.normal(size=64), 0), np.sin(2 * t)


def zero_column(rng):
    x = rng.normal(size=(20_000, 3)) * [1, 0, 1]
    return x, x[:, :1]


def constant_column(rng):
    x = rng.normal(size=(1_000_000, 2)) * [1, 0] + [0, 3.7]
    return x, x[:, :1] + 1


def one_hot(rng):
    level = np.minimum(rng.geometric(0.02, 10_000), 300) - 1
    level[:300] = np.arange(300)
    return np.eye(300)[level], rng.normal(size=(300, 1))[level]


def lone_indicators(rng):
    x = rng.normal(size=(20_000, 4)) * [1, 1, 0, 0]
    x[0, 2] = x[2048, 3] = 1
    return x, x @ [[1], [-1], [5], [-5]]


def wide_and_clean(rng):
    x = rng.normal(size=(9001, 300))
    return x, 10 * x @ rng.normal(size=(300, 1))


def sorted_rows(rng):
    x = np.sort(rng.lognormal(size=(20_000, 2)), axis=0)
    return x, x @ [[1], [2]]


@pytest.mark.parametrize(
    "make",
    [
        relu_features,
        zero_column,
        constant_column,
        one_hot,
        lone_indicators,
        wide_and_clean,
        sorted_rows,
    ],
)
def test_awkward_designs(Head, make, rng):
    x, signal = make(rng)
    x, y = x.astype("f"), (signal + 0.1 * rng.normal(size=signal.shape)).astype("f")
    options = {"prior_precision": 0.01, "noise_variance": 0.01}
    for targets in (y, 0 * y):
        check(Head(x.shape[1], **options).learn(x, targets), x, targets, **options)


def test_one_row_with_tiny_noise(Head):
    head = Head(2, fit_intercept=False, noise_variance=1e-6).learn([[10.0, 10.0]], [1.0])
    assert_allclose(head.mean(), [[0.05, 0.05]], rtol=1e-3)


def test_nearly_equal_rows(Head):
    x = np.array([[1e4, 1e4 + 1], [1e4 + 1, 1e4]], "f")
    head = Head(2, fit_intercept=False, noise_variance=0.01).learn(x, [1.0, -1.0])
    assert_allclose(head.predict(x)[0][0], 0.990, atol=0.005)


@pytest.mark.parametrize("Head", [JaxHead, pytest.param(TorchHead, marks=pytest.mark.slow)])
def test_a_million_single_rows(Head):
    x, y = linear(1_000_000, 4)
    head = Head(4, noise_variance=0.01).learn_singly(x, y)
    check(head, x, y, 0.1, noise_variance=0.01)
    assert head.count() == len(x)


@pytest.mark.parametrize("forget_prior", [False, True])
def test_an_idle_direction_under_forgetting(Head, forget_prior, rng):
    busy, idle = np.array([[0.6, 0.8]], "f"), np.array([[0.8, -0.6]], "f")
    t = rng.normal(size=(10_000, 1)).astype("f")
    head = Head(2, forgetting=0.9, forget_prior=forget_prior, noise_variance=0.01)
    head.learn_singly(t * busy, t)
    assert head.epistemic(idle) <= (1.01e6 if forget_prior else 1.01)
    head.learn_singly(t[:50] * idle, 3 * t[:50])
    assert_allclose(head.predict(idle)[0], 3, atol=0.05)


def test_a_vague_prior_keeps_its_mean(Head):
    assert_allclose(Head(2, prior_precision=1e-6, prior_mean=2.0).mean(), 2, rtol=1e-6)


def test_no_data_predicts_from_the_prior(Head):
    head = Head(1, fit_intercept=False, noise_variance=9.0).learn(np.zeros((0, 1)), np.zeros(0))
    assert_allclose(head.predict([[4.0]])[1], 5, rtol=1e-6)


def test_tiny_epistemic_variance_survives(Head):
    head = Head(1, fit_intercept=False).learn([[1e4]], [1.0])
    assert_allclose(head.epistemic([[1.0]]), 1e-8, rtol=1e-3)
    assert_allclose(head.sample(20_000).std(), 1e-4, rtol=0.02)


def test_weights_count_as_copies(Head):
    (x, y), copies = linear(9, 2), np.array([3, 0, 1] * 3)
    copied = Head(2).learn(x.repeat(copies, 0), y.repeat(copies, 0))
    y[1] = x[4] = np.nan
    assert_allclose(Head(2).learn(x, y, copies).predict(x[:1]), copied.predict(x[:1]), rtol=1e-5)


def test_samples_keep_the_posterior_correlation(Head):
    x, y = np.array([[3.0, -3.0]]), [0.0]
    covariance = np.linalg.inv(ExactHead(x, y, fit_intercept=False).precision)
    assert_allclose(covariance[0, 1] / covariance[0, 0], 0.9)
    draws = Head(2, fit_intercept=False).learn(x, y).sample(200_000)
    assert_allclose(np.cov(draws[:, 0].T), covariance, rtol=0.02)


@pytest.mark.parametrize("noise", [[1.0], [0.01, 0.1, 1.0]])
def test_tuned_intervals_cover(Head, noise):
    x, y = linear(8000, 3, len(noise), np.array(noise))
    mean, std = Head(3, len(noise), tune=True).learn(x[:3000], y[:3000]).predict(x[3000:])
    assert_allclose((abs(y[3000:] - mean) < 1.96 * std).mean(axis=0), 0.95, atol=0.015)


LINE = np.linspace(-1, 2, 30)[:, None]


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (np.array([[2.0]]), np.array([[1.0]])),
        (LINE, 0 * LINE + 7),
        (LINE, 0 * LINE + 1000),
        (LINE, 0 * LINE),
        (LINE * [1, -1, 2], 3 * LINE),
    ],
)
def test_tuning_degenerate_data(Head, x, y):
    mean, std = Head(x.shape[1], tune=True).learn(x, y).predict(x)
    assert_allclose(mean, y, atol=0.02)
    assert (np.isfinite(std) & (std > 0)).all()


def test_the_count_fades_exactly(Head):
    assert_allclose(Head(1, forgetting=0.99).learn_singly(*linear(1000, 1)).count(), 100, atol=0.01)
