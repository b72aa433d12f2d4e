import re

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import ExactHead, assert_predicts_like, linear
from sklearn.linear_model import BayesianRidge

from jaxregress import blr

X, Y = linear(60, 3, 2)


def predict(state, x):
    prediction = blr.predict(blr.posterior(state), x)
    return prediction.mean, prediction.std


@given(
    st.integers(1, 59), st.booleans(), st.floats(0.01, 100), st.floats(0.01, 100), st.floats(0.1, 1)
)
@pytest.mark.slow
def test_two_updates_match_the_exact_posterior(cut, intercept, precision, noise, forgetting):
    options = {
        "fit_intercept": intercept,
        "prior_mean": 0.5,
        "prior_precision": precision,
        "noise_variance": noise,
    }
    weights = np.linspace(0, 2, 60)
    first = blr.update(blr.init(3, 2, **options), X[:cut], Y[:cut], weights[:cut])
    for forget_prior in (False, True):
        fading = {"forgetting": forgetting, "forget_prior": forget_prior}
        post = blr.posterior(blr.update(first, X[cut:], Y[cut:], weights[cut:], **fading))
        faded = options | {"prior_precision": precision * forgetting**forget_prior}
        exact = ExactHead(X, Y, weights * np.where(np.arange(60) < cut, forgetting, 1), **faded)
        assert_allclose(post.mean, exact.mean, atol=1e-4)
        assert_allclose(post.precision, exact.precision, atol=1e-5 * exact.precision.max())
        assert_allclose(post.covariance @ exact.precision, np.eye(3 + intercept), atol=1e-4)


@pytest.mark.parametrize("noise", [0.3, (0.01, 2.0)])
@pytest.mark.slow
def test_merge_and_condition_equal_one_update(noise):
    prior = blr.init(3, 2, noise_variance=noise, prior_mean=1.0)
    first = blr.update(prior, X[:10], Y[:10])
    merged = blr.merge(first, blr.update(blr.init(3, 2, prior_precision=99.0), X[10:], Y[10:]))
    assert merged.count == 60
    for post in (blr.posterior(merged), blr.condition(blr.posterior(first), X[10:], Y[10:])):
        got = blr.predict(post, X)
        for k, variance in enumerate(np.broadcast_to(noise, 2)):
            exact = ExactHead(X, Y[:, k], prior_mean=1.0, noise_variance=variance).predict(X)
            assert_predicts_like((got.mean[:, [k]], got.std[:, [k]]), exact, 1e-3, 1e-4)


def test_wide_heads_predict_many_rows_after_posterior_and_condition():
    x, y = linear(5003, 260)
    post = blr.posterior(blr.update(blr.init(260), x[:200], y[:200]))
    for rows, post_ in ((200, post), (240, blr.condition(post, x[200:240], y[200:240]))):
        got = blr.predict(post_, jnp.asarray(x))
        assert_predicts_like((got.mean, got.std), ExactHead(x[:rows], y[:rows]).predict(x), 1e-3)


def test_intervals_cover():
    x, y = linear(20_200, 5, noise=0.35)
    state = blr.init(5, prior_precision=0.01, noise_variance=0.35**2)
    mean, std = predict(blr.update(state, x[:200], y[:200]), x[200:])
    assert abs(np.mean(abs(y[200:] - mean) < 1.96 * std) - 0.95) < 0.01


@pytest.mark.parametrize("rows", [20, 40_000])
def test_bad_rows_are_skipped_and_counted(rows):
    (x, y), weights = linear(rows, 3), np.ones(rows)
    x[0, 1], y[1], weights[2], weights[3], weights[4], y[4] = np.nan, np.inf, -1, np.nan, 0, np.nan
    state = blr.update(blr.init(3), x, y, weights)
    assert (state.skipped, state.count) == (4, rows - 4)
    assert_predicts_like(predict(state, x[5:15]), ExactHead(x[5:], y[5:]).predict(x[5:15]), 1e-3)


def test_many_heads_under_vmap():
    x, y = linear(3 * 5000, 2)
    x[:5000, 1] = x[:5000, 0]  # this head needs the QR path, and the others do not
    x, y = x.reshape(3, 5000, 2), y.reshape(3, 5000, 1)
    posts = jax.vmap(lambda x, y: blr.posterior(blr.update(blr.init(2), x, y)))(x, y)
    for i in range(3):
        exact = ExactHead(x[i], y[i])
        assert_allclose(posts.mean[i], exact.mean, atol=1e-3)
        assert_allclose(posts.precision[i], exact.precision, atol=0.5)
    with pytest.raises(ValueError, match="vmap"):
        blr.predict(posts, x[0])


def awkward(case):
    x, y = linear({"few rows": 3, "many rows": 5000}.get(case, 30), 6, noise=0.5)
    if case == "dead column":
        x[:, 2] = 0
    if case == "duplicated column":
        x[:, 2] = x[:, 1]
    return x, y * (case != "zero targets")


@pytest.mark.parametrize(
    "case", ["few rows", "dead column", "duplicated column", "zero targets", "many rows"]
)
def test_gradients_match_float64_autograd(case):
    query, answer = linear(4, 6, seed=1)

    def ours(x, y, precision, noise):
        state = blr.init(6, prior_precision=precision, noise_variance=noise)
        state = blr.update(blr.update(state, x[:2], y[:2]), x[2:], y[2:])
        mean, std = predict(state, query)
        return (jnp.log(std) + ((answer - mean) / std) ** 2 / 2).sum(), blr.log_evidence(state)

    def reference(x, y, precision, noise):
        phi, at = (
            torch.nn.functional.pad(a, (0, 1), value=1) for a in (x, torch.tensor(query).double())
        )
        covariance = torch.linalg.inv(precision * torch.eye(7) + phi.T @ phi / noise)
        w, variance = covariance @ phi.T @ y / noise, ((at @ covariance) * at).sum(1, True) + noise
        nll = (variance.log() + (torch.tensor(answer) - at @ w) ** 2 / variance).sum() / 2
        misfit = (y - phi @ w).square().sum() / noise + precision * w.square().sum()
        return nll, ((precision * covariance).logdet() - len(y) * noise.log() - misfit) / 2

    inputs = *awkward(case), 0.7, 0.3
    tensors = tuple(torch.tensor(value, dtype=torch.float64) for value in inputs)
    expected = torch.autograd.functional.jacobian(reference, tensors)
    got = jax.jit(jax.jacrev(ours, range(4)))(*inputs)
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert np.linalg.norm(a - b.numpy()) <= 1e-3 * np.linalg.norm(b) + 1e-6


@pytest.mark.parametrize("intercept", [True, False])
def test_log_evidence_matches_the_marginal_density(intercept):
    options = {"prior_mean": 0.3, "prior_precision": 2.0, "fit_intercept": intercept}
    prior, copies = blr.init(3, 2, noise_variance=(0.5, 0.02), **options), np.arange(60) % 4
    x, y = X.repeat(copies, 0).astype(float), Y.repeat(copies, 0)
    phi = np.c_[x, np.ones(len(x))] if intercept else x
    exact = sum(oracles.log_evidence(phi, y[:, k], 2.0, v, 0.3) for k, v in enumerate((0.5, 0.02)))
    assert_allclose(blr.log_evidence(blr.update(prior, X, Y, copies)), exact, atol=2e-3)


@pytest.mark.parametrize(("rows", "width", "noise"), [(2000, 60, 3.0), (9000, 8, 0.01)])
def test_with_enough_rows_tune_matches_scikit_learn(rows, width, noise):
    x, y = linear(rows, width, noise=noise)
    flat = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0.0)
    ridge = BayesianRidge(tol=1e-10, max_iter=9999, **flat)
    ridge.fit(x.astype(float), y[:, 0].astype(float))
    tuned = blr.tune(blr.update(blr.init(width), x, y))
    assert_allclose(tuned.noise_variance, 1 / ridge.alpha_, rtol=5e-3)
    assert_allclose(tuned.prior_precision, ridge.lambda_, rtol=2.5 / width)  # a mean, not a mode
    mean, std = ridge.predict(x[:99], return_std=True)
    oracles.assert_predicts_like(
        blr.predict(blr.posterior(tuned), x[:99])[:2], (mean[:, None], std[:, None])
    )


def test_tune_options():
    state = blr.update(blr.init(3, 2, prior_precision=3.0), X, Y)
    tuned = blr.tune(state, prior=False, shared_noise=True)
    assert (tuned.prior_precision, tuned.noise_variance.shape) == (3, ())
    for factor in (0.9, 1.1):
        nearby = tuned._replace(noise_variance=tuned.noise_variance * factor)
        assert blr.log_evidence(nearby) < blr.log_evidence(tuned)
    assert blr.tune(blr.init(3, noise_variance=2.0)).noise_variance == 2


def test_float64_under_x64():
    with jax.enable_x64(True):
        post = blr.posterior(blr.update(blr.init(3, 2), X, Y))
        assert_allclose(post.mean, ExactHead(X, Y).mean, rtol=1e-11)


def test_changing_lengths_do_not_recompile(compilations):
    def use(rows):
        state, _ = blr.stream(blr.update(blr.init(3, 2), X[:rows], Y[:rows]), X[:rows], Y[:rows])
        return blr.predict(blr.posterior(state), X[:rows]).std

    use(17)
    compilations.clear()
    assert [len(use(rows)) for rows in (18, 37, 60)] == [18, 37, 60]
    assert not compilations


def test_every_product_asks_a_gpu_for_the_highest_precision():
    def everything(x, y):
        state = blr.merge(*[blr.update(blr.init(3), x[:n], y[:n]) for n in (9, len(x))])
        state, streamed = blr.stream(state, x[:40], y[:40], forgetting=0.99)
        post = blr.condition(blr.posterior(state), x[:2], y[:2])
        parts = [streamed.std, blr.predict(post, x).std, post.precision, post.covariance]
        parts += [blr.sample(jax.random.key(0), post), blr.log_evidence(blr.tune(state))]
        parts += [blr.sample_functions(jax.random.key(0), post, x[:9]), blr.noise_covariance(state)]
        parts += [
            blr.joint_covariance(post, x[:9]),
            blr.radial_basis(jax.random.key(0), x[:9], 2)(x),
        ]
        return sum(part.sum() for part in parts)

    for function in (everything, jax.grad(everything)):
        text = (
            jax.jit(function).trace(*linear(5000, 3)).lower(lowering_platforms=("cuda",)).as_text()
        )
        products = re.findall(r"stablehlo\.dot_general.*", text)
        assert products
        assert all("HIGHEST" in product for product in products)


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda s: blr.init(0), "in_features"),
        (lambda s: blr.init(3, prior_mean=[1, 2]), "prior_mean"),
        (lambda s: blr.init(3, noise_variance=0), "noise_variance"),
        (lambda s: blr.init(3, prior_precision=-1.0), "prior_precision"),
        (lambda s: blr.update(s, X[:, :2], Y), r"\(rows, 3\), got \(60, 2\)"),
        (lambda s: blr.update(s, X, Y[:, 0]), r"\(60, 2\).*\(60,\)"),
        (lambda s: blr.update(s, X, Y, np.ones(3)), "weights"),
        (lambda s: blr.update(s, X, Y, forgetting=1.5), "forgetting"),
        (lambda s: blr.merge(s, blr.init(2, 3)), "merge"),
        (lambda s: blr.predict(s, X), r"blr.posterior\(state\)"),
    ],
)
def test_bad_arguments_are_named(call, named):
    with pytest.raises((ValueError, TypeError), match=named):
        call(blr.init(3, 2))
