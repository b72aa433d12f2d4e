"""Know the accidents of real streams: a wild row, a wild start, and a logger that is stuck."""

from jaxregress.core import Array, Namespace
from jaxregress.core.adaptive.state import Observations, Questions, State, Watch
from jaxregress.core.head import Prediction

_LEAST_MOVES = 8  # fewer do not show a column's usual size
_CODE = 0.01  # a wild value that repeats is likely a code, and confirms this much of a change
_DISTRUST = (
    16.0  # a lone wild target still moves the filters, as if its sd were four times as large
)
_WILD_JUMP = 100.0  # times the usual one, among the opening rows
_OPENINGS = 4  # after this many, wild jumps are the data's nature
_LEAST_STUCK = 12  # a shorter run of equal targets is not expected to go on


def screen(xp: Namespace, state: State, row: Observations) -> tuple[Watch, Array]:
    """Note a row, and say whether to pass over it: it is stuck, or wild and not yet confirmed."""
    watch = state.watch
    values = xp.concat([row.features, row.targets[None]])
    repeated = values == watch.last
    tie = repeated[-1]
    limit = state.constants.wild_feature**2 * state.power[:-1]
    far = ((row.features - state.anchor[:-1]) ** 2 > limit) & (state.active[:-1] >= _LEAST_MOVES)
    code = (far & repeated[:-1]).any() | (tie & (watch.wild_targets > 0))
    wild = far.any() | code
    wild_rows = (watch.wild_rows + xp.where(code, _CODE, wild * xp.ones_like(watch.run))) * wild

    usual_run = _usual_run(xp, state)
    watch = watch._replace(
        last=values,
        run=(watch.run + 1) * tie,
        ties=watch.ties + xp.clip(watch.run, None, usual_run) * ~tie,
        changes=watch.changes + ~tie,
        wild_rows=wild_rows,
    )
    return watch, (watch.run > usual_run) | (wild & (wild_rows <= state.constants.patience))


def distrust(xp: Namespace, state: State, z: Array) -> tuple[Array, Array]:
    """From a row's z-scores: the run of wild targets, and a factor on this one's variance."""
    constants = state.constants
    wild = (abs(z).min() > constants.wild_target) & (state.evidence >= _LEAST_MOVES)
    run = (state.watch.wild_targets + 1) * wild
    return run, xp.where(wild & (run <= constants.patience), _DISTRUST, xp.ones_like(run))


def hedge(xp: Namespace, state: State, asked: Questions, usual: Prediction) -> Prediction:
    """While the targets are stuck, allow both for that to go on and for it to end.

    What has lasted n rows lasts h more with a chance of about n / (n + h).
    """
    stuck_for = xp.clip(
        state.watch.run - xp.clip(_usual_run(xp, state), _LEAST_STUCK, None), 0.0, None
    )
    shift = stuck_for / (stuck_for + asked.horizons) * (state.watch.last[-1] - usual.mean)
    epistemic = usual.epistemic_variance + shift**2
    return Prediction.from_parts(usual.mean + shift, epistemic, usual.aleatoric_variance)


def check_opening(xp: Namespace, state: State, row: Observations) -> State:
    """Start again if one of the first rows turns out to have been wild.

    Nothing could show that when it was learnt, and it has since set the head's units.
    """
    length = len(state.watch.opening)
    if not length:
        return state

    def checked() -> tuple[Array, Array]:
        values = xp.concat([row.features, (row.targets - row.offsets)[None]])
        opening = xp.concat([state.watch.opening[1:], values[None]])
        return opening, (state.active[-1] == length) & _has_a_wild_jump(xp, opening)

    young = state.rows <= _OPENINGS * length
    opening, spoilt = xp.cond(young, checked, lambda: (state.watch.opening, young))
    kept = ~spoilt
    return state._replace(
        weights=state.weights * kept,
        covariance=state.covariance * kept,
        swing_variance=state.swing_variance * kept,
        record=state.record * kept,
        active=state.active * kept,
        evidence=state.evidence * kept,
        watch=state.watch._replace(opening=opening),
    )


def _usual_run(xp: Namespace, state: State) -> Array:
    """The longest run of repeats that the earlier targets make plausible."""
    watch = state.watch
    return state.constants.stuck_log_odds / xp.log1p((watch.changes + 1) / (watch.ties + 1))


def _has_a_wild_jump(xp: Namespace, rows: Array) -> Array:
    jumps = abs(rows[1:] - rows[:-1])
    moves = (jumps > 0).sum(axis=0)
    logs = xp.log(xp.where(jumps > 0, jumps, 1.0))
    usual = xp.exp(logs.sum(axis=0) / xp.clip(moves, 1, None))
    return ((moves >= _LEAST_MOVES) & (xp.amax(jumps, 0) > _WILD_JUMP * usual)).any()
