"""The filters' equations: predicting rows, and learning one."""

from typing import NamedTuple

from jaxregress.core import Array, Namespace
from jaxregress.core.adaptive.state import Beliefs, Observations, State
from jaxregress.core.head import Prediction
from jaxregress.core.losses import student_t_deviance, student_t_pull

TILE_ROWS = 256  # `predict` takes (filters, width) of memory a row; this many stay in the cache

# Limits that keep float32 finite.
_MAX_ERROR = 1e18  # its square still fits
_MAX_SURPRISE = 1e12  # of a squared error, over what Student's t expects
_TINY = 1e-30

_ROUNDING_ERRORS = 4  # this many, added as variance, keep a covariance positive after an update
_Z90 = 1.6448536  # half the width of a standard normal's 90% interval


class Forecast(NamedTuple):
    """Each filter's prediction, (filters, rows)."""

    means: Array
    variances: Array  # epistemic, in units of the noise variance


def predict(xp: Namespace, state: State, x: Array, w: Array) -> Prediction:
    """The distribution of each row, were it the next to be asked.

    Args:
        xp: The arrays' namespace.
        state: One output's head.
        x: Features, (rows, in_features).
        w: Relative precisions, (rows,). Any that is not positive stands for the mean so far.

    Returns:
        Moments of shape (rows,).
    """
    w = xp.where(w > 0, w, state.precision)
    design = _design(xp, state, x, w)
    forecast = _forecast(xp, state, state.weights, design, _project(state, design))
    return _blend(xp, state, state.beliefs, forecast, w)


def learn(xp: Namespace, state: State, row: Observations) -> tuple[State, Array]:
    """Learn one usable row, given without its axis of rows.

    Returns:
        The next state, and the row's z-score under what was known when it had to be predicted.
    """
    x, y, w, copies = row
    first = state.active[-1] == 0
    state = state._replace(anchor=xp.where(first, xp.concat([x, y[None]]), state.anchor))
    design = _design(xp, state, x[None], w[None])
    projected = _project(state, design)

    then = state.beliefs
    if state.delay:
        slot = state.rows % state.delay
        then = Beliefs(*(ring[slot] for ring in state.earlier))
        pairs = zip(state.earlier, state.beliefs, strict=True)
        state = state._replace(earlier=Beliefs(*(xp.with_row(r, slot, now) for r, now in pairs)))
    forecast = _forecast(xp, state, then.weights, design, projected)
    blend = _blend(xp, state, then, forecast, w[None])
    z = ((y - blend.mean) / blend.std)[0]

    state = _judge(xp, state, forecast.means[:, 0], forecast.variances[:, 0] + 1 / w, y)
    state = _filter(xp, state, design[0], projected[:, 0], y, copies * w)
    hits = state.constants.memory * state.hits + (abs(z) < _Z90)
    return state._replace(hits=hits, rows=state.rows + 1), z


def _design(xp: Namespace, state: State, x: Array, w: Array) -> Array:
    w = w[:, None]
    return xp.concat([x - state.anchor[:-1], xp.ones_like(w), w**-0.5], axis=1)


def _project(state: State, design: Array) -> Array:
    """design @ covariance, in the order that needs no transposed copy of the covariance."""
    filters, width, _ = state.covariance.shape
    return (state.covariance.reshape(-1, width) @ design.T).reshape(filters, width, len(design)).mT


def _shares(xp: Namespace, state: State) -> Array:
    """How a unit of the weights' variance is spread, so that each input's effect is alike.

    An input that has never moved gets none.
    """
    share = (state.active > 0) / (state.power * state.precision)
    return xp.concat([share[:-1] / (len(share) - 1), share[-1:]])


def _forecast(
    xp: Namespace, state: State, weights: Array, design: Array, projected: Array
) -> Forecast:
    """What each filter expects `delay` rows ahead, from these weights."""
    inputs = design[:, :-1]
    # An input that moves for the first time has its prior still to come.
    new = ((inputs != 0) & (state.active == 0)).sum(axis=1) / (state.precision * inputs.shape[1])
    means = weights @ design.T + state.anchor[-1]
    variances = (projected * design).sum(axis=2) + state.bank.prior[:, None] * new
    if state.delay:
        noise_scale = design[:, -1]
        left = state.bank.persistence[:, None] ** state.delay  # of today's swing
        lost = (1 - left) * noise_scale
        means = means - lost * weights[:, -1:]
        variances += lost * (lost * state.covariance[:, -1, -1:] - 2 * projected[:, :, -1])
        variances += state.bank.swing[:, None] * (1 - left**2) * noise_scale**2
        variances += state.delay * state.bank.step[:, None] * (inputs**2 @ _shares(xp, state))
    return Forecast(means, xp.clip(variances, 0.0, None))


def _blend(
    xp: Namespace, state: State, beliefs: Beliefs, forecast: Forecast, w: Array
) -> Prediction:
    """The moments of the mixture of all filters and noise estimates."""
    trust = xp.exp(beliefs.record - beliefs.record.max())
    trust = trust / trust.sum()
    caution = 1 + state.constants.caution_rows / (state.evidence + 1)
    noise = (trust * beliefs.noise).sum(axis=0) * caution
    trust = trust.sum(axis=0)
    mean = trust @ forecast.means
    epistemic = noise @ forecast.variances + trust @ (forecast.means - mean) ** 2
    return Prediction.from_parts(mean, epistemic, noise.sum() / w)


def _judge(xp: Namespace, state: State, means: Array, variances: Array, y: Array) -> State:
    """Update the records and the noise estimates with one row's errors, under Student's t."""
    constants = state.constants
    unknown = state.evidence == 0
    ratios = xp.clip(y - means, -_MAX_ERROR, _MAX_ERROR) ** 2 / variances
    floor = (xp.epsilon(y) * means) ** 2 + _TINY
    noise = xp.where(unknown, ratios + floor, state.noise)
    squared_z = xp.clip(ratios / (constants.t_scale * noise), None, constants.df * _MAX_SURPRISE)

    deviance = student_t_deviance(xp, squared_z, xp.log(noise * variances), constants.df)
    record = constants.memory * state.record - deviance / 2
    record = xp.maximum(record - record.max(), -constants.max_deficit)

    # Each estimate is a running mean at first, and then fades at its own rate.
    rates = xp.maximum(constants.noise_rates, 1 / (state.evidence + 2))[:, None]
    noise = xp.maximum(noise * (1 + rates * (student_t_pull(squared_z, constants.df) - 1)), floor)
    informed = ~unknown | (ratios.max() > 0)  # targets that never differed tell no scale
    return state._replace(
        noise=xp.where(informed, noise, state.noise),
        record=xp.where(unknown, state.record, record),
        evidence=state.evidence + informed,
    )


def _measure_inputs(xp: Namespace, state: State, inputs: Array, w: Array) -> tuple[State, Array]:
    """Add a row to the running sizes of the inputs. Also return which moved for the first time."""
    moved = inputs**2 > _TINY
    active = state.active + moved
    power = xp.where(state.active > 0, state.power, 0.0)
    power = power + (inputs**2 - power) / xp.clip(active, 1.0, None)
    measured = state._replace(
        power=xp.where(moved, power, state.power),
        active=active,
        precision=state.precision * (1 - 1 / active[-1]) + w / active[-1],
    )
    return measured, moved & (state.active == 0)


def _filter(
    xp: Namespace, state: State, design: Array, projected: Array, y: Array, w: Array
) -> State:
    """The Kalman update with this row, then the step to the next."""
    prior, step, swing, persistence = (values[:, None] for values in state.bank)
    state, is_new = _measure_inputs(xp, state, design[:-1], w)
    shares = _shares(xp, state)
    arriving = xp.concat([prior * shares * is_new, 0 * swing], axis=1)

    projected = projected + arriving * design
    variance = xp.clip(projected @ design, 0.0, None) + 1 / w
    limit = state.constants.max_surprise * (variance * xp.amax(state.noise, 0)) ** 0.5
    error = xp.clip(y - state.anchor[-1] - state.weights @ design, -limit, limit)
    weights = state.weights + projected * (error / variance)[:, None]
    gain = projected / variance[:, None] ** 0.5
    covariance = state.covariance - gain[:, :, None] * gain[:, None]

    decay = xp.concat([xp.ones_like(arriving[:, 1:]), persistence], axis=1)
    renewal = xp.concat([step * shares, swing * (1 - persistence**2)], axis=1)
    renewal += arriving + _ROUNDING_ERRORS * xp.epsilon(y) * gain**2
    return state._replace(
        weights=decay * weights,
        covariance=xp.add_diagonal(covariance * (decay[:, :, None] * decay[:, None]), renewal),
    )
