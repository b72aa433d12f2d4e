import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from jaxregress import metrics


def scores(mean, std, y, weights=None):
    lower, upper = metrics.interval(mean, std, 0.8)
    return [
        metrics.rmse(mean, y, weights=weights),
        metrics.nll(mean, std, y, weights=weights),
        metrics.crps(mean, std, y, weights=weights),
        metrics.coverage(lower, upper, y, weights=weights),
        metrics.interval_width(lower, upper, weights=weights),
        metrics.calibration_error(mean, std, y, weights=weights),
    ]


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["numpy", "jit"])
def test_scores_match_their_definitions(rng, wrap):
    mean, y, std = *rng.normal(size=(2, 12)), rng.uniform(0.5, 2, 12)
    normal = stats.norm(mean, std)

    def crps(m, s, t):
        below = integrate.quad(lambda v: stats.norm.cdf(v, m, s) ** 2, -40, t)[0]
        return below + integrate.quad(lambda v: stats.norm.sf(v, m, s) ** 2, t, 40)[0]

    def covered(level):
        return np.mean(abs(normal.cdf(y) - 0.5) <= level / 2)

    expected = [
        np.sqrt(np.mean((y - mean) ** 2)),
        -normal.logpdf(y).mean(),
        np.mean(list(map(crps, mean, std, y))),
        covered(0.8),
        np.mean(normal.ppf(0.9) - normal.ppf(0.1)),
        np.mean([abs(covered(p) - p) for p in np.arange(0.05, 0.96, 0.05)]),
    ]
    assert_allclose(wrap(scores)(mean, std, y), expected, rtol=1e-5)


def test_weights_count_as_copies(rng):
    mean, y = rng.normal(size=(2, 4, 2))
    y[1], copies = np.nan, np.array([2, 0, 1, 3])
    repeated = scores(mean.repeat(copies, 0), 0.7, y.repeat(copies, 0))
    assert_allclose(scores(mean, 0.7, y, copies), repeated)


def test_numpy_input_keeps_its_precision():
    assert metrics.rmse(np.array([1e9]), np.array([1e9 + 1])) == 1


def test_bad_input_is_named():
    with pytest.raises(ValueError, match=r"\(3,\).*\(3, 2\)"):
        metrics.rmse(np.zeros((3, 2)), np.zeros(3))
    with pytest.raises(ValueError, match="coverage"):
        metrics.interval(0.0, 1.0, 90)


def test_a_column_and_a_vector_have_one_meaning(rng):
    mean, std, y = rng.uniform(1, 2, (3, 9))
    for arrays in (
        (mean[:, None], std[:, None], y),
        (mean, std, y[:, None]),
        (mean[:, None], std, y),
    ):
        assert metrics.crps(*arrays, weights=std) == metrics.crps(mean, std, y, weights=std)
    assert metrics.rmse(mean[:, None], y) == metrics.rmse(mean, y)


@pytest.mark.parametrize("array", [np.array, jnp.array])
@pytest.mark.parametrize("rows", [3, 5000])
def test_a_log_variance_is_not_taken_for_a_std(array, rows):
    zeros = array(np.zeros(rows))
    for score in (metrics.crps, metrics.nll):
        with pytest.raises(ValueError, match="log-variance"):
            score(zeros, zeros - 1, zeros)
