"""A linear head that tracks drift: a bank of Kalman filters, weighted by their recent record.

Each filter takes one output, in rows of relative precision w, to be

    y = slopes . (x - anchor) + intercept + (swing + noise) / sqrt(w)

The slopes and the intercept follow a random walk: the faster it is, the sooner the filter forgets.
The swing is a short-lived level, which decays by `persistence` at each row. Covariances are in
units of the noise variance, so the gains need no knowledge of it; it is estimated beside them, at
several speeds.
"""

from typing import NamedTuple

import numpy as np

from jaxregress.core import Array, Namespace
from jaxregress.core.head import Prediction

# Each row is a filter. Variances are relative to the noise: of the weights at first, if nothing
# is known and if a trained net is being corrected; of a step of their walk; and of the swing.
_BANK = np.array(
    [  # unknown, correcting, step, swing, persistence
        [1e4, 0.0, 0.0, 0.0, 0.0],
        [3e0, 0.3, 1e-5, 0.0, 0.0],
        [1e4, 1.0, 1e-3, 0.0, 0.0],
        [1e2, 1.0, 1e-1, 0.0, 0.0],
        [1e2, 1.0, 1e-3, 0.5, 0.8],
        [1e2, 3.0, 2e-2, 1.0, 0.7],
        [1e2, 3.0, 3e-3, 5.0, 0.8],
        [1e3, 10.0, 1e-1, 5.0, 0.7],
        [1e3, 30.0, 3e-2, 60.0, 0.95],
        [1e6, 100.0, 2e0, 30.0, 0.85],
    ]
)
NOISE_RATES = 0.0, 0.01, 0.08  # the share of the noise estimate that one row replaces, at least
MEMORY = 0.99  # of the filters' records and of the reported coverage, from row to row
MAX_SURPRISE = 4.0  # in standard deviations: no row moves a filter more than such a row would
MAX_DELAY = 10_000
DF, T_SCALE = (
    6.0,
    0.766,
)  # rows are judged by this Student's t: its fit to N(0, 1) has this variance
_HUGE = 1e18  # its square still fits in float32
_Z90 = 1.6448536


class State(NamedTuple):
    """One output's filters. Their weights are of the design [x - anchor, 1, 1 / sqrt(w)]."""

    weights: Array  # (filters, width)
    covariance: Array  # (filters, width, width)
    noise: Array  # (rates, filters): the noise variance at w = 1
    record: Array  # (rates, filters): recent log-likelihood
    lagged: Array  # (delay, filters, ...): a ring of the earlier weights, noise and records
    bank: Array  # (4, filters): prior variance, step variance, swing variance, persistence
    anchor: Array  # (in_features + 1,): the first row's features and target
    power: Array  # (in_features + 1,): each input's mean square, over the rows where it is not 0
    active: Array  # (in_features + 1,): how many rows those were
    precision: Array  # the mean of w
    evidence: Array  # the rows behind `noise`
    hits: Array  # recent rows inside their 90% interval, faded by MEMORY
    rows: Array  # rows learnt

    @property
    def delay(self) -> int:
        return self.lagged.shape[-3]

    @property
    def coverage(self) -> Array:
        """The share of about the last 100 targets that fell in their 90% interval."""
        return self.hits * (1 - MEMORY) / (1 - (MEMORY + 0 * self.hits) ** self.rows + 1e-30)


def init(in_features: int, delay: int = 0, precision: float | None = None) -> State:
    """A state in float64 NumPy.

    Give `precision`, a typical w, to correct a calibrated model: the targets are then its errors, w
    its predicted precision, and the features centred with a mean variance of 1.
    """
    filters, width, known = len(_BANK), in_features + 2, precision is not None
    bank = np.delete(_BANK, 0 if known else 1, axis=1).T.copy()
    variances = np.outer(bank[0], np.r_[np.full(in_features, 1 / in_features), 1, 0]) * known
    variances = variances / (precision or 1) + np.outer(bank[2], np.eye(width)[-1])
    record = np.zeros((len(NOISE_RATES), filters))
    record[0, 0] = 5.0 * known
    state = State(
        weights=np.zeros((filters, width)),
        covariance=variances[:, :, None] * np.eye(width),
        lagged=np.zeros((0, filters, 0)),
        noise=np.ones_like(record),
        record=record,
        bank=bank,
        anchor=np.zeros(in_features + 1),
        power=np.ones(in_features + 1),
        active=np.full(in_features + 1, 1e15 * known),
        precision=np.array(precision or 1.0),
        evidence=np.array(200.0 * known),
        hits=np.zeros(()),
        rows=np.zeros((), np.int64),
    )
    return with_delay(state, delay)


def with_delay(state: State, delay: int) -> State:
    """A NumPy state that from now on expects its targets this many rows late."""
    return state._replace(lagged=np.repeat(_snapshot(np, state)[None], delay, axis=0))


def _snapshot(xp: Namespace, state: State) -> Array:
    return xp.concat([state.weights, state.noise.T, state.record.T], axis=1)


def _recalled(state: State, snapshot: Array) -> State:
    width, rates = state.weights.shape[1], len(state.noise)
    noise, record = snapshot[:, width:-rates].T, snapshot[:, -rates:].T
    return state._replace(weights=snapshot[:, :width], noise=noise, record=record)


def _design(xp: Namespace, state: State, x: Array, w: Array) -> Array:
    w = w[:, None]
    return xp.concat([x - state.anchor[:-1], xp.ones_like(w), w**-0.5], axis=1)


def _project(state: State, design: Array) -> Array:
    """design @ covariance, in the order that needs no transposed copy of the covariance."""
    filters, width, _ = state.covariance.shape
    return (state.covariance.reshape(-1, width) @ design.T).reshape(filters, width, len(design)).mT


def _shares(xp: Namespace, state: State) -> Array:
    """How a unit of the weights' variance is spread, so that each input's effect is alike."""
    share = 1 / (state.power * state.precision)
    return xp.concat([share[:-1] / (len(share) - 1), share[-1:]])


def _forecast(xp: Namespace, state: State, design: Array, projected: Array) -> tuple[Array, Array]:
    """Each filter's mean and relative epistemic variance, (filters, rows), `delay` rows ahead."""
    prior, step, swing, persistence = state.bank[:, :, None]
    inputs, u = design[:, :-1], design[:, -1]
    # An input that moves for the first time has its prior still to come.
    new = ((inputs != 0) & (state.active == 0)).sum(axis=1) / (state.precision * inputs.shape[1])
    mean = state.weights @ design.T + state.anchor[-1]
    variance = (projected * design).sum(axis=2) + prior * new
    if state.delay:
        left = persistence**state.delay
        lost = (1 - left) * u
        mean = mean - lost * state.weights[:, -1:]
        variance += lost * (lost * state.covariance[:, -1, -1:] - 2 * projected[:, :, -1])
        walked = inputs**2 @ (_shares(xp, state) * (state.active > 0))
        variance += swing * (1 - left**2) * u**2 + state.delay * step * walked
    return mean, xp.clip(variance, 0.0, None)


def _blend(xp: Namespace, state: State, means: Array, variances: Array, w: Array) -> Prediction:
    """The moments of the mixture of all filters and noise estimates."""
    trust = xp.exp(state.record - state.record.max())
    trust = trust / trust.sum()
    noise = (trust * state.noise).sum(axis=0) * (1 + 4 / (state.evidence + 1))
    trust = trust.sum(axis=0)
    mean = trust @ means
    epistemic = noise @ variances + trust @ (means - mean) ** 2
    return Prediction.from_parts(mean, epistemic, noise.sum() / w)


def predict(xp: Namespace, state: State, x: Array, w: Array) -> Prediction:
    """For features (rows, in_features) and precisions (rows,); each result is (rows,)."""
    design = _design(xp, state, x, w)
    moments = _forecast(xp, state, design, _project(state, design))
    return _blend(xp, state, *moments, w)


def learn(
    xp: Namespace, state: State, x: Array, y: Array, w: Array, copies: Array = 1.0
) -> tuple[State, Array]:
    """Learn one row, with shapes (1, in_features), (1,) and (1,). Also return its z-score.

    `copies` makes the row count for more or less, without calling it any less noisy.
    """
    first = state.active[-1] == 0
    state = state._replace(anchor=xp.where(first, xp.concat([x[0], y]), state.anchor))
    design = _design(xp, state, x, w)
    projected = _project(state, design)

    # Judge the row by what was known when it had to be predicted.
    slot = state.rows % max(state.delay, 1)
    then = _recalled(state, state.lagged[slot]) if state.delay else state
    means, variances = _forecast(xp, then, design, projected)
    blend = _blend(xp, then, means, variances, w)
    z = ((y - blend.mean) / blend.std)[0]
    judged = _judge(xp, state, means[:, 0], (variances + 1 / w)[:, 0], y[0])
    filtered = _filter(xp, judged, design[0], projected[:, 0], y[0], copies * w[0])
    if state.delay:
        filtered = filtered._replace(lagged=xp.with_row(state.lagged, slot, _snapshot(xp, state)))
    return filtered._replace(hits=MEMORY * state.hits + (abs(z) < _Z90), rows=state.rows + 1), z


def _judge(xp: Namespace, state: State, means: Array, variances: Array, y: Array) -> State:
    """Update the records and the noise. Under Student's t, one wild target can do little harm."""
    unknown = state.evidence == 0
    ratios = xp.clip(y - means, -_HUGE, _HUGE) ** 2 / variances
    floor = (xp.epsilon(y) * means) ** 2 + 1e-30
    noise = xp.where(unknown, ratios + floor, state.noise)
    surprise = xp.clip(ratios / (DF * T_SCALE * noise), None, 1e12)
    log_likelihood = -0.5 * (xp.log(noise * variances) + (DF + 1) * xp.log1p(surprise))
    pull = (DF + 1) * surprise / (1 + surprise) - 1
    rates = [xp.clip(1 / (state.evidence + 2), rate, None) for rate in NOISE_RATES]
    noise = xp.maximum(noise * (1 + xp.stack(rates)[:, None] * pull), floor)
    record = MEMORY * state.record + log_likelihood
    informed = ~unknown | (ratios.max() > 0)  # targets that never differed tell no scale
    return state._replace(
        noise=xp.where(informed, noise, state.noise),
        record=xp.where(unknown, state.record, xp.clip(record - record.max(), -30.0, None)),
        evidence=state.evidence + informed,
    )


def _filter(
    xp: Namespace, state: State, design: Array, projected: Array, y: Array, w: Array
) -> State:
    """The Kalman update with this row, then the step to the next."""
    prior, step, swing, persistence = state.bank[:, :, None]
    moved = design[:-1] ** 2 > 1e-30
    active = state.active + moved
    power = xp.where(state.active > 0, state.power, 0.0)
    power = power + (design[:-1] ** 2 - power) / xp.clip(active, 1.0, None)
    is_new = moved & (state.active == 0)
    state = state._replace(
        power=xp.where(moved, power, state.power),
        active=active,
        precision=state.precision * (1 - 1 / active[-1]) + w / active[-1],
    )
    shares = _shares(xp, state) * (active > 0)
    arriving = xp.concat([prior * shares * is_new, 0 * swing], axis=1)

    projected = projected + arriving * design
    variance = xp.clip(projected @ design, 0.0, None) + 1 / w
    limit = MAX_SURPRISE * (variance * xp.amax(state.noise, 0)) ** 0.5
    error = xp.clip(y - state.anchor[-1] - state.weights @ design, -limit, limit)
    gain = projected / variance[:, None] ** 0.5
    decay = xp.concat([xp.ones_like(arriving[:, 1:]), persistence], axis=1)
    renewal = xp.concat([step * shares, swing * (1 - persistence**2)], axis=1)
    # A few rounding errors' worth of variance keeps the covariance positive after the subtraction.
    renewal += arriving + 4 * xp.epsilon(y) * gain**2
    covariance = state.covariance - gain[:, :, None] * gain[:, None]
    return state._replace(
        weights=decay * (state.weights + projected * (error / variance)[:, None]),
        covariance=xp.add_diagonal(covariance * (decay[:, :, None] * decay[:, None]), renewal),
    )
