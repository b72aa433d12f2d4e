"""The adaptive head's records, its tuned constants, and its state before any row."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxregress.core import Array

MAX_DELAY = 10_000  # the state keeps a snapshot of the filters for each row of delay
_TINY = 1e-30  # keeps a quotient of zeros finite, even in float32


class Bank(NamedTuple):
    """What sets the filters apart, each (filters,). Variances are relative to the noise."""

    prior: Array  # the variance of the weights at first
    step: Array  # the variance of one step of their walk
    swing: Array  # the variance of the short-lived level
    persistence: Array  # the share of that level that lasts to the next row


class Constants(NamedTuple):
    """How all filters are judged. A state carries its own, so a saved one keeps its meaning."""

    noise_rates: Array  # (rates,): the least share of each noise estimate that one row replaces
    memory: Array  # of the filters' records and of the reported coverage, from row to row
    max_surprise: Array  # no row moves a filter more than an error of this many sd would
    df: Array  # rows are judged under Student's t, so that one wild target does little harm
    t_scale: Array  # the squared scale of that t, fitted to N(0, 1)
    max_deficit: Array  # no record falls further behind the best, so any filter can come back
    caution_rows: Array  # a noise estimate from n rows is raised by caution_rows / (n + 1)


CONSTANTS = Constants(
    noise_rates=(0.0, 0.01, 0.08),  # never forgetting, and memories of 100 and 12 rows
    memory=0.99,
    max_surprise=4.0,
    df=6.0,
    t_scale=0.766,
    max_deficit=30.0,
    caution_rows=4.0,
)

# From a filter that never forgets to one that follows the last few rows. The last six have a swing,
# for errors that run together. The priors are vague, for a head that starts knowing nothing.
BANK = Bank(
    prior=(1e4, 3.0, 1e4, 1e2, 1e2, 1e2, 1e2, 1e3, 1e3, 1e6),
    step=(0.0, 1e-5, 1e-3, 1e-1, 1e-3, 2e-2, 3e-3, 1e-1, 3e-2, 2.0),
    swing=(0.0, 0.0, 0.0, 0.0, 0.5, 1.0, 5.0, 5.0, 60.0, 30.0),
    persistence=(0.0, 0.0, 0.0, 0.0, 0.8, 0.7, 0.8, 0.7, 0.95, 0.85),
)


class Observations(NamedTuple):
    """Rows for one output. Those with a NaN, or with no precision or copies, teach nothing."""

    features: Array  # (rows, in_features)
    targets: Array  # (rows,)
    precisions: Array  # (rows,): w, the inverse of each row's relative noise variance
    copies: Array  # (rows,): makes a row count for more or less, without calling it less noisy


class Beliefs(NamedTuple):
    """What a prediction takes from the filters, apart from their covariances."""

    weights: Array
    noise: Array
    record: Array


class State(NamedTuple):
    """One output's filters. Their weights are of the design [x - anchor, 1, 1 / sqrt(w)].

    `streaming` keeps all outputs in one state, whose arrays have a further leading axis.

    Attributes:
        rows: How many rows have been learnt.
    """

    weights: Array  # (filters, width)
    covariance: Array  # (filters, width, width)
    noise: Array  # (rates, filters): the noise variance at w = 1
    record: Array  # (rates, filters): recent log-likelihood
    anchor: Array  # (in_features + 1,): the first row's features and target
    power: Array  # (in_features + 1,): each input's mean square, over the rows where it is not 0
    active: Array  # (in_features + 1,): how many rows those were
    precision: Array  # the mean of w
    evidence: Array  # the rows behind `noise`
    hits: Array  # recent rows inside their 90% interval, faded by `memory`
    rows: Array
    earlier: Beliefs  # as they were before each of the last `delay` rows: a ring along a first axis
    waiting: Observations  # the last `delay` rows predicted, whose targets are not yet due
    bank: Bank
    constants: Constants

    @property
    def delay(self) -> int:
        """How many further rows are predicted before a target arrives."""
        return self.waiting.targets.shape[-1]

    @property
    def coverage(self) -> Array:
        """The share of about the last 100 targets that fell in their 90% interval."""
        memory = self.constants.memory
        return self.hits * (1 - memory) / (1 - memory**self.rows + _TINY)

    @property
    def beliefs(self) -> Beliefs:
        """The filters' present weights, noise and records."""
        return Beliefs(self.weights, self.noise, self.record)


def map_arrays(function: Callable[..., Any], record: Any, *others: Any) -> Any:
    """Apply a function to each array of a record, or to the matching arrays of several."""
    if not isinstance(record, tuple) or not hasattr(record, "_make"):
        return function(record, *others)
    return record._make(map_arrays(function, *each) for each in zip(record, *others, strict=True))


def init(
    in_features: int, delay: int = 0, bank: Bank | None = None, constants: Constants | None = None
) -> State:
    """A head that knows nothing, in float64 NumPy. An input gets its prior when it first moves."""
    bank = map_arrays(np.array, bank or BANK)
    constants = map_arrays(np.array, constants or CONSTANTS)
    filters = len(bank.prior)
    width = in_features + 2
    covariance = np.zeros((filters, width, width))
    covariance[:, -1, -1] = bank.swing
    beliefs = Beliefs(
        weights=np.zeros((filters, width)),
        noise=np.ones((len(constants.noise_rates), filters)),
        record=np.zeros((len(constants.noise_rates), filters)),
    )
    return State(
        **beliefs._asdict(),
        covariance=covariance,
        anchor=np.zeros(in_features + 1),
        power=np.ones(in_features + 1),
        active=np.zeros(in_features + 1),
        precision=np.ones(()),
        evidence=np.zeros(()),
        hits=np.zeros(()),
        rows=np.zeros((), np.int64),
        earlier=_repeated(beliefs, delay),
        waiting=blank_rows(delay, in_features),
        bank=bank,
        constants=constants,
    )


def with_delay(state: State, delay: int) -> State:
    """A NumPy state with no rows waiting, which from now on expects its targets this late."""
    waiting = blank_rows(delay, state.waiting.features.shape[1])
    return state._replace(earlier=_repeated(state.beliefs, delay), waiting=waiting)


def blank_rows(rows: int, in_features: int) -> Observations:
    """NumPy rows that teach nothing."""
    return Observations(np.zeros((rows, in_features)), *np.zeros((3, rows)))


def _repeated(beliefs: Beliefs, times: int) -> Beliefs:
    return map_arrays(lambda array: np.repeat(array[None], times, axis=0), beliefs)
