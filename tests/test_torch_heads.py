import copy
import io
import pickle

import numpy as np
import oracles
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import ExactHead, assert_predicts_like, linear
from scipy import special
from torch.testing import assert_close
from torch.utils.data import DataLoader

from jaxregress import blr
from torch_compat.test_time import (
    BayesianLinearHead,
    BLRPredictiveAdapter,
    RecursiveBayesianHead,
    SupportsPredictiveBatch,
)

X, Y = linear(60, 3, 2)


def predict(head, x=X):
    prediction = head.predict(x, return_std=True)
    return prediction["mean"], prediction["std"]


@given(
    st.integers(1, 59), st.booleans(), st.floats(0.01, 100), st.floats(0.01, 100), st.floats(0.1, 1)
)
@pytest.mark.slow
def test_torch_jax_and_the_oracle_agree(cut, intercept, precision, noise, forgetting):
    options = {"fit_intercept": intercept, "prior_precision": precision, "noise_variance": noise}
    head = RecursiveBayesianHead(3, 2, forgetting_factor=forgetting, **options).double()
    state = blr.init(3, 2, **options)
    for rows in (slice(cut), slice(cut, None)):
        head.partial_fit(X[rows], Y[rows])
        state = blr.update(state, X[rows], Y[rows], forgetting=forgetting)
    exact = ExactHead(X, Y, np.where(np.arange(60) < cut, forgetting, 1), **options)
    for rows in (X[:2], X):
        assert_predicts_like(predict(head, rows), exact.predict(rows), 1e-10, 1e-10)
    assert_allclose(head.posterior_precision, exact.precision, rtol=1e-10)
    assert_allclose(head.posterior_covariance, np.linalg.inv(exact.precision), atol=1e-10)
    assert_allclose(head.posterior_mean, blr.posterior(state).mean, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("rows", [257, 4097, 9000])
def test_weighted_rows_in_chunks(rows, rng):
    (x, y), weights = linear(rows, 130), rng.integers(0, 3, rows).astype(float)
    exact = ExactHead(x, y, weights).predict(x)
    y[weights == 0] = np.nan
    assert_predicts_like(predict(BayesianLinearHead(130).fit(x, y, weights), x), exact, 1e-3)


def test_under_a_given_prior_the_noise_is_its_posterior_mean():
    phi = np.c_[X, np.ones(60)]
    stds = np.linspace(0.03, 0.6, 300)
    mass = special.softmax([oracles.log_evidence(phi, Y[:, 0], 4.0, std**2, 0.5) for std in stds])
    head = RecursiveBayesianHead(3, auto_noise=True, prior_precision=4.0, prior_mean=0.5)
    head.partial_fit(X[:20], Y[:20, 0]).partial_fit(X[20:], Y[20:, 0])
    assert_allclose(head.noise_variance, mass @ stds**2, rtol=1e-3)
    assert head.prior_precision == 4


@pytest.mark.parametrize(
    "options", [{}, {"auto_noise": True}, {"rbf_centers": 9, "forget_prior": True}]
)
def test_a_head_survives_saving_copying_and_casting(options):
    def new():
        return torch.nn.Sequential(RecursiveBayesianHead(3, 2, forgetting_factor=0.9, **options))

    model, loaded, file = new(), new(), io.BytesIO()
    model[0].partial_fit(X[:30], Y[:30]).predict(X[:1])
    torch.save(model.state_dict(), file)
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    twins = [
        loaded,
        copy.deepcopy(model).half().to("cpu").float(),
        pickle.loads(pickle.dumps(model)),
    ]
    expected = predict(model[0].partial_fit(X[30:], Y[30:]))
    for twin in twins:
        assert_close(predict(twin[0].partial_fit(X[30:], Y[30:])), expected, rtol=0, atol=0)
    assert predict(model.half()[0])[1].dtype == torch.float16


def test_a_state_dict_of_another_size_is_refused():
    with pytest.raises(RuntimeError, match="size mismatch"):
        BayesianLinearHead(4, 2).load_state_dict(BayesianLinearHead(3, 2).state_dict())


@pytest.mark.parametrize("intercept", [True, False])
def test_torchregress_state_dict_loads_and_keeps_learning(intercept):
    options = {"fit_intercept": intercept, "prior_precision": 2.0, "noise_variance": 0.5}
    old = ExactHead(X[:30], Y[:30], prior_mean=0.25, **options)
    width = 3 + intercept
    saved = {
        "_Lambda0": 2 * torch.eye(width),
        "_h0": torch.full((width,), 0.5),
        "_Lambda": torch.tensor(old.precision).float(),
        "_h": torch.tensor(old.mean @ old.precision).float(),
        "_fitted": torch.tensor(1, dtype=torch.uint8),
        "_n_obs": torch.tensor(30),
        "_rbf_centers": torch.zeros(0, 3),
        "_rbf_gamma": torch.tensor(1.0),
    }
    head = RecursiveBayesianHead(3, 2, auto_noise=True, **options)
    head.load_state_dict(saved)
    assert_predicts_like(predict(head), old.predict(X), 1e-4, 1e-5)
    whole = ExactHead(X, Y, prior_mean=0.25, **options).predict(X)
    assert_predicts_like(predict(head.partial_fit(X[30:], Y[30:])), whole, 1e-4, 1e-5)
    assert head.fit(X, Y).noise_variance < 0.05


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_and_tensors_that_require_grad():
    x = torch.tensor(X, requires_grad=True)
    head = BayesianLinearHead(3, 2).fit(x, Y)
    assert not predict(head, x)[0].requires_grad
    loader = DataLoader(
        X,
        batch_size=30,
        num_workers=1,
        collate_fn=lambda rows: head.predict(np.stack(rows))["mean"],
        multiprocessing_context="fork",
        timeout=60,
    )
    assert_close(torch.cat(list(loader)), predict(head)[0])


def test_autocast_does_not_lower_the_precision():
    x, y = linear(500, 3)
    head = BayesianLinearHead(3).fit(x, y)
    with torch.autocast("cpu"):
        inside = predict(head, x)
    assert_close(inside, predict(head, x))


def spoiled(array, value):
    array = array.copy()
    array[7] = value
    return array


@pytest.mark.parametrize("rbf", [None, 20])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ((spoiled(X, np.nan), Y), "features.*row 7"),
        ((X, spoiled(Y, np.inf)), "y.*row 7"),
        ((X, Y, spoiled(np.ones(60), -1)), "sample_weight.*row 7"),
        ((X[:, :2], Y), "features"),
        ((X, Y[1:]), "y must"),
    ],
)
def test_a_refused_call_changes_nothing(rbf, method, arguments, named):
    head = RecursiveBayesianHead(3, 2, forgetting_factor=0.5, forget_prior=True, rbf_centers=rbf)
    before = head.fit(X, Y).state_dict()
    with pytest.raises(ValueError, match=named):
        getattr(head, method)(*arguments)
    assert_close(head.state_dict(), before, rtol=0, atol=0)


def test_too_few_rows_for_the_centres():
    head = BayesianLinearHead(3, 2, rbf_centers=60, rbf_gamma=0.2)
    with pytest.raises(RuntimeError, match=r"rbf_centers=60.*got 5"):
        head.fit(X[:5], Y[:5])
    with pytest.raises(RuntimeError, match="not been fitted"):
        head.predict(X)
    basis = np.exp(-0.2 * ((X[:, None] - X) ** 2).sum(-1))
    assert_predicts_like(predict(head.fit(X, Y)), ExactHead(basis, Y).predict(basis), 1e-4)


def test_the_protocol_and_the_batchs_parts():
    head = BayesianLinearHead(3, 2, noise_variance=0.25).fit(X, Y)
    for model in (head, BLRPredictiveAdapter(head)):
        assert isinstance(model, SupportsPredictiveBatch)
        batch = model.predict_distribution(X)
        assert_close(batch.std**2, batch.extra["epistemic_variance"] + 0.25)
        assert (
            not model.predict_distribution(X, include_noise=False).extra["aleatoric_variance"].any()
        )
    assert_close(batch.extra["posterior_trace"][0, 0], head.posterior_covariance.trace())


def test_samples_use_the_lower_cholesky_factor():
    head = BayesianLinearHead(3, 2).fit(X, Y)
    normals = torch.randn(5, 2, 4, generator=torch.Generator().manual_seed(1))
    expected = head.posterior_mean + normals @ torch.linalg.cholesky(head.posterior_covariance).T
    assert_close(head.sample_weights(5, generator=torch.Generator().manual_seed(1)), expected)
