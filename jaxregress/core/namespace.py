"""What `core` asks of an array library, beyond operators and the arrays' own methods.

Three modules meet this contract: `jaxregress.core.xp_numpy`, `jaxregress._runtime.xp_jax` and
`torch_compat._xp`. Operations without a docstring mean what they mean in NumPy.
"""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

Array: TypeAlias = Any
"""An array of whichever library `xp` stands for."""


class Namespace(Protocol):
    """The operations that all three libraries offer."""

    BLOCK_WIDTH: int
    """Matrix products narrower than this lose more speed than skipping their zeros gains."""

    def amax(self, array: Array, axis: int, /) -> Array: ...
    def clip(self, array: Array, low: Any, high: Any, /) -> Array: ...
    def concat(self, arrays: list[Array], /, *, axis: int = 0) -> Array: ...
    def exp(self, array: Array, /) -> Array: ...
    def isfinite(self, array: Array, /) -> Array: ...
    def lgamma(self, array: Array, /) -> Array: ...
    def log(self, array: Array, /) -> Array: ...
    def log1p(self, array: Array, /) -> Array: ...
    def maximum(self, first: Array, second: Array, /) -> Array: ...
    def ones_like(self, array: Array, /) -> Array: ...
    def round(self, array: Array, /) -> Array: ...
    def stack(self, arrays: list[Array], /, *, axis: int = 0) -> Array: ...
    def tile(self, array: Array, repeats: tuple[int, ...], /) -> Array: ...
    def where(self, condition: Array, first: Array, second: Array, /) -> Array: ...
    def zeros_like(self, array: Array, /) -> Array: ...

    def add_diagonal(self, matrices: Array, diagonals: Array, /) -> Array:
        """Add to each matrix's diagonal. `matrices` may be overwritten."""

    def add_ratio(self, array: Array, numerator: Array, denominator: Array, /) -> Array:
        """array + numerator / denominator."""

    def epsilon(self, array: Array, /) -> float:
        """The relative rounding error of the array's dtype."""

    def pad_rows(self, array: Array, rows: int, /) -> Array:
        """Append rows of zeros, up to this many rows."""

    def positions(self, array: Array, /) -> Array:
        """The numbers of the array's rows: 0, 1, 2, ..."""

    def silu(self, array: Array, /) -> Array:
        """array * sigmoid(array). `array` may be overwritten."""

    def squared_norm(self, rows: Array, /) -> Array:
        """The sum of squares along the last axis."""

    def stop_gradient(self, array: Array, /) -> Array:
        """The same values, as constants."""

    def with_row(self, array: Array, index: Array, row: Array, /) -> Array:
        """A copy with one row replaced."""

    def cond(self, flag: Array, then: Callable[[], Any], otherwise: Callable[[], Any], /) -> Any:
        """The result of one of two functions; the other is not run."""

    def scan(self, step: Callable[[Any, Any], Any], carry: Any, length: int, /) -> Any:
        """Run `carry, arrays = step(carry, t)` for each t below `length`, which is at least 1.

        Returns:
            The last carry, and a tuple that stacks each of the arrays along a new first axis.
        """

    def while_loop(
        self, unfinished: Callable[[Any], Any], step: Callable[[Any], Any], carry: Any, /
    ) -> Any:
        """Repeat `carry = step(carry)` while `unfinished(carry)`."""


class EagerNamespace(Namespace, Protocol):
    """NumPy and torch, whose arrays can be written to and whose values can steer Python."""

    def astype(self, array: Array, dtype: Any, /) -> Array: ...
    def diag(self, vector: Array, /) -> Array: ...
    def triu(self, matrix: Array, diagonal: int = 0, /) -> Array: ...

    def cholesky_or_none(self, matrix: Array, /) -> Array | None:
        """The upper Cholesky factor, or None if the matrix is not positive definite."""

    def divide_by_upper(self, rows: Array, factor: Array, /) -> Array:
        """rows @ inverse(factor), for an upper triangular factor in float64."""

    def eye_like(self, array: Array, size: int, /) -> Array:
        """An identity matrix of the array's dtype, on its device."""

    def ones_matrix(self, like: Array, rows: int, /) -> Array:
        """Ones with the columns, dtype and device of `like`."""
