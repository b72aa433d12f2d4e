"""Each formula, once, for NumPy, JAX and torch.

Functions take an array namespace `xp` as their first argument; `namespace` says what it must
offer. Nothing here imports JAX or torch.
"""

from jaxregress.core.namespace import Array, EagerNamespace, Namespace

__all__ = ["Array", "EagerNamespace", "Namespace"]
