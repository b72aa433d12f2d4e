"""The filters' equations: predicting rows, and learning one."""

from typing import NamedTuple

from jaxregress.core import Array, Namespace
from jaxregress.core.adaptive import ladder, screening
from jaxregress.core.adaptive.state import Bank, Observations, Questions, State
from jaxregress.core.head import Prediction
from jaxregress.core.losses import student_t_deviance, student_t_pull

TILE_ROWS = 256  # `predict` takes (filters, width) of memory a row; this many stay in the cache

# Limits that keep float32 finite.
_MAX_ERROR = 1e18  # its square still fits
_MAX_SURPRISE = 1e12  # of a squared error, over what Student's t expects
_TINY = 1e-30

_ROUNDING_ERRORS = 4  # this many, added as variance, keep a covariance positive after an update
_QUIET = 0.04  # of the usual variance: a fifth of the usual errors
_Z90 = 1.6448536  # half the width of a standard normal's 90% interval


class Forecast(NamedTuple):
    """Each filter's prediction, (rows, filters)."""

    means: Array
    variances: Array  # epistemic, in units of the noise variance


class Mixture(NamedTuple):
    """How the filters are weighed, (rows, filters)."""

    trust: Array  # sums to 1 over the filters
    noise: Array  # each filter's noise variance at w = 1, times the trust in it


def predict(xp: Namespace, state: State, asked: Questions) -> Prediction:
    """The distribution of each row at its horizon, as moments of shape (rows,)."""
    w = xp.where(asked.precisions > 0, asked.precisions, state.precision)
    asked = asked._replace(horizons=xp.clip(asked.horizons, 1.0, None))
    design = _design(xp, state, asked.features, w)
    means = design @ state.weights.T + asked.offsets[:, None] * state.bank.reliance
    projected = _project(state, design)
    forecast = _ahead(xp, state, design, means, projected, state.weights[:, -1], asked.horizons - 1)
    near = ladder.rung_weights(xp, state.constants, asked.horizons)
    on_rungs = _mixture(xp, state, state.noise, state.record)
    mixture = Mixture(near @ on_rungs.trust, near @ on_rungs.noise)
    return screening.hedge(xp, state, asked, _blend(mixture, forecast, w))


def learn(xp: Namespace, state: State, row: Observations) -> tuple[State, Array]:
    """Learn one usable row, given without its axis of rows.

    Returns:
        The next state, and the row's z-score on each rung.
    """
    x, offset, y, w, copies = row
    given = offset * state.bank.reliance
    first = state.active[-1] == 0
    state = state._replace(anchor=xp.where(first, xp.concat([x, (y - offset)[None]]), state.anchor))
    periods = ladder.periods(xp, state)
    state = ladder.take_snapshots(xp, state, periods)

    design = _design(xp, state, x[None], w[None])
    projected = _project(state, design)
    then = state.older
    means = then.weights @ design[0] + given
    forecast = _ahead(xp, state, design, means, projected, then.weights[:, :, -1], then.age)
    blend = _blend(_mixture(xp, state, then.noise, then.record), forecast, w)
    z = (y - blend.mean) / blend.std
    wild_targets, distrust = screening.distrust(xp, state, z)
    stated = ladder.nearest_rung(state.constants, state.pace.stated)
    hits = state.constants.memory * state.hits + (abs(z[stated]) < _Z90)
    state = state._replace(hits=hits, watch=state.watch._replace(wild_targets=wild_targets))

    shares = ladder.row_shares(xp, state.constants, periods)
    state = _judge(xp, state, forecast.means, forecast.variances + 1 / w, y, shares)
    state = _filter(xp, state, design[0], projected[:, 0], y - given, copies * w, distrust)
    return screening.check_opening(xp, ladder.aged(state), row), z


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


def _walks(xp: Namespace, bank: Bank, shares: Array) -> Array:
    """The variance of one step of each filter's slopes and intercept, (filters, width - 1)."""
    return xp.concat(
        [bank.step[:, None] * shares[:-1], bank.level_step[:, None] * shares[-1:]], axis=1
    )


def _ahead(
    xp: Namespace,
    state: State,
    design: Array,
    means: Array,
    projected: Array,
    swings: Array,
    steps: Array,
) -> Forecast:
    """Carry the filters' `means` for the very next row, and their `swings`, some `steps` further.

    The steps are (rows,), or (rungs,) for one row.
    """
    bank = state.bank
    inputs = design[:, :-1]
    noise_scale = design[:, -1:]
    # An input that moves for the first time has its prior still to come.
    new = ((inputs != 0) & (state.active == 0)).sum(axis=1) / (state.precision * inputs.shape[1])
    next_row = (projected * design).sum(axis=2).T + new[:, None] * bank.prior
    walk = steps[:, None] * (inputs**2 @ _walks(xp, bank, _shares(xp, state)).T)
    left = xp.exp(steps[:, None] * xp.log(bank.persistence + _TINY))  # of the swing
    lost = (1 - left) * noise_scale
    fading = lost * (lost * state.swing_variance - 2 * projected[:, :, -1].T)
    variances = next_row + walk + fading + bank.swing * (1 - left**2) * noise_scale**2
    return Forecast(means + state.anchor[-1] - lost * swings, xp.clip(variances, 0.0, None))


def _mixture(xp: Namespace, state: State, noise: Array, record: Array) -> Mixture:
    """On each rung, the mixture of all filters and noise estimates."""
    trust = xp.exp(record)
    trust = trust / trust.sum(axis=(1, 2))[:, None, None]
    caution = 1 + state.constants.caution_rows / (state.evidence + 1)
    return Mixture(trust.sum(axis=1), (trust * noise).sum(axis=1) * caution)


def _blend(mixture: Mixture, forecast: Forecast, w: Array) -> Prediction:
    mean = (mixture.trust * forecast.means).sum(axis=1)
    disagreement = mixture.trust * (forecast.means - mean[:, None]) ** 2
    epistemic = (mixture.noise * forecast.variances + disagreement).sum(axis=1)
    return Prediction.from_parts(mean, epistemic, mixture.noise.sum(axis=1) / w)


def _judge(
    xp: Namespace, state: State, means: Array, variances: Array, y: Array, shares: Array
) -> State:
    """Update each rung's records and noise estimates with one row's errors, under Student's t."""
    constants = state.constants
    unknown = state.evidence == 0
    shares = shares[:, None, None]
    ratios = (xp.clip(y - means, -_MAX_ERROR, _MAX_ERROR) ** 2 / variances)[:, None]
    floor = (xp.epsilon(y) * means[:, None]) ** 2 + _TINY

    def squared_z(noise: Array) -> Array:
        return xp.clip(ratios / (constants.t_scale * noise), None, constants.df * _MAX_SURPRISE)

    then = state.older.noise
    deviance = student_t_deviance(
        xp, squared_z(then), xp.log(then * variances[:, None]), constants.df
    )
    record = state.record - shares * ((1 - constants.memory) * state.record + deviance / 2)
    best = xp.amax(record.reshape(len(record), -1), 1)[:, None, None]
    record = xp.maximum(record - best, -constants.max_deficit)

    # Each estimate is a running mean at first, and then fades at its own rate.
    noise = xp.where(unknown, ratios + floor, state.noise)
    rates = xp.maximum(shares * constants.noise_rates[:, None], 1 / (state.evidence + 2))
    surprise = squared_z(noise)
    noise = noise * (1 + rates * (student_t_pull(surprise, constants.df) - 1))
    # One shrunk by a quiet stretch goes back to the slowest, at an error that only it allows.
    wild = surprise > constants.wild_target**2
    slowest = noise[:, :1]
    noise = xp.where(wild & ~wild[:, :1] & (noise < _QUIET * slowest), slowest, noise)
    informed = ~unknown | (ratios.max() > 0)  # targets that never differed tell no scale
    return state._replace(
        noise=xp.where(informed, xp.maximum(noise, floor), state.noise),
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
    xp: Namespace,
    state: State,
    design: Array,
    projected: Array,
    y: Array,
    w: Array,
    distrust: Array,
) -> State:
    """The Kalman update with this row, then the step to the next."""
    prior, _, _, swing, persistence, _ = (values[:, None] for values in state.bank)
    state, is_new = _measure_inputs(xp, state, design[:-1], w)
    shares = _shares(xp, state)
    arriving = xp.concat([prior * shares * is_new, 0 * swing], axis=1)

    projected = projected + arriving * design
    variance = distrust * (xp.clip(projected @ design, 0.0, None) + 1 / w)
    limit = state.constants.max_surprise * (variance * xp.amax(state.noise[0], 0)) ** 0.5
    error = xp.clip(y - state.anchor[-1] - state.weights @ design, -limit, limit)
    weights = state.weights + projected * (error / variance)[:, None]
    gain = projected / variance[:, None] ** 0.5
    covariance = state.covariance - gain[:, :, None] * gain[:, None]

    decay = xp.concat([xp.ones_like(arriving[:, 1:]), persistence], axis=1)
    renewal = xp.concat([_walks(xp, state.bank, shares), swing * (1 - persistence**2)], axis=1)
    renewal += arriving + _ROUNDING_ERRORS * xp.epsilon(y) * gain**2
    return state._replace(
        weights=decay * weights,
        covariance=xp.add_diagonal(covariance * (decay[:, :, None] * decay[:, None]), renewal),
        swing_variance=(state.swing_variance - gain[:, -1] ** 2) * decay[:, -1] ** 2
        + renewal[:, -1],
    )
