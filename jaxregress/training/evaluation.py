"""Judge a model's variables: its validation scores, and whether its training blew up."""

import inspect
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import special, stats

from jaxregress import metrics
from jaxregress._runtime.tiling import map_tiles
from jaxregress.losses import beta_nll, gaussian_nll, student_t_nll
from jaxregress.training.adapters import Adapter, Variables
from jaxregress.training.rows import Rows, Subset, weights_like
from jaxregress.training.step import Loss, Objective, moments

COVERAGE = 0.9
TRACKED = "loss", "rmse", "nll"  # after each epoch

_TILE_ROWS = 4096  # bounds the activations that scoring holds at once,
_TILE_CELLS = 2**20  # as does this, of the inputs
_PROBE_ROWS = 256  # enough to see a fit that is many times worse
_EXPLODED_RMSE = 10  # times the untrained net's; no run that is learning comes near
_EXPLODED_STD = 1000


def predict(model: Adapter, variables: Variables, x: Any) -> tuple[Array, Array]:
    """The model's mean and log-variance in evaluation mode, of one shape, in bounded memory."""
    leaves, tree = jax.tree.flatten(x)

    def tile(*leaves: Array) -> list[Array]:
        inputs = jax.tree.unflatten(tree, leaves)
        output, _ = model.apply(*model.split(variables), inputs, jax.random.key(0), training=False)
        return jnp.broadcast_arrays(*moments(output))

    mean, log_var = map_tiles(tile, *leaves, most=tile_rows(x))
    return mean, log_var


def tile_rows(x: Any) -> int:
    """How many rows of these inputs to run at once."""
    cells = sum(leaf.size // max(len(leaf), 1) for leaf in jax.tree.leaves(x))
    return min(_TILE_ROWS, max(_TILE_CELLS // max(cells, 1), 1))


def family(loss: Loss) -> tuple[str | None, Any]:
    """The distribution whose NLL a loss is, "gaussian" or "t", with any degrees of freedom."""
    function = loss
    while isinstance(function, partial):
        function = function.func
    if function is student_t_nll:
        return "t", inspect.signature(loss).parameters["df"].default
    return "gaussian" if function in (beta_nll, gaussian_nll) else None, None


def score_names(loss: Loss) -> tuple[str, ...]:
    """A loss that is not one of ours gets no score that assumes a distribution."""
    return ("loss", "rmse", "nll", "crps", "coverage")[: None if family(loss)[0] else 2]


def score(
    objective: Objective, variables: Variables, rows: Rows, *, tracked: bool = False
) -> dict[str, Array]:
    """Validation metrics. `loss` is at beta 0, since beta-NLL's value rewards low variance."""
    mean, log_var = predict(objective.model, variables, rows.x)
    _, y, weights = rows
    losses = objective.losses(mean, log_var, y, 0.0)
    scores = {
        "loss": metrics.average(losses, weights_like(losses, weights)),
        "rmse": metrics.rmse(mean, y, weights=weights),
    }
    name, df = family(objective.loss)
    scale = jnp.exp(log_var / 2)
    if name == "gaussian":
        scores["nll"] = metrics.nll(mean, scale, y, weights=weights)
        if not tracked:
            scores["crps"] = metrics.crps(mean, scale, y, weights=weights)
            scores["coverage"] = metrics.coverage(
                *metrics.interval(mean, scale, COVERAGE), y, weights=weights
            )
    elif name == "t":
        scores["nll"] = metrics.average(-stats.t.logpdf(y, df, mean, scale), weights)
        if not tracked:
            crps, needed = _student_t((y - mean) / scale, jnp.asarray(df, mean.dtype))
            scores["crps"] = metrics.average(scale * crps, weights)
            scores["coverage"] = metrics.average(jnp.heaviside(COVERAGE - needed, 1.0), weights)
    return scores


def _student_t(z: Array, df: Array) -> tuple[Array, Array]:
    """The CRPS at each error (Jordan, Krüger and Lerch 2019), and the coverage that holds it."""
    needed = 1 - special.betainc(df / 2, 0.5, df / (df + z**2))
    spread = jnp.exp(special.betaln(0.5, df - 0.5) - 2 * special.betaln(0.5, df / 2)) * df**0.5
    crps = abs(z) * needed + 2 * (stats.t.pdf(z, df) * (df + z**2) - spread) / (df - 1)
    return jnp.where(df > 1, crps, jnp.nan), needed


def exploded(
    model: Adapter, before: Variables, after: Variables, rows: Rows, subset: Subset | None
) -> Array:
    """Whether training made the fit far worse than it was at the start.

    The losses clip the log-variance, so a run that blows up often stays finite.
    """
    length = rows.length if subset is None else len(subset.rows)
    index = jnp.arange(min(_PROBE_ROWS, tile_rows(rows.x), length))
    x, y, weights = rows.take(index if subset is None else subset.rows[index % subset.size])
    untrained = metrics.rmse(predict(model, before, x)[0], y, weights=weights)
    mean, log_var = predict(model, after, x)
    typical_std = jnp.exp(metrics.average(log_var, weights) / 2)
    scale = untrained + 1  # an untrained net's own std is about 1
    missed = metrics.rmse(mean, y, weights=weights) > _EXPLODED_RMSE * scale
    return missed | (typical_std > _EXPLODED_STD * scale)
