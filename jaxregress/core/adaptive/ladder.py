"""A ladder of horizons. On each rung, the filters are judged by what they said that long before.

A rung takes a snapshot of the filters once in each of its periods, and judges the one before the
latest. So its horizons run from one period to two, and no memory grows with them.
"""

from jaxregress.core import Array, Namespace
from jaxregress.core.adaptive.state import Constants, Pace, Snapshots, State

# A young head's old snapshots would only show how little it then knew. So periods start once it has
# this many rows for each weight, and stay below this share of its further rows.
_SETTLING_ROWS = 2
_YOUNG_SHARE = 1 / 3


def periods(xp: Namespace, state: State) -> Array:
    """Each rung's period, as far as the rows so far allow."""
    settled = state.evidence - _SETTLING_ROWS * state.weights.shape[1]
    return xp.clip(state.constants.periods, None, _YOUNG_SHARE * settled)


def row_shares(xp: Namespace, constants: Constants, periods: Array) -> Array:
    """What a row counts for on each rung: the errors of one snapshot tell much the same."""
    return 1 / xp.clip(periods / constants.alike_rows, 1.0, None)


def take_snapshots(xp: Namespace, state: State, periods: Array) -> State:
    """Renew the snapshots that are due, before a row is judged."""

    def where(flags: Array, first: Snapshots, second: Snapshots) -> Snapshots:
        each = flags[:, None, None]
        return Snapshots(
            weights=xp.where(each, first.weights, second.weights),
            noise=xp.where(each, first.noise, second.noise),
            record=xp.where(each, first.record, second.record),
            age=xp.where(flags, first.age, second.age),
        )

    now = Snapshots(state.weights, state.noise, state.record, 0 * periods)
    due = state.newer.age >= periods
    older = where(periods < 1, now, where(due, state.newer, state.older))
    return state._replace(older=older, newer=where(due, now, state.newer))


def aged(state: State) -> State:
    """The state with its snapshots one row older."""
    older, newer = (each._replace(age=each.age + 1) for each in (state.older, state.newer))
    return state._replace(older=older, newer=newer)


def rung_weights(xp: Namespace, constants: Constants, horizons: Array) -> Array:
    """How each horizon is shared between the two rungs around it: (rows, rungs)."""
    rungs = xp.log(_horizons(constants))
    passed = xp.clip((xp.log(horizons)[:, None] - rungs[:-1]) / (rungs[1:] - rungs[:-1]), 0.0, 1.0)
    ones = xp.ones_like(passed[:, :1])
    return xp.concat([ones, passed], axis=1) - xp.concat([passed, 0 * ones], axis=1)


def nearest_rung(constants: Constants, horizons: Array) -> Array:
    """The number of the rung that each horizon is nearest to, by their ratio."""
    rungs = _horizons(constants)
    return (horizons[..., None] ** 2 > rungs[:-1] * rungs[1:]).sum(axis=-1)


def paced(xp: Namespace, pace: Pace, size: Array) -> Pace:
    """The pace after an update of this many rows. One of none is no update."""
    sizes = xp.concat([size * xp.ones_like(pace.sizes[:1]), pace.sizes[:-1]])
    return pace._replace(sizes=xp.where(sizes[0] > 0, sizes, pace.sizes))


def usual_horizon(xp: Namespace, pace: Pace) -> Array:
    """The stated horizon, or else the median size of the recent updates, or else 1."""
    as_large = (pace.sizes[:, None] <= pace.sizes).sum(axis=1)
    median = (pace.sizes * (2 * as_large >= (pace.sizes > 0).sum())).max()
    return xp.where(pace.stated > 0, pace.stated, xp.clip(median, 1.0, None))


def _horizons(constants: Constants) -> Array:
    """The mean horizon at which each rung is judged. One without a period has the next row's."""
    return (3 * constants.periods + 1 + (constants.periods == 0)) / 2
