"""The adaptive head's records, its tuned constants, and its state before any row."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxregress.core import Array

MAX_DELAY = 10_000  # the state keeps each row that waits
RECENT_UPDATES = 5  # their median size is not swayed by one catch-up, or one remainder
OPENING_ROWS = 12  # enough to show that one of them was wild, and few enough to give up
_TINY = 1e-30  # keeps a quotient of zeros finite, even in float32


class Bank(NamedTuple):
    """What sets the filters apart, each (filters,). Variances are relative to the noise."""

    prior: Array  # the variance of the weights at first
    step: Array  # the variance of one step of the slopes' walk
    level_step: Array  # and of the intercept's
    swing: Array  # the variance of the short-lived level
    persistence: Array  # the share of that level that lasts to the next row
    reliance: Array  # the share of a row's offset that the filter takes as given


class Constants(NamedTuple):
    """How all filters are judged. A state carries its own, so a saved one keeps its meaning."""

    noise_rates: Array  # (rates,): the least share of each noise estimate that one row replaces
    memory: Array  # of the filters' records and of the reported coverage, from row to row
    max_surprise: Array  # no row moves a filter more than an error of this many sd would
    df: Array  # rows are judged under Student's t, so that one wild target does little harm
    t_scale: Array  # the squared scale of that t, fitted to N(0, 1)
    max_deficit: Array  # no record falls further behind the best, so any filter can come back
    caution_rows: Array  # a noise estimate from n rows is raised by caution_rows / (n + 1)
    periods: Array  # (rungs,): the rows from one snapshot to the next, on each rung of the ladder
    alike_rows: Array  # a rung counts the rows that one snapshot predicts as at most this many
    wild_feature: Array  # a feature is wild at this many times its usual size,
    wild_target: Array  # and a target this many sd off, at every horizon
    patience: Array  # more wild rows than this in a row are a real change
    stuck_log_odds: Array  # a run of equal targets is stuck once it is this unlikely


CONSTANTS = Constants(
    noise_rates=(0.0, 0.01, 0.08),  # never forgetting, and memories of 100 and 12 rows
    memory=0.99,
    max_surprise=4.0,
    df=6.0,
    t_scale=0.766,
    max_deficit=30.0,
    caution_rows=4.0,
    # For horizons of 1, 5, 17, 65, 257 and 1,025. None keeps step with a day or a week.
    periods=(0.0, 3.0, 11.0, 43.0, 171.0, 683.0),
    alike_rows=5.0,
    wild_feature=30.0,
    wild_target=6.0,
    patience=2.0,
    stuck_log_odds=12.0,
)

# A filter to a line, from one that never forgets to one that follows the last few rows. The priors
# are vague, for a head that starts knowing nothing.
_FILTERS = (
    # prior, step, level_step, swing, persistence, reliance
    (1e4, 0.0, 0.0, 0.0, 0.0, 1.0),
    (3.0, 1e-5, 1e-5, 0.0, 0.0, 1.0),
    (1e4, 1e-3, 1e-3, 0.0, 0.0, 1.0),
    (1e2, 1e-1, 1e-1, 0.0, 0.0, 1.0),
    # With a swing, for errors that run together:
    (1e2, 1e-3, 1e-3, 0.5, 0.8, 1.0),
    (1e3, 1e-5, 1e-3, 5.0, 0.9, 1.0),  # its level moves, and its slopes hardly do
    (1e2, 3e-3, 3e-3, 5.0, 0.8, 1.0),
    (1e3, 1e-4, 10.0, 100.0, 0.95, 0.2),  # for a target that follows its inputs slowly
    (1e3, 3e-2, 3e-2, 60.0, 0.95, 1.0),
    (1e6, 2.0, 2.0, 30.0, 0.85, 1.0),
)
BANK = Bank(*zip(*_FILTERS, strict=True))


class Questions(NamedTuple):
    """Rows to predict for one output."""

    features: Array  # (rows, in_features)
    offsets: Array  # (rows,): another model's prediction, which the head corrects
    precisions: Array  # (rows,): w; any that is not positive stands for the mean so far
    horizons: Array  # (rows,): how many rows after the last one learnt; the very next is 1


class Observations(NamedTuple):
    """Rows for one output. Those with a NaN, or with no precision or copies, teach nothing."""

    features: Array  # (rows, in_features)
    offsets: Array  # (rows,): another model's prediction, whose error the head learns
    targets: Array  # (rows,)
    precisions: Array  # (rows,): w, the inverse of each row's relative noise variance
    copies: Array  # (rows,): makes a row count for more or less, without calling it less noisy


class Snapshots(NamedTuple):
    """For each rung, on a first axis: what the head believed some rows ago."""

    weights: Array
    noise: Array
    record: Array
    age: Array  # the rows learnt since


class Watch(NamedTuple):
    """What `screening` remembers of the rows."""

    last: Array  # (in_features + 1,): the last row's features and target
    run: Array  # how many rows in a row have repeated that target
    ties: Array  # how many targets, before this run, repeated the one before them
    changes: Array  # and how many did not
    wild_rows: Array  # how many in a row had a wild feature, or a code
    wild_targets: Array  # and how many a wild target
    opening: Array  # (rows, in_features + 1): the first rows; none if the head began informed


class Pace(NamedTuple):
    """What tells how far ahead the user predicts."""

    stated: Array  # the horizon that a given delay implies, or 0
    sizes: Array  # of the recent updates, the latest first; 0 where there was none


class State(NamedTuple):
    """One output's filters. Their weights are of the design [x - anchor, 1, 1 / sqrt(w)].

    `streaming` keeps all outputs in one state, whose arrays have a further leading axis.

    Attributes:
        rows: How many rows have been learnt.
    """

    weights: Array  # (filters, width)
    covariance: Array  # (filters, width, width)
    swing_variance: Array  # its last entries; to read them there, XLA would copy it at every row
    noise: Array  # (rungs, rates, filters): the noise variance at w = 1
    record: Array  # (rungs, rates, filters): recent log-likelihood
    anchor: Array  # (in_features + 1,): the first row's features and error
    power: Array  # (in_features + 1,): each input's mean square, over the rows where it is not 0
    active: Array  # (in_features + 1,): how many rows those were
    precision: Array  # the mean of w
    evidence: Array  # the rows behind `noise`
    hits: Array  # recent rows inside their 90% interval, faded by `memory`
    rows: Array
    older: Snapshots  # on which each rung is judged
    newer: Snapshots  # which will take their place
    watch: Watch
    pace: Pace
    waiting: Observations  # the last `delay` rows predicted, whose targets are not yet due
    bank: Bank
    constants: Constants

    @property
    def delay(self) -> int:
        """How many further rows a stream predicts before a target arrives."""
        return self.waiting.targets.shape[-1]

    @property
    def coverage(self) -> Array:
        """The share of about the last 100 targets that fell in their 90% interval."""
        memory = self.constants.memory
        return self.hits * (1 - memory) / (1 - memory**self.rows + _TINY)


def map_arrays(function: Callable[..., Any], record: Any, *others: Any) -> Any:
    """Apply a function to each array of a record, or to the matching arrays of several."""
    if not isinstance(record, tuple) or not hasattr(record, "_make"):
        return function(record, *others)
    return record._make(map_arrays(function, *each) for each in zip(record, *others, strict=True))


def init(
    in_features: int,
    delay: int | None = None,
    bank: Bank | None = None,
    constants: Constants | None = None,
) -> State:
    """A head that knows nothing, in float64 NumPy. An input gets its prior when it first moves."""
    bank = map_arrays(np.array, bank or BANK)
    constants = map_arrays(np.array, constants or CONSTANTS)
    filters = len(bank.prior)
    rungs = len(constants.periods)
    width = in_features + 2
    covariance = np.zeros((filters, width, width))
    covariance[:, -1, -1] = bank.swing
    judged = rungs, len(constants.noise_rates), filters
    snapshots = Snapshots(
        weights=np.zeros((rungs, filters, width)),
        noise=np.ones(judged),
        record=np.zeros(judged),
        age=np.zeros(rungs),
    )
    watch = Watch(
        last=np.full(in_features + 1, _TINY),  # a value that no first row repeats
        run=np.zeros(()),
        ties=np.zeros(()),
        changes=np.zeros(()),
        wild_rows=np.zeros(()),
        wild_targets=np.zeros(()),
        opening=np.zeros((OPENING_ROWS, in_features + 1)),
    )
    return State(
        weights=np.zeros((filters, width)),
        covariance=covariance,
        swing_variance=bank.swing,
        noise=np.ones(judged),
        record=np.zeros(judged),
        anchor=np.zeros(in_features + 1),
        power=np.ones(in_features + 1),
        active=np.zeros(in_features + 1),
        precision=np.ones(()),
        evidence=np.zeros(()),
        hits=np.zeros(()),
        rows=np.zeros((), np.int64),
        older=snapshots,
        newer=snapshots,
        watch=watch,
        pace=Pace(np.array(0.0 if delay is None else delay + 1.0), np.zeros(RECENT_UPDATES)),
        waiting=blank_rows(delay or 0, in_features),
        bank=bank,
        constants=constants,
    )


def blank_rows(rows: int, in_features: int) -> Observations:
    """NumPy rows that teach nothing."""
    return Observations(np.zeros((rows, in_features)), *np.zeros((4, rows)))
