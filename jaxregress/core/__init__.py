"""Each formula, once, for both frameworks.

Functions take an array namespace `xp` as their first argument: `jaxregress.xp` for JAX,
`torch_compat.xp` for torch. Nothing here imports either framework.
"""

from typing import Any, TypeAlias

Array: TypeAlias = Any
"""An array of whichever framework `xp` belongs to."""

Namespace: TypeAlias = Any
"""A module that spells the operations in `jaxregress.xp`."""
