"""The conjugate head from a float64 Gram matrix: the sum of w a a' over rows a = [x, 1, y].

These functions write into their own temporary arrays, so `xp` is torch or NumPy, never JAX.
"""

from typing import NamedTuple

import numpy as np
import scipy  # its submodules load on first use

from jaxregress.core import Array, EagerNamespace, head, sizes, xp_numpy

CHUNK_ROWS = 4096  # rows widened to float64 at a time: enough for full-speed products
FEW_ROWS = 256  # up to here, one plain product beats any cutting into blocks
_PINNED = 1e100  # a prior precision that holds a weight at 0
_ROUNDING = 1e-16  # of float64, relative
_JITTER_GROWTH = 4.0
_JITTER_TRIES = 40  # by the last, the jitter is far above the diagonal itself
_UNREACHED = 1e-14  # an eigenvalue below this share of their sum is only rounding
_LEAST_WEIGHT = 1e-300


class Cholesky(NamedTuple):
    """The posterior of a group of outputs that share their rows, noise and prior."""

    factor: Array  # upper triangular: factor' factor is the precision of the weights of [x, 1]
    projected: Array  # factor @ mean', (in_features + 1, outputs)


def accumulate(
    xp: EagerNamespace, gram: Array, forgetting: float, x: Array, y: Array, weights: Array | None
) -> Array:
    """forgetting * gram, plus these rows. Rows of weight 0 add nothing, even if NaN."""
    total, inputs = x.shape
    buffer_rows = total if total <= FEW_ROWS else min(sizes.round_up(total, 2), CHUNK_ROWS)
    buffer = xp.ones_matrix(gram, buffer_rows)

    def fill(chunk: slice, length: int) -> Array:
        rows = buffer[:length]
        rows[:, :inputs] = x[chunk]
        rows[:, inputs + 1 :] = y[chunk]
        if weights is not None:
            rows[:, inputs] = 1
            rows[weights[chunk] == 0] = 0
            rows *= weights[chunk, None] ** 0.5
        return rows

    if total <= FEW_ROWS:
        rows = fill(slice(None), total)
        return forgetting * gram + rows.T @ rows
    gram = forgetting * gram
    for chunk in sizes.chunks(total, CHUNK_ROWS):
        length = chunk.stop - chunk.start
        even = sizes.round_up(length, 2)
        fill(chunk, length)
        buffer[length:even] = 0
        # Two halves in one batched product keep two cores busy even when the matrix is narrow.
        halves = buffer[:even].reshape(2, -1, gram.shape[0])
        for start, stop in head.column_blocks(xp, gram.shape[0]):
            gram[:stop, start:stop] += (halves[..., :stop].mT @ halves[..., start:stop]).sum(axis=0)
    return xp.triu(gram) + xp.triu(gram, 1).T


def prior_gram(xp: EagerNamespace, prior_mean: Array, inputs: int, precision: Array) -> Array:
    """The prior in the layout of the data's Gram matrix, so that one Cholesky solves the head.

    Without an intercept, the weight of the ones is pinned at 0. The targets' own block does not
    affect the posterior; it is made large to keep the sum positive definite. `precision` is one
    number, or one for each weight.
    """
    outputs, width = prior_mean.shape
    gram = _PINNED * xp.eye_like(prior_mean, inputs + 1 + outputs)
    gram[:width, :width] = precision * xp.eye_like(prior_mean, width)
    gram[inputs + 1 :, :width] = precision * prior_mean
    gram[:width, inputs + 1 :] = (precision * prior_mean).T
    return gram


def factorise(
    xp: EagerNamespace, gram: Array, prior: Array, noise_variance: float, size: int, jitter: float
) -> Cholesky:
    """Factorise prior + gram / noise_variance, whose first `size` columns are [x, 1].

    Only if rounding has left it indefinite is `jitter` added, growing until it suffices.
    """
    joint = prior + gram * (1 / noise_variance)
    factor = xp.cholesky_or_none(joint)
    for growth in range(_JITTER_TRIES) if factor is None else ():
        extra = (jitter + _ROUNDING * joint.diagonal()) * _JITTER_GROWTH**growth
        if (factor := xp.cholesky_or_none(joint + xp.diag(extra))) is not None:
            break
    if factor is None:
        raise RuntimeError("the posterior precision is not positive definite; the state is damaged")
    return Cholesky(factor[:size, :size], factor[:size, size:])


def moments(xp: EagerNamespace, post: Cholesky, x: Array) -> tuple[Array, Array]:
    """The mean and epistemic variance of a few rows, without inverting the factor."""
    design = xp.ones_matrix(post.factor, x.shape[0])
    design[:, :-1] = x
    whitened = xp.divide_by_upper(design, post.factor)
    return whitened @ post.projected, xp.squared_norm(whitened)


def invert(
    xp: EagerNamespace, groups: list[Cholesky], centre: Array, noise: Array
) -> head.Factored:
    """The posterior as matrices to multiply by, about `centre`."""
    identity = xp.eye_like(centre, len(centre) + 1)
    roots = xp.stack([xp.divide_by_upper(identity, g.factor) for g in groups])
    roots[:, -1] += centre @ roots[:, :-1]
    weights = xp.concat([(r @ g.projected).T for r, g in zip(roots, groups, strict=True)], axis=0)
    return head.Factored(centre, weights, roots, noise)


def of_output(gram: Array, inputs: int, output: int) -> Array:
    """The Gram matrix of [x, 1] and one output."""
    columns = [*range(inputs + 1), inputs + 1 + output]
    return gram[columns][:, columns]


def spectrum(
    gram: np.ndarray, inputs: int, prior_mean: np.ndarray, pattern: np.ndarray, centred: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The `eigenvalues` and `energy` of an `evidence.Spectrum`, each (directions, outputs).

    A pivoted Cholesky factor, which torch lacks, first cuts the design down to its rank. That is
    quick when rows are few, and spares `eigh` the many equal eigenvalues on which it can fail.

    Args:
        gram: The data.
        inputs: The number of features.
        prior_mean: (outputs, weights), for the first weights of [x, 1].
        pattern: Their prior precisions, up to a factor.
        centred: Take the rows about their mean.
    """
    width = len(pattern)
    ones = inputs
    scale = pattern**-0.5
    rounding = _UNREACHED * (gram.diagonal()[:width] / pattern).sum()
    if centred:
        gram = gram - gram[:, ones, None] * means(xp_numpy, gram, inputs)
    design = gram[:width, :width]
    cross = gram[:width, ones + 1 :]
    moved = cross - design @ prior_mean.T  # Phi' (y - Phi prior_mean)
    total = gram.diagonal()[ones + 1 :] - ((cross + moved) * prior_mean.T).sum(axis=0)
    eigenvalues, energy = np.zeros((2, width + 1, len(total)))
    scaled = design * scale * scale[:, None]
    if scaled.diagonal().max() > rounding:
        factor, pivots, rank, _ = scipy.linalg.lapack.dpstrf(scaled, tol=rounding)
        factor = np.triu(factor[:rank])
        leading = (moved * scale[:, None])[pivots[:rank] - 1]
        along = xp_numpy.divide_by_upper(leading.T, factor[:, :rank]).T
        values, vectors = np.linalg.eigh(factor @ factor.T)
        eigenvalues[:rank] = np.maximum(values, 0)[:, None]
        energy[:rank] = (vectors.T @ along) ** 2
    energy[-1] = np.maximum(total - energy.sum(axis=0), 0)
    return eigenvalues, energy


def means(xp: EagerNamespace, gram: Array, inputs: int) -> Array:
    """The weighted mean of each column of [x, 1, y]; 0 without any rows."""
    return gram[inputs] / xp.clip(gram[inputs, inputs], _LEAST_WEIGHT, None)
