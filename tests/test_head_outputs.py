"""Several outputs, gaps in them, a prior for each weight, and what a head says of rows jointly."""

import jax
import numpy as np
import pytest
import torch
from heads import JaxHead, TorchHead
from numpy.testing import assert_allclose
from oracles import ExactHead, assert_predicts_like, linear
from scipy.spatial.distance import cdist, pdist

from jaxregress import blr, streaming
from torch_compat import convert
from torch_compat.test_time import AdaptiveBayesianHead, RecursiveBayesianHead

both = pytest.mark.parametrize("Head", [JaxHead, TorchHead])
X, Y = linear(64, 3, 3)
GAPPY = np.where(np.random.default_rng(0).random(Y.shape) < [0, 0.5, 0.8], np.nan, Y)
WEIGHTS = np.random.default_rng(1).integers(0, 3, 64).astype("f")


def assert_each_output_learnt_its_rows(prediction, y=GAPPY, weights=WEIGHTS):
    mean, std = map(np.asarray, prediction[:2])
    for k, had in enumerate(~np.isnan(y).T):
        exact = ExactHead(X[had], y[had, k], weights[had]).predict(X)
        assert_predicts_like((mean[:, [k]], std[:, [k]]), exact, 1e-3, 1e-3)


@both
def test_outputs_learn_the_rows_that_lack_another(Head):
    head = Head(3, 3, forgetting=0.5)
    for rows in np.split(np.arange(64), 2):
        head.learn(X[rows], GAPPY[rows], WEIGHTS[rows])
    assert_each_output_learnt_its_rows(head.predict(X), weights=WEIGHTS * np.repeat([0.5, 1], 32))
    assert head.count() == 48


@both
def test_tuning_with_gaps_is_that_of_separate_heads(Head):
    y = np.c_[GAPPY[:, :2], np.full(64, np.nan, "f")]
    mean, std = Head(3, 3, tune=True).learn(X, y).predict(X)
    had = ~np.isnan(y[:, 1])
    assert_predicts_like(
        (mean[:, [1]], std[:, [1]]), Head(3, tune=True).learn(X[had], y[had, 1]).predict(X), 0.01
    )
    assert_predicts_like((mean[:, [2]], std[:, [2]]), ExactHead(X, Y[:, 0], 0 * WEIGHTS).predict(X))


def scanned(state, x, y, w):
    rows = x[:, None], y[:, None], w[:, None]
    nearly_due = state._replace(pending=state.pending + 1000)  # so that the summaries fold
    return jax.lax.scan(lambda state, row: (blr.update(state, *row), None), nearly_due, rows)[0]


def merged(state, *rows):
    return blr.merge(*(blr.update(state, *(a[half::2] for a in rows)) for half in (0, 1)))


@pytest.mark.parametrize(
    ("room", "learn"),
    [
        (None, lambda *data: blr.posterior(scanned(*data))),
        (None, lambda *data: blr.posterior(blr.stream(*data)[0])),
        (None, jax.jit(lambda state, *rows: blr.condition(blr.posterior(state), *rows))),
        (False, lambda *data: blr.posterior(merged(*data))),
        (False, lambda state, *rows: blr.condition(blr.posterior(state), *rows)),
    ],
)
def test_every_way_of_learning_allows_gaps(room, learn):
    post = learn(blr.init(3, 3, missing_outputs=room), X, GAPPY, WEIGHTS)
    assert_each_output_learnt_its_rows(blr.predict(post, X))
    assert (post.covariance.shape, post.output_covariance.shape) == ((4, 4), (3, 4, 4))


@pytest.mark.slow
def test_a_stream_with_gaps_predicts_as_separate_streams_do():
    start = {"noise_variance": 2.0, "precision_weights": True}
    state, together = blr.stream(blr.init(3, 3, **start), X, GAPPY, WEIGHTS + 1, forgetting=0.98)
    _, alone = blr.stream(blr.init(3, **start), X, GAPPY[:, 2], WEIGHTS + 1, forgetting=0.98)
    assert_allclose(np.array(together)[..., 2:], alone, atol=1e-4)
    assert_allclose(alone.aleatoric_variance[:, 0], 2 / (WEIGHTS + 1), rtol=1e-6)
    assert state.skipped == 0


def test_a_row_with_no_output_or_an_infinite_one_is_no_gap():
    for bad in ([np.nan] * 3, [1, np.inf, np.nan]):
        y = np.r_[GAPPY[:63], [bad]].astype("f")
        assert blr.update(blr.init(3, 3), X, y).skipped == 1
        for head in RecursiveBayesianHead(3, 3), AdaptiveBayesianHead(3, 3):
            with pytest.raises(ValueError, match="row 63"):
                head.fit(X, y)


def test_the_adaptive_heads_allow_gaps():
    together = AdaptiveBayesianHead(3, 3).fit(X, GAPPY).predict(X, horizon=1)["mean"]
    alone = AdaptiveBayesianHead(3).fit(X, Y[:, 0]).predict(X, horizon=1)["mean"]
    assert_allclose(together[:, :1], alone)
    state = streaming.update(streaming.init(3, 3), X, GAPPY)
    assert_allclose(streaming.predict(state, X, horizon=1).mean, together, atol=0.01)


def test_gaps_and_a_tuned_prior_are_stored_and_cross_over():
    head = RecursiveBayesianHead(3, 3, auto_noise=True).fit(X, GAPPY * [1, 10, 100] + 50)
    loaded = RecursiveBayesianHead(3, 3)
    loaded.load_state_dict(head.state_dict())
    state = convert.head_to_jax(head)
    expected = head.predictive_batch(X)
    for got in (
        loaded.predictive_batch(X),
        blr.predict(blr.posterior(state), X),
        convert.head_from_jax(state).predictive_batch(X),
    ):
        assert_predicts_like(
            (got.mean, got.std), (expected.mean.numpy(), expected.std.numpy()), 0.01
        )


@both
@pytest.mark.parametrize("shape", [(4,), (3, 1), (3, 4)])
def test_a_prior_for_each_weight_and_output(Head, shape, rng):
    precision = 10 ** rng.uniform(-1, 3, shape)
    mean, std = Head(3, 3, prior_precision=precision, prior_mean=0.5).learn(X, Y).predict(X)
    for k, own in enumerate(np.broadcast_to(precision, (3, 4))):
        exact = ExactHead(X, Y[:, k], prior_precision=own, prior_mean=0.5).predict(X)
        assert_predicts_like((mean[:, [k]], std[:, [k]]), exact, 1e-3)
    for bad, cause in (
        (np.ones(3), "shape"),
        ([1, 1, 0, 1], "positive"),
        ([1, np.inf, 1, 1], "finite"),
    ):
        with pytest.raises(ValueError, match=cause):
            Head(3, 3, prior_precision=bad)


@both
@pytest.mark.parametrize("rows", [0, 9])
def test_rows_have_a_joint_covariance_and_joint_draws_even_before_any_data(Head, rows):
    head = Head(3, 3, prior_precision=2.0)
    if rows:
        head.learn(X[:rows], Y[:rows])
    exact = ExactHead(X, Y, np.arange(64) < rows, prior_precision=2.0)
    phi = exact.design(X[:6])
    covariance = phi @ np.linalg.solve(exact.precision, phi.T)
    assert_allclose(head.joint(X[:6]), [covariance] * 3, atol=1e-5)
    draws = head.functions(X[:6], 50_000)
    assert_allclose(draws.mean(0), phi @ exact.mean.T, atol=0.03)
    together = np.cov(draws.reshape(50_000, -1).T)
    assert_allclose(together, np.kron(covariance, np.eye(3)), atol=0.03 * covariance.max())


@both
def test_the_noise_has_a_covariance_between_outputs(Head, rng):
    x, clean = linear(4000, 3, 3, noise=0.0)
    truth = np.array([[1, 8, 0], [8, 100, -0.5], [0, -0.5, 0.01]])
    y = clean + 300 + rng.multivariate_normal(np.zeros(3), truth, 4000)
    scale = np.outer(*[np.diag(truth) ** 0.5] * 2)
    assert_allclose(Head(3, 3, tune=True).learn(x, y).noise() / scale, truth / scale, atol=0.06)
    assert_allclose(Head(3, 3, noise_variance=2.0).noise(), 2 * np.eye(3))


def test_radial_features_in_jax():
    basis = blr.radial_basis(jax.random.key(0), X + 1000, 9)
    assert cdist(basis.centres, X + 1000).min(axis=1).max() == 0
    assert_allclose(basis.gamma, 0.5 / np.median(pdist(X)) ** 2, rtol=1e-3)
    exact = np.exp(-basis.gamma * cdist(X + 1000, basis.centres) ** 2)
    assert_allclose(basis(X + 1000), exact, atol=1e-5)
    with pytest.raises(ValueError, match="65 centres"):
        blr.radial_basis(jax.random.key(0), X, 65)


def test_thompson_sampling_with_radial_features_starts_from_nothing():
    generator = torch.Generator().manual_seed(0)
    grid = torch.linspace(0, 1, 101)[:, None]
    head = RecursiveBayesianHead(1, rbf_centers=25, rbf_gamma=50, noise_variance=1e-4)
    assert head.sample_functions(grid, 2).shape == (2, 101, 1)
    assert_allclose(head.sample_weights(20_000, prior=True).std(), 1, rtol=0.01)
    head.choose_centers(grid, generator=generator)
    for _ in range(20):
        best = grid[head.sample_functions(grid, generator=generator).argmax()][None]
        head.partial_fit(best, torch.sin(9 * best) * best)
    assert abs(best - 0.886) < 0.03


def test_shared_matrices_describe_the_average_output():
    head = RecursiveBayesianHead(3, 3, auto_noise=True).fit(X, Y * np.float32([1, 1, 100])).double()
    prior = 1 / (1 / head.output_prior_precision).mean(0).numpy()
    exact = ExactHead(X, Y, prior_precision=prior, noise_variance=head.noise_variance)
    assert_allclose(head.posterior_precision, exact.precision, rtol=1e-6)
    assert_allclose(head.posterior_covariance, np.linalg.inv(exact.precision), rtol=1e-6)
    assert_allclose(head.prior_precision, prior[0])
    assert head.output_covariance[2].trace() > 1000 * head.output_covariance[0].trace()


def test_a_prediction_stays_consistent():
    prediction = blr.Prediction.from_parts(np.zeros(1), np.ones(1), 3 * np.ones(1))
    assert prediction._replace(aleatoric_variance=8.0).std == 3
    assert prediction._replace(std=4.0)[2:] == (4, 12)


@pytest.mark.parametrize("init", [blr.init, streaming.init])
def test_float64_is_not_dropped_in_silence(init):
    with pytest.raises(ValueError, match="jax_enable_x64"):
        init(3, dtype=np.float64)
