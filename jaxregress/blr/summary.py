"""A square root of the data's weighted outer products, accurate in float32."""

import math
from functools import partial, reduce
from itertools import combinations_with_replacement
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import cho_solve, solve_triangular
from jax.typing import ArrayLike, DTypeLike

from jaxregress._runtime import xp_jax as xp
from jaxregress._runtime.precision import highest_precision
from jaxregress._runtime.tiling import Tiling
from jaxregress.core import head

TILE_ROWS = 4096  # enough for full-speed products, in constant memory
FEW_ROWS = 1024  # up to here, QR is as quick as the Gram matrix and its checks
MAX_INFLATION = 300.0
"""A Gram matrix multiplies rounding errors by its variance inflation factors. Past this, use QR."""

_GRAM_TILE_CELLS = 2**18  # narrow rows come in longer tiles, up to a megabyte
_SAMPLE_ROWS = 256  # for the rough fit, beside two for each feature
_ROUGH_RIDGE = 1e-4  # keeps that fit's Cholesky factor finite in float32


class Summary(NamedTuple):
    """factor' factor = A' W A, for the rows A = [1, features - centre, targets - centre].

    The factor is upper triangular, but its tangents are not. So use it only in ways that depend on
    factor' factor alone.
    """

    centre: Array  # (in_features + outputs,), near the weighted mean
    factor: Array  # square, of size 1 + in_features + outputs
    rows: Array  # how many of positive weight, faded by forgetting

    @property
    def weight(self) -> Array:
        """The rows' total weight."""
        return jnp.sum(self.factor[..., 0] ** 2, axis=-1)

    def factor_about(self, centre: Array) -> Array:
        """The factor of the same rows, measured from another centre."""
        return self.factor + self.factor[:, :1] * jnp.pad(self.centre - centre, (1, 0))

    def of_output(self, inputs: int, output: Array) -> "Summary":
        """The same rows, with only one of their targets. The factor is no longer square."""
        centre = jnp.append(self.centre[:inputs], self.centre[inputs + output])
        columns = self.factor[:, : 1 + inputs], self.factor[:, 1 + inputs + output, None]
        return Summary(centre, jnp.concatenate(columns, axis=1), self.rows)

    def faded(self, forgetting: ArrayLike) -> "Summary":
        """The summary with each row's weight multiplied by `forgetting`."""
        return Summary(self.centre, self.factor * jnp.sqrt(forgetting), self.rows * forgetting)


def empty(columns: int, dtype: DTypeLike) -> Summary:
    """The summary of no rows, with this many features and targets."""
    zeros = partial(jnp.zeros, dtype=dtype)
    return Summary(zeros(columns), zeros((columns + 1, columns + 1)), zeros(()))


@jax.custom_jvp
def triangularise(rows: Array) -> Array:
    """R such that R' R = rows' rows."""
    return jnp.linalg.qr(rows, mode="r")


@triangularise.defjvp
@highest_precision
def _triangularise_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # QR's own derivative divides by R's diagonal, which is NaN at deficient rank. Q' dA is not
    # triangular, but it gives R' R the right derivative at every rank.
    q, r = jnp.linalg.qr(primals[0])
    return r, q.T @ tangents[0]


def pooled_centre(*parts: Summary) -> Array:
    """The weighted mean of all the parts' rows. No result depends on it, so it has no gradient."""
    parts = jax.lax.stop_gradient(parts)
    total = sum(part.weight for part in parts)
    total = jnp.where(total > 0, total, 1)
    centres = (
        part.weight / total * part.centre + part.factor[0, 0] / total * part.factor[0, 1:]
        for part in parts
    )
    return reduce(jnp.add, centres)


def combine(*parts: Summary) -> Summary:
    """The summary of all the parts' rows. Their factors may have any numbers of rows."""
    centre = pooled_centre(*parts)
    stacked = jnp.concatenate([part.factor_about(centre) for part in parts])
    return Summary(centre, triangularise(stacked), reduce(jnp.add, (part.rows for part in parts)))


def usable_outputs(features: Array, targets: Array, weights: Array) -> Array:
    """Which targets can be learnt, (rows, outputs). A NaN costs only its own output the row."""
    sound = jnp.isfinite(features).all(axis=1) & ~jnp.isinf(targets).any(axis=1)
    return (sound & jnp.isfinite(weights) & (weights > 0))[:, None] & ~jnp.isnan(targets)


def usable(features: Array, targets: Array, weights: Array) -> Array:
    """Which rows can be learnt whole."""
    return usable_outputs(features, targets, weights).all(axis=1)


def as_rows(features: Array, targets: Array, weights: Array) -> Summary:
    """A few rows as a summary for `combine`: centred and weighted, but not yet triangular."""
    keep = usable(features, targets, weights)
    values = jnp.where(keep[:, None], jnp.concatenate([features, targets], axis=1), 0)
    root = jnp.where(keep, jnp.sqrt(jnp.where(keep, weights, 1)), 0)[:, None]
    total = jnp.sum(root**2)
    # The mean is taken about the heaviest row, so that a constant column centres to exactly 0.
    anchor = values[jnp.argmax(root)]
    shift = jnp.sum((values - anchor) * (root**2 / jnp.where(total > 0, total, 1)), axis=0)
    centre = jax.lax.stop_gradient(anchor + shift)
    factor = jnp.concatenate([root, root * (values - centre)], axis=1)
    return Summary(centre, factor, jnp.zeros((), factor.dtype))


def add_rows(
    summary: Summary, features: Array, targets: Array, weights: Array
) -> tuple[Summary, Array]:
    """Add rows, but not to the count. Also return how many were skipped as not finite."""
    columns = len(summary.factor)
    if len(features) <= max(FEW_ROWS, 2 * columns):
        skipped = _skipped(features, targets, weights).astype(summary.factor.dtype)
        return combine(summary, as_rows(features, targets, weights)), skipped
    batch, skipped = _summarise(features, targets, weights)
    first = batch._replace(rows=summary.rows)
    return jax.lax.cond(summary.weight > 0, lambda: combine(summary, batch), lambda: first), skipped


def _skipped(features: Array, targets: Array, weights: Array) -> Array:
    return jnp.sum(~usable(features, targets, weights) & (weights != 0))


def _tile(tiling: Tiling, tile: Array, *arrays: Array) -> list[Array]:
    """A tile of (features, targets, weights). Rows that an earlier tile held have weight 0."""
    features, targets, weights = (tiling.take(tile, array) for array in arrays)
    return [features, targets, jnp.where(tiling.fresh(tile), weights, 0)]


@jax.custom_jvp
def _summarise(features: Array, targets: Array, weights: Array) -> tuple[Summary, Array]:
    """Many rows in constant memory: by a Gram matrix if that proves accurate, else by QR."""
    quick, accurate = _by_gram(features, targets, weights)
    tiling = Tiling.of(len(features), TILE_ROWS)

    def add(i: Array, carry: tuple[Summary, Array]) -> tuple[Summary, Array]:
        # QR wants column-major data. Passing the chunk through a flat vector stops XLA from
        # transposing a copy of the whole input for it.
        chunk = _tile(tiling, i, features, targets, weights)
        chunk = [jax.lax.optimization_barrier(a.reshape(-1)).reshape(a.shape) for a in chunk]
        return combine(carry[0], as_rows(*chunk)), carry[1] + _skipped(*chunk)

    def by_qr() -> tuple[Summary, Array]:
        # `vmap` runs both sides of a `cond`; a loop of no trips keeps this side free there too.
        start = jax.tree.map(jnp.zeros_like, (quick, quick.rows))
        return jax.lax.fori_loop(0, jnp.where(accurate, 0, tiling.tiles), add, start)

    return jax.lax.cond(accurate, lambda: (quick, quick.rows), by_qr)


@_summarise.defjvp
@highest_precision
def _summarise_jvp(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[object, object]:
    def at_once(*arrays: Array) -> tuple[Summary, Array]:
        rows = as_rows(*arrays)
        skipped = _skipped(*arrays).astype(rows.factor.dtype)
        return rows._replace(factor=triangularise(rows.factor)), skipped

    return jax.jvp(at_once, primals, tangents)


def _by_gram(features: Array, targets: Array, weights: Array) -> tuple[Summary, Array]:
    """The Cholesky factor of the centred Gram matrix, and whether it can be trusted.

    Targets that the features explain well would make the matrix ill-conditioned, so a rough fit to
    a sample of the rows is taken off them first and put back into the factor afterwards.
    """
    rows, width = features.shape
    stride = max(1, rows // (_SAMPLE_ROWS + 2 * width))
    sample = as_rows(features[::stride], targets[::stride], weights[::stride])
    slopes = _rough_slopes(sample.factor[:, 1:], width)
    tiling = Tiling.of(rows, max(TILE_ROWS, _GRAM_TILE_CELLS // width))
    bounds = head.column_blocks(xp, width)

    def products(i: Array) -> list[Array]:
        x, y, w = _tile(tiling, i, features, targets, weights)
        root = jax.lax.optimization_barrier(jnp.sqrt(w))[:, None]  # once a row, not once a cell
        blocks = [(x[:, a:b] - sample.centre[a:b]) * root for a, b in bounds]
        fitted = sum(block @ slopes[a:b] for block, (a, b) in zip(blocks, bounds, strict=True))
        residual = (y - sample.centre[width:]) * root - fitted
        return _block_products([*blocks, jnp.concatenate([root, residual], axis=1)])

    def add(i: Array, sums: list[Array]) -> list[Array]:
        return jax.tree.map(jnp.add, sums, products(i))

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(products, 0))
    gram = _assemble_gram(jax.lax.fori_loop(0, tiling.tiles, add, zeros))
    columns = len(gram)
    ones_first = np.r_[width, :width, width + 1 : columns]
    gram = gram[ones_first][:, ones_first]
    scale, factor = _scaled_cholesky(gram, ridge=0.0)
    inverse = solve_triangular(factor, jnp.eye(columns, dtype=factor.dtype))
    accurate = jnp.all(xp.squared_norm(inverse) < MAX_INFLATION) & jnp.isfinite(scale).all()
    factor = factor * scale
    factor = factor.at[:, 1 + width :].add(factor[:, 1 : 1 + width] @ slopes)
    return sample._replace(factor=factor), accurate


def _block_products(blocks: list[Array]) -> list[Array]:
    """The upper blocks of A' A, for the matrix A with these blocks of columns."""
    return [a.T @ b for a, b in combinations_with_replacement(blocks, 2)]


def _assemble_gram(products: list[Array]) -> Array:
    """The whole of A' A from `_block_products`."""
    blocks = range(math.isqrt(2 * len(products)))
    upper = dict(zip(combinations_with_replacement(blocks, 2), products, strict=True))
    rows = [[upper[i, j] if i <= j else upper[j, i].T for j in blocks] for i in blocks]
    return jnp.concat([jnp.concat(row, axis=1) for row in rows], axis=0)


def _scaled_cholesky(gram: Array, ridge: float) -> tuple[Array, Array]:
    """The columns' norms, and the upper factor of their correlations (dead ones count as unit)."""
    scale = jnp.sqrt(jnp.diag(gram))
    inverse = jnp.where(scale > 0, 1 / scale, 0)
    correlation = gram * inverse * inverse[:, None]
    correlation = jnp.where(jnp.eye(len(gram), dtype=bool), 1 + ridge, correlation)
    return scale, jax.lax.linalg.cholesky(correlation.T, symmetrize_input=False).T


def _rough_slopes(sample: Array, width: int) -> Array:
    """A ridge fit of the centred sample's targets to its first `width` columns."""
    x = sample[:, :width]
    y = sample[:, width:]
    scale, factor = _scaled_cholesky(x.T @ x, ridge=_ROUGH_RIDGE)
    inverse = jnp.where(scale > 0, 1 / scale, 0)[:, None]
    return inverse * cho_solve((factor, False), inverse * (x.T @ y))
