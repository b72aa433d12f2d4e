import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import ExactHead, assert_predicts_like, linear

from jaxregress import blr

OPTIONS = {"prior_precision": 2.0, "noise_variance": 0.05}


def exact_head(x, y, weights, forgetting, forget_prior):
    """The head after these rows, refitted from scratch."""
    scale = max(forgetting ** (len(x) * forget_prior), 1e-6)
    faded = weights * forgetting ** np.arange(len(x))[::-1]
    x, y, faded = np.r_[x, np.zeros((1, x.shape[1]))], np.r_[y, np.zeros((1, 2))], np.r_[faded, 0]
    return ExactHead(x, y, faded, prior_precision=2.0 * scale, noise_variance=0.05)


@pytest.mark.parametrize(
    ("forgetting", "forget_prior", "sds", "std_tolerance"),
    [
        (1.0, False, 2e-3, 1e-4),
        (0.99, False, 0.05, 0.05),
        pytest.param(0.9, False, 0.05, 0.05, marks=pytest.mark.slow),
        pytest.param(0.5, False, 2e-3, 1e-4, marks=pytest.mark.slow),
        pytest.param(0.99, True, 2e-3, 1e-3, marks=pytest.mark.slow),
        (0.9, True, 0.05, 0.05),
    ],
)
def test_stream_matches_refitting_at_every_row(forgetting, forget_prior, sds, std_tolerance, rng):
    (x, y), weights = linear(301, 12, 2, noise=0.2), rng.integers(0, 3, 301).astype(float)
    x[:200, :4] *= 0.03  # directions in which the prior and the data weigh about the same
    fading = {"forgetting": forgetting, "forget_prior": forget_prior}
    state, got = blr.stream(blr.init(12, 2, **OPTIONS), x, y, weights, **fading)
    exact = [exact_head(x[:t], y[:t], weights[:t], **fading).predict(x[[t]]) for t in range(301)]
    expected = [np.concatenate(part) for part in zip(*exact, strict=True)]
    assert_predicts_like((got.mean, got.std), expected, sds, std_tolerance)
    assert_allclose(blr.posterior(state).mean, exact_head(x, y, weights, **fading).mean, atol=2e-3)
    assert_allclose(state.count, np.sum(forgetting ** np.arange(301)), rtol=1e-4)


@pytest.mark.parametrize(("offset", "sds"), [(0, 2e-4), (10, 2e-3), (1e3, 0.05)])
def test_a_vague_prior_and_offset_features(offset, sds):
    """Rounding grows with the offset: at 1,000, float32 resolves a feature to 6e-5 of its sd."""
    x, y = linear(200, 5, offset=offset)
    options = {"prior_precision": 0.01, "noise_variance": 0.01}
    _, got = blr.stream(blr.init(5, **options), x, y)
    for t in range(1, 200):
        exact = ExactHead(x[:t], y[:t], **options).predict(x[[t]])
        assert_predicts_like((got.mean[t : t + 1], got.std[t : t + 1]), exact, sds, sds / 3)


@pytest.mark.parametrize("forgetting", [1.0, 0.99])
@pytest.mark.parametrize("target", [1e6, np.nan])
def test_no_prediction_sees_its_own_or_a_later_target(forgetting, target):
    x, y = linear(301, 12, 2)
    prior = blr.init(12, 2, **OPTIONS)
    _, before = blr.stream(prior, x, y, np.ones(301), forgetting=forgetting)
    y[150] = target
    state, after = blr.stream(prior, x, y, np.ones(301), forgetting=forgetting)
    assert_array_equal(np.array(after)[:, :151], np.array(before)[:, :151])
    assert np.isfinite(np.array(after)).all()
    assert state.skipped == np.isnan(target)


@pytest.mark.parametrize("bound", [None, 0.95])
@pytest.mark.slow
def test_streams_under_vmap_with_traced_forgetting(bound):
    x, y = (array.reshape(2, 50, -1) for array in linear(100, 3))
    rates = np.array([1.0, 0.95])

    def run(x, y, forgetting):
        return blr.stream(blr.init(3), x, y, forgetting=forgetting, min_forgetting=bound)[1].mean

    assert_allclose(jax.vmap(run)(x, y, rates), list(map(run, x, y, rates)), atol=2e-3)
