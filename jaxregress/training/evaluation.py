"""Judge a model's variables: its validation scores, and whether its training blew up."""

import jax.numpy as jnp
from jax import Array

from jaxregress import metrics
from jaxregress._runtime.tiling import map_tiles
from jaxregress.training.rows import Rows, Subset
from jaxregress.training.step import Objective, Variables

_TILE_ROWS = 4096  # bounds the activations that scoring holds at once
_PROBE_ROWS = 256  # enough to see a fit that is many times worse
_EXPLODED_RMSE = 10  # times the untrained net's; no run that is learning comes near
_EXPLODED_STD = 1000


def predict(objective: Objective, variables: Variables, x: Array) -> tuple[Array, Array]:
    """The model's mean and log-variance, of one shape, in bounded memory."""

    def tile(x: Array) -> list[Array]:
        return jnp.broadcast_arrays(*objective.predict(variables, x))

    mean, log_var = map_tiles(tile, x, most=_TILE_ROWS)
    return mean, log_var


def score(objective: Objective, variables: Variables, rows: Rows) -> dict[str, Array]:
    """Validation metrics. `loss` is at beta 0, since beta-NLL's value rewards low variance."""
    mean, log_var = predict(objective, variables, rows.x)
    std = jnp.exp(log_var / 2)
    y = rows.y
    weights = rows.weights
    lower, upper = metrics.interval(mean, std, 0.9)
    return {
        "loss": metrics.average(objective.losses(mean, log_var, y, 0.0), weights),
        "rmse": metrics.rmse(mean, y, weights=weights),
        "nll": metrics.nll(mean, std, y, weights=weights),
        "crps": metrics.crps(mean, std, y, weights=weights),
        "coverage": metrics.coverage(lower, upper, y, weights=weights),
    }


def exploded(
    objective: Objective, before: Variables, after: Variables, rows: Rows, subset: Subset | None
) -> Array:
    """Whether training made the fit far worse than the untrained net's.

    The losses clip the log-variance, so a run that blows up often stays finite.
    """
    index = jnp.arange(min(_PROBE_ROWS, len(rows.x if subset is None else subset.rows)))
    x, y, weights = rows.take(index if subset is None else subset.rows[index % subset.size])
    untrained = metrics.rmse(objective.predict(before, x)[0], y, weights=weights)
    mean, log_var = objective.predict(after, x)
    typical_std = jnp.exp(metrics.average(jnp.broadcast_to(log_var, y.shape), weights) / 2)
    scale = untrained + 1  # an untrained net's own std is about 1
    missed = metrics.rmse(mean, y, weights=weights) > _EXPLODED_RMSE * scale
    return missed | (typical_std > _EXPLODED_STD * scale)
