"""Calibration and error shapes, on errors whose truth is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from jaxregress.predictive import calibration
from jaxregress.predictive.cells import Cells
from jaxregress.predictive.shape_fitting import NARROW_SD, fit_shape, likelihoods, standard_family
from jaxregress.predictive.shapes import Shape

ROWS = 20_000
ONES = np.ones(ROWS)


def shape_of(z):
    return fit_shape(likelihoods(Cells(z, z)), np.ones(len(z)))


def t_errors(rng, variance):
    return np.sqrt(variance) * rng.standard_t(6, ROWS)


@pytest.mark.parametrize(("level", "power", "trust"), [(3, 1, 0.5), (0.2, 0.5, 2), (1, 1.5, 1)])
def test_calibration_finds_the_variance_that_made_the_errors(rng, level, power, trust):
    log_var = rng.normal(size=ROWS)
    means = rng.normal(size=(2, ROWS)) * rng.lognormal(-0.5, 0.5, ROWS)
    variance = level * np.exp(power * log_var) + trust * (means[0] - means[1]) ** 2 / 2
    y = means.mean(axis=0) + t_errors(rng, variance)
    found = calibration.calibrate(y, means, np.stack([log_var] * 2), ONES)
    assert_allclose([found.level, found.power, found.trust], [level, power, trust], rtol=0.12)


def test_a_rescaled_loss_is_the_best_student_t(rng):
    errors = t_errors(rng, 9.0)
    _, _, scale = stats.t.fit(errors, fdf=6, floc=0)
    loss, factor = calibration.rescaled_loss(errors, 0 * errors, ONES)
    assert factor == pytest.approx(scale**2, rel=1e-3)
    assert loss == pytest.approx(-stats.t(6, scale=scale).logpdf(errors).mean(), abs=1e-6)
    assert calibration.rescaled_loss(errors * np.nan, 0 * errors, ONES).loss == np.inf


def test_an_ensemble_is_credited_with_what_averaging_gains(rng):
    """Each net errs by itself with variance 1, on top of noise of variance 1."""
    y, means, log_vars = rng.normal(size=ROWS), rng.normal(size=(12, ROWS)), np.zeros((12, ROWS))
    of_pairs = calibration.calibrate(y, means[:2], log_vars[:2], ONES)
    of_all = calibration.for_ensemble(of_pairs, y, means[:2], log_vars[:2], 12)

    def coverage(found):
        half_width = stats.t(6).ppf(0.95) * np.sqrt(sum(found.variances(means, log_vars)))
        return np.mean(abs(y - means.mean(axis=0)) < half_width)

    assert coverage(of_pairs) > 0.945
    assert coverage(of_all) == pytest.approx(0.91, abs=0.015)


@given(st.integers(0, 1000))
def test_a_shape_is_the_mixture_that_scipy_makes(seed):
    rng, family = np.random.default_rng(seed), standard_family()
    weights = rng.dirichlet(np.full(len(family.means), 0.5))
    parts = stats.norm(family.means, family.sds)
    shape, z, q = Shape(family, weights), 3 * rng.normal(size=5), rng.uniform(0.001, 0.999, 5)
    assert_allclose(shape.log_density(z), np.log(parts.pdf(z[:, None]) @ weights))
    assert_allclose(shape.cdf(z), parts.cdf(z[:, None]) @ weights)
    assert_allclose(parts.cdf(shape.quantile(q)[:, None]) @ weights, q, rtol=1e-7)
    assert_allclose(shape.variance + shape.mean**2, parts.moment(2) @ weights)
    assert_allclose(shape.node_masses @ family.nodes, shape.mean, atol=0.02)


@pytest.mark.parametrize(
    ("truth", "sharp"),
    [
        (stats.norm(), False),
        (stats.t(3), False),
        (stats.skewnorm(4, -1, 1.5), None),
        (stats.uniform(-1.5, 3), True),
        (stats.expon(-1), True),
    ],
    ids=lambda value: value.dist.name if hasattr(value, "dist") else "",
)
def test_a_fitted_shape_has_the_errors_quantiles(truth, sharp):
    shape = shape_of(truth.rvs(3000, random_state=0))
    levels = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
    assert_allclose(truth.cdf(shape.quantile(levels)), levels, atol=0.035 if sharp else 0.02)
    if sharp is not None:
        assert (shape.weights[shape.family.sds == NARROW_SD].sum() > 0.3) == sharp


def test_few_errors_get_heavier_tails():
    def tail(rows):
        z = stats.norm.ppf((np.arange(rows) + 0.5) / rows)
        return shape_of(z).quantile(np.array(0.999))

    assert tail(8) > 2 * tail(5000)
    assert stats.norm.ppf(0.999) < tail(5000) < stats.t(8).ppf(0.999)
