"""The conjugate head from a float64 Gram matrix: the sum of w a a' over rows a = [x, 1, y]."""

from typing import NamedTuple

from jaxregress.core import Array, Namespace, head
from jaxregress.core.evidence import Spectrum

CHUNK_ROWS = 2048
_PINNED = 1e100  # a prior precision that holds a weight at 0


class Cholesky(NamedTuple):
    """The posterior of a group of outputs that share their noise."""

    factor: Array  # upper triangular: factor' factor is the precision of the weights of [x, 1]
    projected: Array  # factor @ mean', (in_features + 1, outputs)


def accumulate(
    xp: Namespace, gram: Array, forgetting: float, x: Array, y: Array, weights: Array | None
) -> Array:
    """forgetting * gram, plus these rows. Rows of weight 0 add nothing, even if NaN."""

    def weighted(columns: Array, rows: slice) -> Array:
        columns = xp.astype(columns, gram.dtype)
        if weights is None:
            return columns
        root = weights[rows, None] ** 0.5
        return xp.where(root != 0, columns * root, 0.0)

    if len(x) <= 256:
        rows = weighted(xp.concat([xp.append_ones(x), y], axis=1), slice(None))
        return xp.addmm(gram, rows.T, rows, beta=forgetting)
    bounds, sums = head.column_blocks(x.shape[1]), None
    for first in range(0, len(x), CHUNK_ROWS):
        chunk = slice(first, first + CHUNK_ROWS)
        blocks = [x[chunk, start:stop] for start, stop in bounds]
        blocks.append(xp.concat([xp.ones_like(y[chunk, :1]), y[chunk]], axis=1))
        products = head.block_products([weighted(block, chunk) for block in blocks])
        sums = products if sums is None else [a + b for a, b in zip(sums, products, strict=True)]
    return forgetting * gram + head.assemble_gram(xp, sums or [])


def prior_gram(xp: Namespace, prior_mean: Array, inputs: int, precision: float) -> Array:
    """The prior in the layout of the data's Gram matrix, so that one Cholesky solves the head.

    Without an intercept, the weight of the ones is pinned at 0. The targets' own block does not
    affect the posterior; it is made large to keep the sum positive definite.
    """
    outputs, width = prior_mean.shape
    gram = _PINNED * xp.eye_like(prior_mean, inputs + 1 + outputs)
    gram[:width, :width] = precision * xp.eye_like(prior_mean, width)
    gram[inputs + 1 :, :width] = precision * prior_mean
    gram[:width, inputs + 1 :] = precision * prior_mean.T
    return gram


def factorise(
    xp: Namespace, gram: Array, prior: Array, noise_variance: float, size: int, jitter: float
) -> Cholesky:
    """Factorise prior + gram / noise_variance, whose first `size` columns are [x, 1].

    Only if rounding has left it indefinite is `jitter` added, growing until it suffices.
    """
    joint = xp.add(prior, gram, alpha=1 / noise_variance)
    factor = xp.cholesky_or_none(joint)
    for growth in range(40) if factor is None else ():
        extra = (jitter + 1e-16 * joint.diagonal()) * 4.0**growth
        if (factor := xp.cholesky_or_none(joint + xp.diag(extra))) is not None:
            break
    if factor is None:
        raise RuntimeError("the posterior precision is not positive definite; the state is damaged")
    return Cholesky(factor[:size, :size], factor[:size, size:])


def moments(xp: Namespace, post: Cholesky, x: Array) -> tuple[Array, Array]:
    """The mean and epistemic variance of a few rows, without inverting the factor."""
    whitened = xp.solve_triangular(post.factor, xp.append_ones(x), upper=True, left=False)
    return whitened @ post.projected, xp.squared_norm(whitened)


def invert(xp: Namespace, groups: list[Cholesky], centre: Array, noise: Array) -> head.Factored:
    """The posterior as matrices to multiply by, about `centre`."""
    identity = xp.eye_like(centre, len(centre) + 1)
    roots = xp.stack([xp.solve_triangular(g.factor, identity, upper=True) for g in groups])
    roots[:, -1] += centre @ roots[:, :-1]
    weights = xp.concat([(r @ g.projected).T for r, g in zip(roots, groups, strict=True)], axis=0)
    return head.Factored(centre, weights, roots, noise)


def spectrum(xp: Namespace, gram: Array, prior_mean: Array, inputs: int) -> Spectrum:
    width, ones = prior_mean.shape[1], inputs
    design, cross = gram[:width, :width], gram[:width, ones + 1 :]
    moved = cross - design @ prior_mean.T  # Phi' (y - Phi prior_mean)
    total = gram.diagonal()[ones + 1 :] - ((cross + moved) * prior_mean.T).sum(axis=0)
    eigenvalues, vectors = xp.eigh(design)
    reached = eigenvalues > 1e-14 * eigenvalues[-1]
    eigenvalues = eigenvalues[reached]
    energy = (vectors[:, reached].T @ moved) ** 2 / eigenvalues[:, None]
    residual = xp.clip(total - energy.sum(axis=0), 0.0)
    return Spectrum(
        xp.pad_rows(eigenvalues, len(eigenvalues) + 1),
        xp.concat([energy, residual[None]], axis=0),
        gram[ones, ones],
    )
