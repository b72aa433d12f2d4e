import jax
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from torch import tensor, zeros

import jaxregress
from torch_compat.losses import BetaNLLLoss, GaussianNLLLoss, beta_nll_loss

both = pytest.mark.parametrize("Loss", [GaussianNLLLoss, BetaNLLLoss])


def gradients(loss, mean, log_var, y, **options):
    leaves = [torch.as_tensor(a).clone().requires_grad_() for a in (mean, log_var)]
    value = loss(tuple(leaves), torch.as_tensor(y), **options)
    return value.detach(), *torch.autograd.grad(value.sum(), leaves)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-10)])
@given(seed=st.integers(0, 10**6), beta=st.floats(0, 1))
def test_jax_torch_and_torchs_own_loss_agree(dtype, tolerance, seed, beta):
    rng = np.random.default_rng(seed)
    mean, log_var, y = (2 * rng.normal(size=(3, 7, 2))).astype(dtype)
    mask = rng.random((7, 2)) < 0.8

    def oracle(prediction, y):
        mean, variance = prediction[0], prediction[1].exp()
        nll = torch.nn.GaussianNLLLoss(full=True, eps=0, reduction="none")(mean, y, variance)
        return (nll * variance.detach() ** beta)[tensor(mask)].sum()

    def in_jax(mean, log_var):
        return jaxregress.beta_nll(mean, log_var, y, beta=beta, mask=mask).sum()

    expected = gradients(oracle, *(a.astype(float) for a in (mean, log_var, y)))
    ours = gradients(BetaNLLLoss(beta, eps=0, reduction="sum"), mean, log_var, y, mask=tensor(mask))
    with jax.enable_x64(dtype == "float64"):
        theirs = jax.tree.leaves(jax.value_and_grad(in_jax, (0, 1))(mean, log_var))
    for exact, a, b in zip(expected, ours, theirs, strict=True):
        for pair in ((a, exact), (b, exact), (a, b)):
            assert_allclose(*pair, rtol=tolerance, atol=tolerance)


def test_known_gradients():
    _, d_mean, d_log_var = gradients(BetaNLLLoss(), [0.0], tensor([4.0]).log(), [1.0])
    assert_allclose([d_mean, d_log_var / 4], [[-0.5], [0.1875]], rtol=1e-6)


def test_every_form_of_prediction():
    mean, log_var, y = torch.randn(3, 4, 2)
    expected = -torch.distributions.Normal(mean, (log_var / 2).exp()).log_prob(y)
    loss = GaussianNLLLoss(reduction="none", split_dim=0)
    for form in ((mean, log_var), {"means": mean, "log_vars": log_var}, torch.cat([mean, log_var])):
        assert_allclose(loss(form, y), expected, rtol=1e-5)
    variance = log_var.exp()
    assert_allclose(
        GaussianNLLLoss(log_variance=False)((mean, variance), y), expected.mean(), rtol=1e-5
    )
    assert_allclose(GaussianNLLLoss(fixed_variance=variance)([mean], y), expected.mean(), rtol=1e-5)
    assert_allclose(beta_nll_loss((mean, log_var), y, 0.0), expected.sum(1).mean(), rtol=1e-5)


@both
@pytest.mark.parametrize("option", ["mask", "weights"])
@pytest.mark.parametrize("keep", [[1.0, 0.0], [0.0, 0.0]])
def test_dropped_elements_have_no_value_and_no_gradient(Loss, option, keep):
    nan = [0.0, np.nan]
    value, *grads = gradients(Loss(), nan, nan, [1.0, np.nan], **{option: tensor(keep)})
    assert_allclose(value, 1.4189385 * keep[0], rtol=1e-6)
    assert_allclose(grads, [[-keep[0], 0], [0, 0]], atol=1e-6)


def test_weights_apply_to_each_element():
    value = BetaNLLLoss()((zeros(1, 2), zeros(1, 2)), tensor([[0.0, 10]]), weights=tensor([[1, 0]]))
    assert_allclose(value, 0.919, atol=1e-3)


@both
def test_shapes(Loss):
    column, vector = zeros(3, 1), zeros(3)
    for log_var, target in ((column, vector), (vector, column)):
        with pytest.raises(ValueError, match=r"\(3,\).*\(3, 1\)"):
            Loss()((column, log_var), target)
    with pytest.raises(ValueError, match="weights"):
        Loss()((column, column), column, weights=zeros(1, 3))
    mean, y, log_var = *torch.randn(2, 4, 3, 2), torch.randn(4, 1, 1)
    assert_allclose(
        Loss()((mean, log_var), y), Loss()((mean, log_var.expand(4, 3, 2)), y), rtol=1e-6
    )


@both
@pytest.mark.parametrize("log_var", [-200.0, 200.0])
def test_extreme_log_var_is_led_back(Loss, log_var):
    value, _, grad = gradients(Loss(), [0.0], [log_var], [1.0])
    assert value.isfinite() & grad.isfinite()
    assert grad.sign() == np.sign(log_var)


def test_half_precision_is_computed_in_float32():
    mean, log_var, y = tensor([[0], [12], [1]]).half()
    value = BetaNLLLoss(0.0)((mean, log_var), y)
    assert value.dtype == torch.float32
    assert_allclose(value, 6.919, atol=1e-3)
    many = zeros(70_000).half()
    assert_allclose(GaussianNLLLoss()((many, many), many, mask=many == 0), 0.919, atol=1e-3)


@both
def test_compile_func_and_autocast(Loss):
    loss, (mean, log_var, y) = Loss(), torch.randn(3, 5, 2)
    log_var[0, 0] = -50
    options = {"mask": y > -1, "weights": torch.rand(5)}
    for given_ in ({}, options):
        compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
        expected = gradients(loss, mean, log_var, y, **given_)
        torch.testing.assert_close(gradients(compiled, mean, log_var, y, **given_), expected)
    per_row = torch.func.vmap(torch.func.grad(lambda m, s, y: loss((m, s), y), 1))(mean, log_var, y)
    torch.testing.assert_close(per_row[2], gradients(loss, mean[2], log_var[2], y[2])[2])
    with torch.autocast("cpu"):
        assert loss(torch.nn.Linear(2, 4)(mean), y).dtype == torch.float32


def test_second_derivatives():
    inputs = [torch.randn(3, 2, dtype=torch.float64, requires_grad=True) for _ in range(3)]

    def loss(mean, log_var, y):
        return GaussianNLLLoss()((mean, log_var), y)

    assert torch.autograd.gradcheck(loss, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(loss, inputs)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda z: GaussianNLLLoss(reduction="max"), ValueError),
        (lambda z: setattr(BetaNLLLoss(), "reduction", "max"), ValueError),
        (lambda z: BetaNLLLoss(-1), ValueError),
        (lambda z: GaussianNLLLoss(fixed_variance=0), ValueError),
        (lambda z: GaussianNLLLoss("full"), ValueError),
        (lambda z: GaussianNLLLoss()((z, z, z), z), ValueError),
        (lambda z: GaussianNLLLoss()({"means": z}, z), ValueError),
        (lambda z: GaussianNLLLoss()(z, z), ValueError),
        (lambda z: GaussianNLLLoss(min_variance=0)((z, z), z), ValueError),
        (lambda z: GaussianNLLLoss()([z, z], z), TypeError),
        (lambda z: GaussianNLLLoss()((z, z), z, wieghts=z), TypeError),
    ],
)
def test_bad_arguments(call, error):
    with pytest.raises(error):
        call(zeros(3))
