import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from jaxregress import beta_nll, gaussian_nll, student_t_nll

LOSSES = [gaussian_nll, beta_nll, student_t_nll]
values, log_vars = st.floats(-50, 50, width=32), st.floats(-12, 12, width=32)


@given(values, log_vars, values, st.floats(0, 1), st.floats(0.5, 30))
def test_values_match_scipy(mean, log_var, y, beta, df):
    std = np.exp(log_var / 2)
    nll = -stats.norm.logpdf(y, mean, std)
    close = {"rtol": 1e-5, "atol": 1e-5}
    assert_allclose(gaussian_nll(mean, log_var, y), nll, **close)
    assert_allclose(
        gaussian_nll(mean, log_var, y, full=False), nll - np.log(2 * np.pi) / 2, **close
    )
    assert_allclose(beta_nll(mean, log_var, y, beta=beta) / std ** (2 * beta), nll, **close)
    t_nll = -stats.t.logpdf(y, df, mean, std)
    assert_allclose(student_t_nll(mean, log_var, y, df=df), t_nll, rtol=1e-5, atol=5e-5)


@given(values, log_vars, values, st.floats(0, 1))
def test_gradients_are_the_nlls_times_a_constant_weight(mean, log_var, y, beta):
    def nll(m, s):
        return (s + (y - m) ** 2 / mpmath.exp(s)) / 2

    weight = np.exp(beta * log_var)
    exact = [float(mpmath.diff(nll, (mean, log_var), order)) for order in ((1, 0), (0, 1))]
    got = jax.grad(beta_nll, (0, 1))(mean, log_var, y, beta=beta)
    assert_allclose(np.array(got) / weight, exact, rtol=1e-4, atol=1e-5)


def test_known_gradients_with_a_traced_beta():
    def loss(mean, variance, beta):
        return beta_nll(mean, jnp.log(variance), 1.0, beta=beta)

    assert_allclose(jax.jit(jax.grad(loss, (0, 1)))(0.0, 4.0, 0.5), [-0.5, 0.1875], rtol=1e-6)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("mask", [[True, False], [False, False]])
def test_masked_elements_have_no_value_and_no_gradient(loss, mask):
    inputs, y = (jnp.array([0.0, jnp.nan]), jnp.array([0.0, jnp.inf])), [1.0, np.nan]
    value, grads = jax.value_and_grad(lambda a: loss(*a, y, mask=mask).sum())(inputs)
    assert_allclose(value, loss(0.0, 0.0, 1.0) * mask[0])
    assert np.isfinite(grads).all()
    assert not np.array(grads)[:, ~np.array(mask)].any()


@pytest.mark.parametrize("loss", LOSSES)
def test_a_column_never_broadcasts_against_a_vector(loss):
    column, vector = jnp.zeros((3, 1)), jnp.zeros(3)
    for log_var, target in ((column, vector), (vector, column)):
        with pytest.raises(ValueError, match=r"\(3,\).*\(3, 1\)"):
            loss(column, log_var, target)
    with pytest.raises(ValueError, match="mask"):
        loss(column, column, column, mask=vector)


def test_log_var_broadcasts(rng):
    mean, y, log_var = *rng.normal(size=(2, 4, 3, 2)), rng.normal(size=(4, 1, 1))
    explicit = beta_nll(mean, np.broadcast_to(log_var, mean.shape), y)
    assert_allclose(beta_nll(mean, log_var, y), explicit, rtol=1e-6)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("log_var", [-200.0, 200.0, -1e30, 1e30])
def test_extreme_log_var_is_led_back(loss, log_var):
    value, grad = jax.value_and_grad(loss, 1)(0.0, log_var, 1.0)
    assert np.isfinite([value, grad]).all()
    assert np.sign(grad) == np.sign(log_var)


def test_an_exact_fit_does_not_push_log_var_down_for_ever():
    assert jax.grad(gaussian_nll, 1)(1.0, -31.0, 1.0) == 0


def test_half_precision_is_computed_in_float32():
    value = beta_nll(*jnp.array([0, 12, 1], jnp.float16), beta=0.0)
    assert value.dtype == jnp.float32
    assert_allclose(value, 6.919, atol=1e-3)
    zeros = jnp.zeros(70_000, jnp.float16)
    assert_allclose(beta_nll(zeros, zeros, zeros, mask=zeros == 0).mean(), 0.919, atol=1e-3)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="beta"):
        beta_nll(0.0, 0.0, 0.0, beta=-1)
    with pytest.raises(ValueError, match="df"):
        student_t_nll(0.0, 0.0, 0.0, df=0)
