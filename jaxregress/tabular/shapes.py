"""The shape of the standardised errors: a mixture of fixed Gaussians, with fitted weights.

One family covers skew and heavy tails, has a closed-form CDF, and is too coarse to grow spikes.
Weights have the components on their last axis; any other axes broadcast against the values.
"""

from typing import Any

import numpy as np
from scipy import special

from jaxregress.core import Array

_CENTRED = np.array([0.35, 0.5, 0.7, 1, 1.4, 2, 3, 5, 10, 25, 60])
_SHIFTED = np.array([(0.5, 0.4), (1, 0.4), (1.5, 0.4), (1, 0.7), (2, 0.7), (3, 1.5), (6, 3)])
_NARROW = np.linspace(-2, 2, 21)  # the means of components that can draw a sharp edge
MEANS = np.concatenate([0 * _CENTRED, _SHIFTED[:, 0], -_SHIFTED[:, 0], _NARROW])
SDS = np.concatenate([_CENTRED, _SHIFTED[:, 1], _SHIFTED[:, 1], np.full_like(_NARROW, 0.11)])
PRIOR_ROWS = 100  # the weight of the prior shape

NODES = np.sinh(np.linspace(-7, 7, 127))
"""A grid for integrals and for inverting the CDF, fine where the components are narrow."""


def log_components(z: Array) -> Array:
    """Each component's log-density, on a new last axis."""
    return -0.5 * ((z[..., None] - MEANS) / SDS) ** 2 - np.log(SDS * np.sqrt(2 * np.pi))


_NODE_CDFS = special.ndtr((NODES[:, None] - MEANS) / SDS)
_NODE_MASSES = special.softmax(log_components(NODES).T + np.log(np.hypot(NODES, 1)), axis=1)


def log_density(weights: np.ndarray, z: np.ndarray) -> np.ndarray:
    terms = log_components(np.clip(z, -1e100, 1e100)) + np.log(weights)
    peak = terms.max(axis=-1)
    return peak + np.log(np.exp(terms - peak[..., None]).sum(axis=-1))


def cdf(weights: np.ndarray, z: np.ndarray) -> np.ndarray:
    return np.minimum(np.vecdot(special.ndtr((z[..., None] - MEANS) / SDS), weights), 1)


def quantile(weights: np.ndarray, q: np.ndarray) -> np.ndarray:
    """Bisect over the grid, then polish by Newton's method."""
    cell = np.zeros(np.broadcast_shapes(q.shape, weights.shape[:-1]), int)
    for step in 2 ** np.arange(7)[::-1]:
        further = np.minimum(cell + step, len(NODES) - 2)
        cell = np.where(np.vecdot(_NODE_CDFS[further], weights) <= q, further, cell)
    low, high = NODES[cell], NODES[cell + 1]
    z = (low + high) / 2
    for _ in range(5):
        density = np.vecdot(np.exp(log_components(z)), weights) + 1e-300
        z = np.minimum(np.maximum(z - (cdf(weights, z) - q) / density, low), high)
    return np.where(q <= 0, -np.inf, np.where(q >= 1, np.inf, z))


def moments(weights: np.ndarray) -> tuple[Any, Any]:
    mean = weights @ MEANS
    return mean, weights @ (MEANS**2 + SDS**2) - mean**2


def node_masses(weights: np.ndarray) -> np.ndarray:
    """Probabilities on `NODES`, for expectations of smooth functions."""
    return weights @ _NODE_MASSES


def sample(weights: np.ndarray, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    draws, component = rng.random(size), np.zeros(size, np.intp)
    for threshold in np.moveaxis(weights.cumsum(axis=-1), -1, 0)[:-1]:
        component += draws > threshold
    return MEANS[component] + SDS[component] * rng.standard_normal(size)


def _student_t(df: float) -> np.ndarray:
    """Weights that approximate Student's t, which is a scale mixture of Gaussians."""
    edges = np.sqrt(_CENTRED[1:] * _CENTRED[:-1])
    narrower = np.concatenate([[0], special.gammaincc(df / 2, df / 2 / edges**2), [1]])
    return np.pad(np.diff(narrower), (0, len(MEANS) - len(_CENTRED))) + 1e-12


def _expectation_maximisation(densities: np.ndarray, rows: np.ndarray, prior: np.ndarray) -> Any:
    weights = 0.8 * prior / prior.sum() + 0.2 / len(prior)
    for _ in range(100):
        counts = weights * ((rows / (densities @ weights)) @ densities) + prior
        weights = counts / counts.sum()
    return weights


def fit(z: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """EM on weighted errors, pulled toward Student's t: the fewer they are, the heavier a t.

    The narrow components and a weaker pull are allowed only if they help on unseen errors.
    """
    prior = PRIOR_ROWS * _student_t(np.clip(rows.sum() / 3, 3, 8))
    sharp = np.exp(log_components(np.clip(z, -300, 300)))
    candidates = [(sharp * (SDS.min() < SDS), prior), (sharp, prior / 10)]
    odd = np.arange(len(z)) % 2 == 1

    def unseen_score(densities: np.ndarray, prior: np.ndarray) -> float:
        total = 0.0
        for half in (odd, ~odd):
            weights = _expectation_maximisation(densities[half], rows[half], prior / 2)
            total += rows[~half] @ np.log(densities[~half] @ weights)
        return total

    smooth_score, sharp_score = (unseen_score(*candidate) for candidate in candidates)
    densities, prior = candidates[int(sharp_score > smooth_score + max(3, 0.003 * rows.sum()))]
    return _expectation_maximisation(densities, rows, prior)
