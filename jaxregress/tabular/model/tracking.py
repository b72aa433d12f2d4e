"""What changes as a model adapts, and the steps that change it, in NumPy or JAX alike."""

from typing import NamedTuple

from jaxregress.core import Array, Namespace, adaptive
from jaxregress.core.adaptive import Observations
from jaxregress.core.head import Prediction
from jaxregress.predictive.shapes import Shape


class Rules(NamedTuple):
    """How the head starts, and how the errors' shape follows the stream."""

    trusted_rows: float  # the calibrated noise counts as much as this many rows
    head_start: float  # in log-likelihood, for the filter that never corrects anything
    shape_rate: float  # the share of the shape that one row replaces
    shape_return: float  # and of that, the share that goes back to the trained shape


class Adaptation(NamedTuple):
    """The head that corrects the ensemble's errors, and those errors' present shape."""

    head: adaptive.State
    shape_weights: Array


class Fixed(NamedTuple):
    """What no row changes: the errors as training found them, and the rules."""

    shape: Shape
    bias: float
    rules: Rules


class Backtest(NamedTuple):
    """What was known as each row of a stream was predicted."""

    correction: Prediction
    learnt: Array  # (rows,): whether a row was learnt right after this prediction
    shape_weights: Array  # (rows, components)


def update(
    xp: Namespace, state: Adaptation, fixed: Fixed, rows: Observations, real: Array
) -> tuple[Adaptation, None]:
    """Learn the rows, whose targets are the ensemble's errors. Padding must count for nothing."""
    head, z = adaptive.update(xp, state.head, rows)
    shape_weights, _ = _follow_shape(xp, state, fixed, z)
    return Adaptation(head, shape_weights), None


def stream(
    xp: Namespace, state: Adaptation, fixed: Fixed, rows: Observations, real: Array
) -> tuple[Adaptation, Backtest]:
    """Predict each of the first `real` rows, and learn it when it is due."""
    head, correction, z = adaptive.stream(xp, state.head, rows, real)
    shape_weights, earlier = _follow_shape(xp, state, fixed, z)
    backtest = Backtest(correction, xp.isfinite(z), earlier)
    return Adaptation(head, shape_weights), backtest


def _follow_shape(xp: Namespace, state: Adaptation, fixed: Fixed, z: Array) -> tuple[Array, Array]:
    """Online EM on the head's z-scores. Return the last weights, and those before each score."""
    rules = fixed.rules
    errors = z / state.head.constants.t_scale**0.5 + fixed.bias
    logs = fixed.shape.family.log_components(xp, errors)
    likelihoods = xp.exp(logs - xp.amax(logs, 1)[:, None])

    def step(weights: Array, t: Array) -> tuple[Array, tuple[Array]]:
        shares = likelihoods[t] * weights
        goal = (1 - rules.shape_return) * shares / shares.sum()
        goal += rules.shape_return * fixed.shape.weights
        moved = weights + rules.shape_rate * (goal - weights)
        return xp.where(xp.isfinite(moved), moved, weights), (weights,)

    weights, (earlier,) = xp.scan(step, state.shape_weights, len(z))
    return weights, earlier
