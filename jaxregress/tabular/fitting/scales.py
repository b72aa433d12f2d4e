"""The scales on which a target might be learnt: its own, its logarithm, or its rank."""

import numpy as np
from scipy import special

from jaxregress.predictive.links import LogLink, RankLink
from jaxregress.predictive.support import Support
from jaxregress.tabular.model.targets import TargetScale

# A logarithm is tried only on targets that are this skewed, and whose middle 90% span this factor.
LOG_SKEWNESS = 0.4
LOG_SPAN = 2.0

# On the log scale the upper tail turns linear after three scales, a factor of exp(4), or the
# greatest training target.
KNEE_SCALES = 3.0
KNEE_LIMIT = 4.0

# Ranks are tried only if the targets' density falls to this share between two peaks.
VALLEY = 0.45
RANK_ROWS = 80

_LEAST_KNOTS = 4
_MOST_KNOTS = 32
_PEAK_SHARE = 0.03  # of the rows
_EXTREME = 0.01  # this share at each end is pulled in, so that outliers do not set the scale
_CONSTANT_SPREAD = 1e-6  # of a constant target, beside its size: about what float32 resolves
_OFFSETS = 6  # are tried, from a hundredth of the least target to a tenth of the median
_LEAST_OFFSET = 0.01
_MOST_OFFSET = 0.1


def candidates(y: np.ndarray, support: Support, transform: str | None) -> list[TargetScale]:
    """The scales worth trying, the simplest first."""
    opened = support.middles(y)
    unsqueezed = support._replace(low=support.low._replace(margin=0.0))  # a logarithm does that
    if transform == "log":
        return [log_scale(unsqueezed.middles(y))._replace(support=unsqueezed)]
    found = [linear_scale(opened)._replace(support=support)]
    if transform != "auto":
        return found
    low, high = np.quantile(y, [0.05, 0.95])
    # Many equal least values, if they may not be a pile, would be a spike that biases the means.
    spiked = low == y.min() and not support.is_discrete and len(y) >= RANK_ROWS
    if y.min() >= 0 and high > LOG_SPAN * low and _skewness(y) > LOG_SKEWNESS and not spiked:
        found.append(log_scale(unsqueezed.middles(y))._replace(support=unsqueezed))
    if len(y) >= RANK_ROWS and (link := _rank_link(y, support)) and _has_a_valley(link):
        found.append(TargetScale(0.0, 1.0, link, support))
    return found


def _rank_link(y: np.ndarray, support: Support) -> RankLink | None:
    """Knots at about even normal scores. Each tail goes on as its last two pieces did."""
    low, high = support.cells(y)
    edges, counts = np.unique(high, return_counts=True)
    scores = special.ndtri((counts.cumsum() - (low == high).any() / 2) / len(y))
    known = np.isfinite(edges) & np.isfinite(scores)
    edges, scores = edges[known], scores[known]
    if len(edges) < _LEAST_KNOTS:
        return None
    wanted = np.linspace(scores[0], scores[-1], min(int(np.sqrt(len(y))), _MOST_KNOTS))
    knots = np.unique(np.minimum(np.searchsorted(scores, wanted), len(scores) - 1))
    if len(knots) < _LEAST_KNOTS:
        return None
    extended = (np.r_[2 * v[0] - v[2], v, 2 * v[-1] - v[-3]] for v in (edges[knots], scores[knots]))
    return RankLink(*extended)


def _has_a_valley(link: RankLink) -> bool:
    """Whether the targets thin out between two well-filled stretches."""
    shares = np.diff(special.ndtr(link.scores))
    density = shares / np.diff(link.targets)
    peaks = density * (shares >= _PEAK_SHARE)
    rims = np.minimum(np.maximum.accumulate(peaks), np.maximum.accumulate(peaks[::-1])[::-1])
    return bool((density < VALLEY * rims).any())


def linear_scale(y: np.ndarray) -> TargetScale:
    """The scale that gives all but the extremes a mean of 0 and a variance of 1."""
    if y.min() == y.max():
        return TargetScale(float(y[0]), _CONSTANT_SPREAD * (abs(float(y[0])) or 1))
    usual = trimmed(y)
    return TargetScale(float(usual.mean()), float(usual.std()))


def log_scale(y: np.ndarray) -> TargetScale:
    """The logarithm whose offset leaves the least skew. Zeros need one near the least values."""
    positive = y[y > 0]
    if y.min() < 0 or not len(positive):
        raise ValueError(f"target_transform='log' needs positive targets or 0; one is {y.min():g}")
    least = _LEAST_OFFSET * y.min() if y.min() > 0 else np.quantile(positive, _EXTREME)
    offsets = np.geomspace(least, max(least, _MOST_OFFSET * np.median(positive)), _OFFSETS)
    links = [LogLink(float(offset), KNEE_SCALES, KNEE_LIMIT) for offset in offsets]
    link = min(links, key=lambda link: abs(_skewness(link.latent(y))))
    link = link._replace(highest_knee=float(link.latent(y.max())))
    return linear_scale(link.latent(y))._replace(link=link)


def trimmed(y: np.ndarray) -> np.ndarray:
    """The values with the extremes pulled in, unless that would leave a constant."""
    low, high = np.quantile(y, [_EXTREME, 1 - _EXTREME], method="nearest")
    return np.clip(y, low, high) if low < high else y


def _skewness(y: np.ndarray) -> float:
    usual = trimmed(y)
    return float(np.mean(((usual - usual.mean()) / (usual.std() or 1)) ** 3))
