"""Data that do not fit in memory: a loader's batches, stacked into chunks for the compiled loop."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxregress.training.rows import Rows, check_rows, row_shapes

CHUNK_BATCHES = 64  # enough that a call costs little beside its steps,
CHUNK_BYTES = 2**24  # unless they would take more memory than this


class Chunk(NamedTuple):
    """Batches of one shape, on a new first axis."""

    rows: Rows
    real: np.ndarray  # (batches,): how many rows of each are no padding


class Source:
    """Anything that gives `(x, y)` or `(x, y, weights)` again in each epoch."""

    def __init__(self, batches: Any, epochs: int) -> None:
        if (
            not callable(batches)
            and not isinstance(batches, Iterable)
            and not hasattr(batches, "__getitem__")
        ):
            raise TypeError(
                f"batches must be a loader or a generator function, got {type(batches).__name__}"
            )
        if isinstance(batches, Iterator) and epochs > 1:
            raise ValueError(
                "batches is an iterator, which one epoch would use up; pass the generator function "
                "itself, a loader or a list"
            )
        self._batches = batches
        rest = self._open()
        self.first = _owned(_first_of(rest))
        self._opened: Iterator[Rows] | None = chain([self.first], rest)

    def chunks(self) -> Iterator[Chunk]:
        """One epoch. A short batch is padded, and any other change of shape starts a new chunk."""
        batches, self._opened = self._opened or self._open(), None
        chunk = None
        filled = 0
        for batch in chain([_first_of(batches)], batches):
            if chunk is not None and (filled == len(chunk.real) or not _fits(batch, chunk)):
                yield chunk
                chunk = None
            if chunk is None:
                chunk = _empty(batch, max(batch.length, self.first.length))
                filled = 0
            _put(batch, chunk, filled)
            filled += 1
        assert chunk is not None
        yield chunk

    def _open(self) -> Iterator[Rows]:
        again = (
            self._batches
            if isinstance(self._batches, Iterable) or not callable(self._batches)
            else self._batches()
        )
        for batch in again:
            if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
                raise ValueError(
                    f"each batch must be (x, y) or (x, y, weights), got {type(batch).__name__}"
                )
            x, y, *weights = batch
            yield check_rows("a batch's", x, y, weights[0] if weights else None, xp=np)


def _first_of(batches: Iterator[Rows]) -> Rows:
    if (first := next(batches, None)) is None:
        raise ValueError("batches gave no batch for an epoch")
    return first


def _owned(batch: Rows) -> Rows:
    """A copy, since a loader may fill the same arrays again."""
    return jax.tree.map(np.array, batch)


def _fits(batch: Rows, chunk: Chunk) -> bool:
    one = jax.tree.map(lambda leaf: leaf[0], chunk.rows)
    alike = all(
        np.can_cast(a.dtype, b.dtype, "same_kind")
        for a, b in zip(*map(jax.tree.leaves, (batch, one)), strict=False)
    )
    return alike and batch.length <= one.length and row_shapes(batch) == row_shapes(one)


def _empty(batch: Rows, length: int) -> Chunk:
    row_bytes = sum(leaf[0].nbytes for leaf in jax.tree.leaves(batch))
    count = int(np.clip(CHUNK_BYTES // (length * row_bytes), 1, CHUNK_BATCHES))

    def stack(leaf: np.ndarray) -> np.ndarray:
        return np.zeros((count, length, *leaf.shape[1:]), jax.dtypes.canonicalize_dtype(leaf.dtype))

    return Chunk(jax.tree.map(stack, batch), np.zeros(count, np.int32))


def _put(batch: Rows, chunk: Chunk, position: int) -> None:
    """Padding repeats the real rows, so that batch statistics stay near theirs."""
    chunk.real[position] = batch.length
    for stack, leaf in zip(*map(jax.tree.leaves, (chunk.rows, batch)), strict=True):
        stack[position] = leaf if len(leaf) == stack.shape[1] else np.resize(leaf, stack.shape[1:])
