"""Whether this library has set JAX running, for work that NumPy can do too.

Starting JAX takes seconds and claims a GPU, and its threads do not survive `fork`.
"""

import os

_started_in: set[int] = set()  # process numbers; a forked child inherits its parent's


def note_jax_started() -> None:
    """Call this before running JAX."""
    _started_in.add(os.getpid())


def jax_is_running() -> bool:
    """Whether JAX is at hand, with its cost of starting paid."""
    return _started_in == {os.getpid()}


def jax_would_hang() -> bool:
    """Whether this process was forked from one in which JAX was running."""
    return bool(_started_in - {os.getpid()})
