"""Fit the errors' shape to held-out errors, by EM with a pull toward Student's t."""

from typing import NamedTuple

import numpy as np
from scipy import special

from jaxregress.core import xp_numpy
from jaxregress.predictive.cells import Cells
from jaxregress.predictive.shapes import Family, Shape

# Components of mean 0, whose mixtures run from the Gaussian to very heavy tails.
CENTRED_SDS = (0.35, 0.5, 0.7, 1, 1.4, 2, 3, 5, 10, 25, 60)
# Components that give skew, on either side of 0.
SHIFTED_MEANS = (0.5, 1, 1.5, 1, 2, 3, 6)
SHIFTED_SDS = (0.4, 0.4, 0.4, 0.7, 0.7, 1.5, 3)
# Narrow components, close enough to add up to a plateau, that can draw a sharp edge.
NARROW_MEANS = np.linspace(-2, 2, 21)
NARROW_SD = 0.11
# The grid is fine where the components are narrow, and reaches 9 sd of the widest.
NODES = np.sinh(np.linspace(-7, 7, 127))

PRIOR_ROWS = 100  # the pull toward Student's t counts as much as this many errors
SHARP_PRIOR_ROWS = 10  # and this many, once the narrow components have proved useful
# To prove that, they must gain this much log-likelihood on unseen errors, in all and for each row.
SHARP_GAIN = 3.0
SHARP_GAIN_PER_ROW = 0.003

# Few errors say little about their tails, so their prior is a heavier t.
_ROWS_PER_DF = 3
_DF_RANGE = 3, 8
_EM_STEPS = 100
_EVEN_START = 0.2  # of the first weights, spread evenly: EM never revives a weight of 0
_LEAST_WEIGHT = 1e-12
_LEAST_WIDTH = 1e-6  # a narrower cell counts as a point
_MAX_ERROR = 300  # at which the widest component still has some density


class _Candidate(NamedTuple):
    densities: np.ndarray  # (errors, components)
    prior: np.ndarray  # (components,), in rows


def standard_family() -> Family:
    """The components that new models use."""
    shifted = np.array(SHIFTED_MEANS)
    means = np.concatenate([np.zeros(len(CENTRED_SDS)), shifted, -shifted, NARROW_MEANS])
    sds = np.concatenate([CENTRED_SDS, SHIFTED_SDS, SHIFTED_SDS, [NARROW_SD] * len(NARROW_MEANS)])
    return Family.of(means, sds, NODES)


def likelihoods(errors: Cells) -> np.ndarray:
    """Each component's density at each standardised error, or its mass in the error's cell."""
    family = standard_family()
    low = np.clip(errors.low, -np.inf, _MAX_ERROR)
    high = np.clip(errors.high, -_MAX_ERROR, np.inf)
    each = np.exp(family.log_components(xp_numpy, np.clip(low, -_MAX_ERROR, None)))
    wide = high > low + _LEAST_WIDTH
    wide &= errors.high > errors.low
    each[wide] = family.masses(low[wide], high[wide])
    return each


def fit_shape(densities: np.ndarray, weights: np.ndarray) -> Shape:
    """The shape of errors with these `likelihoods`, whose weights sum to their effective number.

    The narrow components and a weaker pull are allowed only if they help on unseen errors.
    """
    family, prior, _ = student_t(np.clip(weights.sum() / _ROWS_PER_DF, *_DF_RANGE))
    smooth = _Candidate(densities * (family.sds > NARROW_SD), PRIOR_ROWS * prior)
    sharp = _Candidate(densities, SHARP_PRIOR_ROWS * prior)
    gain = _unseen_score(sharp, weights) - _unseen_score(smooth, weights)
    chosen = sharp if gain > max(SHARP_GAIN, SHARP_GAIN_PER_ROW * weights.sum()) else smooth
    return Shape(family, _expectation_maximisation(chosen, weights))


def student_t(df: float) -> Shape:
    """The shape that approximates Student's t, which is a scale mixture of Gaussians."""
    family = standard_family()
    sds = np.array(CENTRED_SDS)
    edges = np.sqrt(sds[1:] * sds[:-1])
    narrower = np.concatenate([[0], special.gammaincc(df / 2, df / 2 / edges**2), [1]])
    return Shape(family, xp_numpy.pad_rows(np.diff(narrower), len(family.sds)) + _LEAST_WEIGHT)


def _expectation_maximisation(candidate: _Candidate, weights: np.ndarray) -> np.ndarray:
    densities, prior = candidate
    mixture = (1 - _EVEN_START) * prior / prior.sum() + _EVEN_START / len(prior)
    for _ in range(_EM_STEPS):
        counts = mixture * ((weights / (densities @ mixture)) @ densities) + prior
        mixture = counts / counts.sum()
    return mixture


def _unseen_score(candidate: _Candidate, weights: np.ndarray) -> float:
    """The log-likelihood of each half of the errors, under a fit to the other half."""
    odd = np.arange(len(weights)) % 2 == 1
    total = 0.0
    for half in (odd, ~odd):
        halved = _Candidate(candidate.densities[half], candidate.prior / 2)
        mixture = _expectation_maximisation(halved, weights[half])
        total += weights[~half] @ np.log(candidate.densities[~half] @ mixture)
    return total
