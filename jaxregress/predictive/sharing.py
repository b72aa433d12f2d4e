"""What the errors of a target's rows have in common, and so the variance of their sums."""

from typing import NamedTuple

import numpy as np
import scipy  # its submodules load on first use

_MOST_SHARED = 0.99
_SPAN_RATIO = 3.0  # between the spans that a memory is built from
_LEAST_WINDOWS = 6  # a window's variance is measured only if the rows hold this many
_WINDOW_SIZES = 16
_WILD = 4.0  # standardised errors are held within this
_FORGOTTEN = 50.0  # in spans
_TINY = 1e-300


class Memory(NamedTuple):
    """The correlation of errors `lag` rows apart: common + sum(shares * exp(-lag / spans))."""

    common: float
    shares: np.ndarray = np.zeros(0)
    spans: np.ndarray = np.zeros(0)


class Sharing(NamedTuple):
    """Each array has an entry for each row."""

    leanings: np.ndarray  # (rows, nets): each net's mean. Rows on which they lean alike err alike
    doubt_share: np.ndarray  # of the variance, for what training never saw
    sources: np.ndarray  # rows with the same number share that doubt
    places: np.ndarray  # in time, counted in rows
    horizons: np.ndarray  # infinite, unless the model has adapted
    memory: Memory
    reach: float = np.inf  # in a stream, later predictions have seen earlier errors beyond this

    def take(self, rows: np.ndarray | slice) -> "Sharing":
        """Some of the rows."""
        arrays = {name: getattr(self, name)[rows] for name in self._fields[:5]}
        return self._replace(**arrays)


def sum_variances(
    sharing: Sharing, sds: np.ndarray, epistemic_share: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """The variance of the sum of each group's rows.

    Args:
        sharing: What the rows have in common.
        sds: Each row's standard deviation.
        epistemic_share: The share of its variance that is the model's own.
        groups: Its group's number, from 0 with none left out.
    """

    def squared_sums(loadings: np.ndarray, units: np.ndarray = groups) -> np.ndarray:
        """What a source of error adds beyond the rows' own variances, if `units` share it."""
        totals = np.bincount(units, loadings)[units]
        return np.bincount(groups, loadings * (totals - loadings))

    pairs = np.column_stack([groups, sharing.sources])
    same_source = np.unique(pairs, axis=0, return_inverse=True)[1].ravel()
    variance = np.bincount(groups, sds**2) + squared_sums(
        sds * sharing.doubt_share**0.5, same_source
    )

    familiar = sds * (1 - sharing.doubt_share) ** 0.5
    lasting, white = _lasting_shares(sharing)
    scaled = familiar / np.sqrt(white + lasting.sum(axis=1))
    spans = 1 / (1 / sharing.memory.spans + 1 / sharing.reach)
    for span, shares in zip(spans, lasting.T, strict=True):
        variance += _along_time(scaled, shares, sharing.places / span, groups)

    if sharing.reach == np.inf:  # a stream has corrected what its rows would share
        rest = scaled * np.sqrt(white)
        own = np.clip(epistemic_share - sharing.doubt_share, 0, 1) / (
            1 - sharing.doubt_share + _TINY
        )
        away = sharing.leanings - sharing.leanings.mean(axis=1, keepdims=True)
        directions = away / (np.linalg.norm(away, axis=1, keepdims=True) + _TINY)
        variance += sum(
            squared_sums(rest * np.minimum(own, 1) ** 0.5 * each) for each in directions.T
        )
        variance += squared_sums(rest * sharing.memory.common**0.5)
    return np.minimum(variance, np.bincount(groups, sds) ** 2)


def _lasting_shares(sharing: Sharing) -> tuple[np.ndarray, float]:
    """What adaptation has left of each span's share, (rows, spans); and the share of white noise.

    Right after an update only a filter's own error is left. It fades back in with the horizon.
    """
    _, shares, spans = sharing.memory
    white = 1 - float(shares.sum())
    unfiltered = np.minimum(shares, np.sqrt(2 * shares * white / spans))
    known = np.exp(-2 * sharing.horizons[:, None] / spans)
    return shares - known * (shares - unfiltered), white


def _along_time(
    sds: np.ndarray, shares: np.ndarray, times: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Twice the sum over each group's pairs of sd * sd * the earlier one's share * exp(-lag)."""
    order = np.lexsort((times, groups))
    lags = np.where(np.diff(groups[order]) > 0, _FORGOTTEN, np.diff(times[order]))
    clock = np.r_[0, np.minimum(lags, _FORGOTTEN).cumsum()]
    so_far = np.logaddexp.accumulate(np.log((sds * shares)[order] + _TINY) + clock)
    earlier = np.exp(np.r_[-np.inf, so_far[:-1]] - clock)
    return 2 * np.bincount(groups[order], sds[order] * earlier)


def fit_memory(errors: np.ndarray, rows: np.ndarray, *, ordered: bool) -> Memory:
    """The memory of standardised held-out errors, from the variance of their sums over windows.

    Args:
        errors: Of mean about 0.
        rows: Their numbers in the training table, rising.
        ordered: Whether that table is in time order.
    """
    common = 1 / len(errors)  # the level is known only as well as a mean of so many rows
    length = int(rows[-1]) + 1
    longest = length // _LEAST_WINDOWS
    if not ordered or longest < 2:
        return Memory(common)
    series, present = np.zeros((2, length))
    series[rows] = np.clip(errors, -_WILD, _WILD)
    present[rows] = 1
    products, pairs = (
        scipy.signal.fftconvolve(each, each[::-1])[length - 1 :][:longest]
        for each in (series, present)
    )
    covariance = products / np.maximum(pairs, 1)
    spans = _SPAN_RATIO ** np.arange(np.log(longest) / np.log(_SPAN_RATIO))
    windows = np.unique(np.geomspace(2, longest, _WINDOW_SIZES).astype(int))
    lags = np.arange(1, longest)
    in_window = 2 * np.maximum(1 - lags / windows[:, None], 0)
    excess = np.maximum(in_window @ covariance[1:] / (covariance[0] + _TINY), 0)
    of_spans = in_window @ np.exp(-lags[:, None] / spans)
    shares, _ = scipy.optimize.nnls(of_spans / (1 + excess[:, None]), excess / (1 + excess))
    shares *= min(1, _MOST_SHARED / (shares.sum() + _TINY))
    return Memory(common, shares[shares > 0], spans[shares > 0])
