"""Whether this library has set JAX running, for work that NumPy can do too.

Starting JAX takes seconds and claims a GPU, and its threads do not survive `fork`.
"""

import os

_started_in: set[int] = set()  # process numbers; a forked child inherits its parent's
_PATIENCE_SECONDS = 2.0  # about what it takes to import JAX and compile one program
_spent_seconds = 0.0


def note_jax_started() -> None:
    """Call this before running JAX."""
    _started_in.add(os.getpid())


def jax_is_running() -> bool:
    """Whether JAX is at hand, with its cost of starting paid."""
    return _started_in == {os.getpid()}


def jax_would_hang() -> bool:
    """Whether this process was forked from one in which JAX was running."""
    return bool(_started_in - {os.getpid()})


def worth_starting(seconds: float) -> bool:
    """Whether to use JAX for work that would take NumPy this long.

    Short jobs do without it, until together they have cost what starting it would.
    """
    global _spent_seconds
    _spent_seconds += seconds
    return jax_is_running() or (_spent_seconds > _PATIENCE_SECONDS and not jax_would_hang())
