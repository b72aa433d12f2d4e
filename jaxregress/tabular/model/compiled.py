"""Run the model's own functions under JAX, in float64, where many rows repay the compilation."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from jaxregress._runtime import devices, padding, startup, xp_jax
from jaxregress._runtime.tiling import map_tiles
from jaxregress.core.adaptive import Observations

_PIECE_ROWS = 4096  # short enough that padding the last piece costs little
_TILE_ROWS = 256  # keeps all the nets' activations in the cache


def map_rows(function: Callable[..., Any], *whole: Any, rows: np.ndarray) -> Any:
    """`function(xp, *whole, rows)`, whose results have a row for each row, as NumPy arrays."""
    return _run(padding.map_rows, partial(_tiled(function), whole), rows)


def scan_rows(step: Callable[..., Any], state: Any, whole: Any, rows: Observations) -> Any:
    """`step(xp, state, whole, rows, real)`'s next state and results, as NumPy arrays."""

    def piece(state: Any, *arrays: Any) -> Any:
        *columns, real = arrays
        return _jitted(step)(state, whole, Observations(*columns), real)

    return _run(padding.scan_rows, piece, state, *rows)


def _run(driver: Callable[..., Any], *arguments: Any) -> Any:
    startup.note_jax_started()
    # On the CPU: the rows come one by one, and not every accelerator has float64.
    cpu = jax.local_devices(backend="cpu")[0]
    with devices.own_mesh(None), jax.default_device(cpu), jax.enable_x64(True):
        return jax.tree.map(np.asarray, driver(*arguments, most=_PIECE_ROWS))


@cache
def _jitted(step: Callable[..., Any]) -> Any:
    return jax.jit(partial(step, xp_jax))


@cache
def _tiled(function: Callable[..., Any]) -> Any:
    def over_tiles(whole: tuple[Any, ...], rows: jax.Array) -> Any:
        return map_tiles(partial(function, xp_jax, *whole), rows, most=_TILE_ROWS)

    return jax.jit(over_tiles)
