"""What changes as a model adapts, and the steps that change it, in NumPy or JAX alike."""

from typing import NamedTuple

from jaxregress.core import Array, Namespace, adaptive
from jaxregress.core.adaptive import Observations
from jaxregress.core.head import Prediction
from jaxregress.predictive.shapes import Shape


class Rules(NamedTuple):
    """How the head starts, and how the errors' shape follows the stream, and what gives way."""

    trusted_rows: float  # the calibrated noise counts as much as this many rows
    head_start: float  # in log-likelihood, for the filter that never corrects anything
    shape_rate: float  # the share of the shape that one row replaces
    shape_return: float  # and of that, the share that goes back to the trained shape
    log_gives_way: bool  # to negative targets
    stray_limit: float  # what was inferred gives way under this pressure of values that stray,
    stray_memory: float  # of which each row leaves this share
    highest_repeat: float  # a stray above this, or below 0, is taken for a code if it repeats
    mean_keeping: float  # the share of a rise in the mean, from the head's wider log, to take back


class Tracked(NamedTuple):
    """The head that corrects the ensemble's errors, and those errors' present shape."""

    head: adaptive.State
    shape_weights: Array  # (rungs, components): at each of the head's horizons


class Strays(NamedTuple):
    """The values that strayed from what was inferred. Arrays are indexed by `strays.Kind`."""

    rows: int  # given since training
    known: int  # of which this many had a target
    pressure: Array
    at: Array  # the row of the last stray,
    values: Array  # and its value
    ends: Array  # the number of rows at which it gives way; infinite until that is settled

    @property
    def gone(self) -> Array:
        """What has given way."""
        return self.ends <= self.rows


class Adaptation(NamedTuple):
    """All that an ensemble has learnt since training: what is `Tracked`, and more."""

    head: adaptive.State
    shape_weights: Array
    strays: Strays


class Fixed(NamedTuple):
    """What no row changes: the errors as training found them, and the rules."""

    shape: Shape
    bias: float
    rules: Rules


class Backtest(NamedTuple):
    """What was known as each row of a stream was predicted."""

    answer: Prediction
    learnt: Array  # (rows,): whether a row was learnt right after this prediction
    shape_weights: Array  # (rows, components)


def update(
    xp: Namespace, state: Tracked, fixed: Fixed, rows: Observations, real: Array
) -> tuple[Tracked, None]:
    """Learn the rows. Padding must count for nothing."""
    head, z = adaptive.update(xp, state.head, rows)
    shape_weights, _ = _follow_shape(xp, state, fixed, z, 0)
    return Tracked(head, shape_weights), None


def stream(
    xp: Namespace, state: Tracked, fixed: Fixed, rows: Observations, real: Array
) -> tuple[Tracked, Backtest]:
    """Predict each of the first `real` rows, and learn it when it is due."""
    head, answer, z = adaptive.stream(xp, state.head, rows, real)
    rung = adaptive.nearest_rung(head.constants, (head.delay + 1) * xp.ones_like(head.hits))
    shape_weights, earlier = _follow_shape(xp, state, fixed, z, rung)
    return Tracked(head, shape_weights), Backtest(answer, xp.isfinite(z[:, 0]), earlier)


def _follow_shape(
    xp: Namespace, state: Tracked, fixed: Fixed, z: Array, rung: Array
) -> tuple[Array, Array]:
    """Online EM on each rung's z-scores.

    Returns:
        The last weights, and those on one rung before each score.
    """
    rules = fixed.rules
    errors = z / state.head.constants.t_scale**0.5 + fixed.bias

    def step(weights: Array, t: Array) -> tuple[Array, tuple[Array]]:
        shares = xp.exp(fixed.shape.family.log_components(xp, errors[t])) * weights
        goal = (1 - rules.shape_return) * shares / shares.sum(axis=1)[:, None]
        goal += rules.shape_return * fixed.shape.weights
        moved = weights + rules.shape_rate * (goal - weights)
        return xp.where(xp.isfinite(moved), moved, weights), (weights[rung],)

    weights, (earlier,) = xp.scan(step, state.shape_weights, len(z))
    return weights, earlier
