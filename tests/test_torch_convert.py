import jax
import numpy as np
import optax
import pytest
import torch
from numpy.testing import assert_allclose
from oracles import ExactHead, assert_predicts_like, fan, linear

from jaxregress import HeteroscedasticMLP, blr, init_train_state, train_step
from torch_compat import convert
from torch_compat.losses import BetaNLLLoss
from torch_compat.test_time import BayesianLinearHead


@pytest.mark.parametrize(("intercept", "offset"), [(True, 1e3), (False, 0.0)])
def test_a_head_crosses_over_and_back_while_it_learns(intercept, offset):
    x, y = linear(300, 4, 2, offset=offset)
    x[:, 1] = x[:, 0]
    options = {"fit_intercept": intercept, "prior_mean": 0.5, "noise_variance": 0.01}
    state = convert.head_to_jax(BayesianLinearHead(4, 2, **options).fit(x[:100], y[:100]))
    state = blr.update(state, x[100:200], y[100:200])
    got = convert.head_from_jax(state).partial_fit(x[200:], y[200:]).predictive_batch(x)
    assert_predicts_like((got.mean, got.std), ExactHead(x, y, **options).predict(x))
    assert got.extra["n_observations_seen"][0, 0] == 300


@pytest.mark.parametrize("activation", [function for function, _ in convert._ACTIVATIONS])
def test_a_net_crosses_over_and_back(activation):
    x, model = linear(5, 3)[0], HeteroscedasticMLP((8, 4), 2, activation)
    variables = model.init(jax.random.key(0), x)
    net = convert.mlp_from_jax(model, variables)
    assert_allclose(
        torch.stack(net(torch.tensor(x))).detach(), model.apply(variables, x), atol=1e-6
    )
    model_again, variables_again = convert.mlp_to_jax(net)
    assert model_again == model
    jax.tree.map(assert_allclose, variables_again, variables)


def test_both_frameworks_follow_the_same_losses_for_200_adam_steps(rng):
    x, y, _ = fan(1500)
    model, optimizer = HeteroscedasticMLP(), optax.adam(1e-3)
    state = init_train_state(model, optimizer, x, key=jax.random.key(0))
    net = convert.mlp_from_jax(model, state.variables)
    adam = torch.optim.Adam(net.parameters(), lr=1e-3)
    for rows in rng.integers(0, 1500, (200, 64)):
        state, expected = train_step(model, optimizer, state, x[rows], y[rows])
        adam.zero_grad()
        loss = BetaNLLLoss()(net(torch.tensor(x[rows])), torch.tensor(y[rows]))
        loss.backward()
        adam.step()
        assert_allclose(loss.item(), np.array(expected), rtol=2e-3)
