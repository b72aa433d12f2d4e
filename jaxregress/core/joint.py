"""What a conjugate head says about several rows, or several outputs, together."""

from jaxregress.core import Array, Namespace, head
from jaxregress.core.head import Factored


def covariance(xp: Namespace, post: Factored, features: Array) -> Array:
    """Phi S Phi': the covariance of the function's values at these rows, (outputs, rows, rows)."""
    whitened = (features - post.centre) @ post.root[:, :-1] + post.root[:, -1:]
    return xp.tile(whitened @ whitened.mT, (len(post.weights) // len(post.root), 1, 1))


def sample_functions(post: Factored, features: Array, normals: Array) -> Array:
    """Turn standard normals (n, outputs, width) into the function's values, (n, rows, outputs)."""
    weights = head.sample(post.weights, post.root, normals)
    return ((features - post.centre) @ weights[..., :-1].mT) + weights[:, None, :, -1]


def noise_covariance(xp: Namespace, scatter: Array, rows: Array, noise: Array) -> Array:
    """The noise's covariance between outputs, (outputs, outputs).

    Its correlations are the residuals', counted with one more row that has none, so that the
    result is positive definite however few the rows are.

    Args:
        xp: The array library.
        scatter: The weighted sum of the residuals' outer products.
        rows: How many rows that sum holds.
        noise: Each output's noise variance, which is the diagonal.
    """
    squares = scatter.diagonal()
    seen = squares > 0
    scale = seen * (noise / xp.where(seen, squares, 1.0)) ** 0.5
    shared = scatter * scale * scale[:, None] * (rows / (rows + 1))
    return xp.add_diagonal(shared, noise - shared.diagonal())
