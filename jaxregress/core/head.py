"""The conjugate linear head, from its posterior on (Bishop 2006, section 3.3).

    precision = diag(prior_precision) + Phi' W Phi / noise_variance
    mean      = precision^-1 (prior_precision prior_mean + Phi' W y / noise_variance)

Phi holds the features, then a column of ones if there is an intercept. `jaxregress.blr` reaches
this posterior from a float32 square root of the data, `core.gram` from a float64 Gram matrix.
"""

from itertools import pairwise
from typing import NamedTuple, Self

from jaxregress.core import Array, Namespace

MIN_PRIOR_SCALE = 1e-6
"""`forget_prior` fades the prior no further, so an idle direction's variance stays finite."""

_MAX_BLOCKS = 8  # eight already skip 44% of a product, of the 50% that is idle
_BLOCK_ALIGNMENT = 16  # floats in the widest vector registers


class _Moments(NamedTuple):
    mean: Array
    std: Array
    epistemic_variance: Array
    aleatoric_variance: Array


class Prediction(_Moments):
    """Gaussian predictive moments, each of shape (rows, outputs).

    `_replace` keeps them consistent: `std` follows a new variance, and both variances are scaled
    to a new `std`.

    Attributes:
        mean: The predictive mean.
        std: The square root of the two variances' sum.
        epistemic_variance: The doubt about the weights, which more rows would shrink.
        aleatoric_variance: The noise.
    """

    __slots__ = ()

    @classmethod
    def from_parts(cls, mean: Array, epistemic: Array, aleatoric: Array) -> Self:
        """Build a prediction from its mean and the two parts of its variance.

        Args:
            mean: The predictive mean.
            epistemic: The doubt about the weights.
            aleatoric: The noise.

        Returns:
            A prediction with `std` worked out.
        """
        # The parts are kept: recovering a small one by subtraction would lose it.
        return cls(mean, (epistemic + aleatoric) ** 0.5, epistemic, aleatoric)

    @property
    def variance(self) -> Array:
        """The sum of the two variances."""
        return self.epistemic_variance + self.aleatoric_variance

    def _replace(self, **fields: Array) -> Self:
        mean, std, epistemic, aleatoric = super()._replace(**fields)
        growth = std**2 / (epistemic + aleatoric) if "std" in fields else 1
        return self.from_parts(mean, growth * epistemic, growth * aleatoric)

    __replace__ = _replace  # what `copy.replace` calls


class Factored(NamedTuple):
    """A posterior over the weights of the design [features - centre, 1].

    Centring keeps float32 predictions accurate far from the origin. Without an intercept the
    centre, and the weight of the ones, are 0. The outputs form one group, which shares a
    covariance, or else each is its own.
    """

    centre: Array  # (in_features,)
    weights: Array  # (outputs, in_features + 1)
    root: Array  # (groups, in_features + 1, width); the covariance is root @ root.T
    noise_variance: Array  # (1,) or (outputs,)


def column_blocks(xp: Namespace, width: int) -> list[tuple[int, int]]:
    """Bounds that cut a symmetric or triangular product into blocks, to skip its idle half."""
    blocks = max(1, min(width // xp.BLOCK_WIDTH, _MAX_BLOCKS))
    starts = [width * i // blocks // _BLOCK_ALIGNMENT * _BLOCK_ALIGNMENT for i in range(blocks)]
    return list(pairwise([*starts, width]))


def predictive_mean(post: Factored, centred: Array) -> Array:
    """The mean, (rows, outputs), at features from which the posterior's centre was taken."""
    return centred @ post.weights[:, :-1].T + post.weights[:, -1]


def epistemic_variance(xp: Namespace, root: Array, centred: Array, *, upper: bool) -> Array:
    """phi' S phi = |phi' root|^2 for one group. `upper` says that the root is triangular."""
    slopes = root[:-1]
    level = root[-1]
    variance = 0
    for start, stop in column_blocks(xp, root.shape[1]) if upper else [(0, len(root))]:
        whitened = centred[:, :stop] @ slopes[:stop, start:stop]
        whitened += level[start:stop]
        variance += xp.squared_norm(whitened)
    return variance


def uncentre(xp: Namespace, centre: Array, weights: Array, width: int) -> Array:
    """Turn weights of [features - centre, 1], along the last axis, into weights of Phi."""
    slopes = weights[..., :-1]
    intercept = weights[..., -1:] - (slopes * centre).sum(axis=-1, keepdims=True)
    return xp.concat([slopes, intercept], axis=-1)[..., :width]


def weight_mean(xp: Namespace, post: Factored) -> Array:
    """The posterior mean of Phi's weights: (outputs, width)."""
    return uncentre(xp, post.centre[..., None, :], post.weights, post.root.shape[-1])


def weight_root(xp: Namespace, post: Factored) -> Array:
    """A square root of the posterior covariance of Phi's weights: (groups, width, width)."""
    return uncentre(xp, post.centre[..., None, None, :], post.root.mT, post.root.shape[-1]).mT


def sample(mean: Array, root: Array, normals: Array) -> Array:
    """Turn standard normals (n, outputs, width) into draws with covariance root @ root.T."""
    return mean + (normals.swapaxes(0, 1) @ root.mT).swapaxes(0, 1)
