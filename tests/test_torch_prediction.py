import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from torch_compat.prediction import PredictiveBatch


def density_at(batch, points):
    assert_allclose(torch.trapezoid(batch.density, batch.support), 1, rtol=1e-5)
    return np.interp(points, batch.support, batch.density[0])


def test_bars():
    bars = PredictiveBatch(bar_logits=np.log([[0.2, 0.8]]), bin_edges=[0, 1, 3])
    batch = bars.with_density(n_support=2000)
    assert_allclose(batch.support[[0, -1]], [-0.15, 3.15])
    assert_allclose(density_at(batch, [-0.1, 0.5, 2, 3.1]), [0, 0.2, 0.4, 0], atol=1e-3)
    assert batch.with_density() is batch


def test_quantiles_put_their_tails_on_the_margins():
    batch = PredictiveBatch(quantiles=[[4.0, 0, 1]], quantile_levels=[0.1, 0.5, 0.8])
    batch = batch.with_density(n_support=2000, range_margin=0.25)
    assert_allclose(density_at(batch, [-0.5, 0.5, 2, 4.5]), [0.1, 0.4, 0.1, 0.2], atol=1e-3)


def test_samples(rng):
    draws = rng.normal(size=(2, 200_000, 1))
    batch = PredictiveBatch(samples=draws).with_density(n_support=100)
    assert batch.support.shape == batch.density.shape == (2, 100)
    assert_allclose(batch.density, np.exp(-(batch.support.numpy() ** 2) / 2) / 2.5066, atol=0.02)


def test_moments_alone_give_no_density():
    batch = PredictiveBatch(mean=[0.0], std=[1.0])
    assert batch.with_density() is batch


@pytest.mark.parametrize(
    "fields",
    [
        {"bar_logits": [[0.0, 0]], "bin_edges": [0, 1]},
        {"quantiles": [[0.0, 1]], "quantile_levels": [0.9, 0.1]},
        {"quantiles": [[0.0, np.nan]], "quantile_levels": [0.1, 0.9]},
        {"samples": [[1.0]]},
    ],
)
def test_bad_sources_are_named(fields):
    with pytest.raises(ValueError, match=next(iter(fields))[:8]):
        PredictiveBatch(**fields).with_density()
