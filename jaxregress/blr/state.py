"""The head's state: a summary of the data, with the prior and the noise beside it."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxregress._runtime.arrays import as_array
from jaxregress._runtime.precision import working_dtype
from jaxregress.blr.summary import Summary, empty
from jaxregress.core import checks
from jaxregress.core.head import MIN_PRIOR_SCALE

_MOST_SPARE_CELLS = 2**22  # each update copies the room for gaps; past this, that would show


class Gaps(NamedTuple):
    """For each output, along a first axis: the rows that had it, and lacked another output."""

    settled: Summary
    recent: Summary


class State(NamedTuple):
    """A summary of the data, apart from the prior and the noise. Change those with `_replace`.

    Attributes:
        skipped: How many rows were left out for a NaN, an infinity or a negative weight.
        prior_mean: (out_features, width); the width counts the intercept, which comes last.
        prior_precision: In the shape that `init` was given.
        noise_variance: One number, or (out_features,).
        prior_factors: What `tune` multiplies `prior_precision` by, to give each output its own
            prior and to set the intercept free: (out_features, width), or (1, width).
    """

    settled: Summary  # of the rows that had every output
    recent: Summary
    pending: Array  # updates that `recent` holds
    skipped: Array
    prior_mean: Array
    prior_precision: Array
    prior_scale: Array  # what `forget_prior` has left of the prior
    noise_variance: Array
    prior_factors: ArrayLike = 1.0
    gaps: Gaps | None = None
    other_rows: ArrayLike = 0.0  # those of weight 0, and those with gaps
    precision_weights: ArrayLike = False

    @property
    def count(self) -> Array:  # type: ignore[override]  # a tuple has a method of this name
        """The rows seen, faded by forgetting, without those skipped."""
        return self.settled.rows + self.recent.rows + self.other_rows

    @property
    def output_weight(self) -> Array:
        """The faded sum of the weights of the rows that had each output, (out_features,)."""
        return self._each_output(sum(part.weight[..., None] for part in self[:2]), "weight")

    @property
    def total_weight(self) -> Array:
        """The sum of the rows' weights, faded by forgetting, for the output that had the most."""
        return self.output_weight.max(axis=-1)

    @property
    def observations(self) -> Array:
        """How many observations each output's rows stand for, (out_features,)."""
        rows = self._each_output(sum(part.rows[..., None] for part in self[:2]), "rows")
        return jnp.where(jnp.expand_dims(self.precision_weights, -1), rows, self.output_weight)

    def _each_output(self, complete: Any, name: str) -> Array:
        own = sum(getattr(part, name) for part in self.gaps or ())
        return complete + own + jnp.zeros(self.out_features, complete.dtype)

    @property
    def out_features(self) -> int:
        """The number of targets in a row."""
        return self.prior_mean.shape[-2]

    @property
    def in_features(self) -> int:
        """The number of features in a row."""
        return self.recent.centre.shape[-1] - self.out_features

    @property
    def fit_intercept(self) -> bool:
        """Whether the last weight is an intercept."""
        return self.prior_mean.shape[-1] > self.in_features

    @property
    def effective_prior_precision(self) -> Array:
        """The prior precision that `tune` and `forget_prior` have left, (out_features, width)."""
        factors = jax.lax.stop_gradient(self.prior_factors) * jnp.ones_like(self.prior_mean)
        return self.prior_precision * factors * jnp.maximum(self.prior_scale, MIN_PRIOR_SCALE)

    @property
    def separable(self) -> bool:
        """Whether the shapes allow each output its own covariance."""
        factors = jnp.broadcast_shapes(*map(jnp.shape, (self.prior_precision, self.prior_factors)))
        return bool(self.gaps or jnp.size(self.noise_variance) > 1 or math.prod(factors[:-1]) > 1)

    @property
    def has_gaps(self) -> Array:
        """Whether any row that was learnt lacked an output."""
        return jnp.asarray(sum(part.weight.sum(axis=-1) for part in self.gaps or ()) > 0)

    def parts_of(self, output: Array) -> list[Summary]:
        """The summaries that hold one output's rows.

        Args:
            output: Its number.

        Returns:
            Summaries of the features and that output alone.
        """
        own = [jax.tree.map(lambda leaf: leaf[output], part) for part in self.gaps or ()]
        return [part.of_output(self.in_features, output) for part in self[:2]] + own


def init(
    in_features: int,
    out_features: int = 1,
    *,
    fit_intercept: bool = True,
    prior_mean: ArrayLike = 0.0,
    prior_precision: ArrayLike = 1.0,
    noise_variance: ArrayLike = 1.0,
    precision_weights: bool = False,
    missing_outputs: bool | None = None,
    dtype: DTypeLike = float,
) -> State:
    """A head with no data, and the prior N(prior_mean, 1 / prior_precision) on each weight.

    Args:
        in_features: The number of features in a row.
        out_features: The number of targets in a row.
        fit_intercept: Add a last weight for a column of ones. Until `tune` sets it free, it has
            the same prior as the others.
        prior_mean: A number, (width,) or (out_features, width); the width counts the intercept.
        prior_precision: The inverse of each weight's prior variance: a number, (width,),
            (out_features, 1) or (out_features, width).
        noise_variance: A number, or one for each output.
        precision_weights: Take a row of weight 3 for one observation with a third of the noise
            variance, and not for three copies. The posterior is the same; `tune`, `log_evidence`
            and the noise that `stream` predicts differ.
        missing_outputs: Keep room for rows that lack some outputs, which takes
            out_features * width^2 numbers twice over. By default there is room up to 4 million.
            Outside `jit` it is also made when such a row first comes.
        dtype: What rows are cast to; by default JAX's default float.

    Returns:
        A `State`.
    """
    checks.count("in_features", in_features)
    checks.count("out_features", out_features)
    shape = out_features, in_features + fit_intercept
    mean, precision, noise = map(as_array, (prior_mean, prior_precision, noise_variance))
    for name, array, allowed in (
        ("prior_mean", mean, [(), (1,), shape[1:], shape]),
        ("prior_precision", precision, [(), shape[1:], (out_features, 1), shape]),
        ("noise_variance", noise, [(), shape[:1]]),
    ):
        if array.shape not in allowed:
            raise ValueError(f"{name} must have a shape in {allowed}, got {array.shape}")
        if name != "prior_mean" and isinstance(array, np.ndarray):
            checks.positive(name, array.min())
            checks.positive(name, array.max())
    if missing_outputs is None:
        missing_outputs = out_features * shape[1] ** 2 <= _MOST_SPARE_CELLS
    layout = in_features, shape, working_dtype(dtype), missing_outputs and out_features > 1
    return _init(mean, precision, noise, precision_weights, *layout)


@partial(jax.jit, static_argnums=(4, 5, 6, 7))
def _init(
    mean: Array,
    precision: Array,
    noise: Array,
    precision_weights: Array,
    inputs: int,
    shape: tuple[int, int],
    dtype: Any,
    room: bool,
) -> State:
    cast = partial(jnp.array, dtype=dtype)
    nothing = empty(inputs + shape[0], dtype)
    state = State(
        settled=nothing,
        recent=nothing,
        pending=jnp.int32(0),
        skipped=jnp.int32(0),
        prior_mean=jnp.broadcast_to(cast(mean), shape),
        prior_precision=cast(precision),
        prior_scale=cast(1),
        noise_variance=cast(noise),
        prior_factors=jnp.ones((shape[0] if room or noise.ndim else 1, shape[1]), dtype),
        other_rows=cast(0),
        precision_weights=jnp.bool(precision_weights),
    )
    return with_room_for_gaps(state) if room else state


def with_room_for_gaps(state: State) -> State:
    """The same head, able to learn rows that lack some outputs."""
    if state.gaps:
        return state
    one = empty(state.in_features + 1, state.prior_mean.dtype)
    each = jax.tree.map(
        lambda leaf: jnp.zeros_like(leaf, shape=(state.out_features, *leaf.shape)), one
    )
    return state._replace(gaps=Gaps(each, each))
