"""Pytrees by their paths: as plain containers, and fitted into another tree's structure."""

from typing import Any

import jax
import jax.numpy as jnp

_NAMED_PATHS = 3  # in a message


def plain(tree: Any) -> Any:
    """The same leaves under the same paths, in dicts, lists and tuples alone."""
    if tree is None or jax.tree_util.all_leaves([tree]):
        return tree
    if type(tree) in (list, tuple):
        return type(tree)(map(plain, tree))
    children, _ = jax.tree.flatten_with_path(tree, is_leaf=lambda node: node is not tree)
    return {_name(key): plain(child) for (key,), child in children}


def adopt(given: Any, like: Any, *, whole: bool) -> Any:
    """The given variables, in the structure and the dtypes of a model's own.

    Args:
        given: Any pytree whose paths are among those of `like`.
        like: The model's own variables.
        whole: Whether `given` must have them all. Otherwise the rest stay as in `like`.
    """
    arrays = _by_path(given)
    own = _by_path(like)
    unknown = [path for path in arrays if path not in own]
    missing = [path for path in own if path not in arrays]
    if unknown or (missing and (whole or not arrays)):
        problem = (
            f"have {_listed(unknown)}, which the model lacks"
            if unknown
            else f"lack {_listed(missing)}"
        )
        raise ValueError(f"the variables {problem}; the model has {_listed(list(own))}")
    for path, array in arrays.items():
        if jnp.shape(array) != jnp.shape(own[path]):
            raise ValueError(
                f"the variable {path} has shape {jnp.shape(array)}, but the model needs "
                f"{jnp.shape(own[path])}"
            )
    leaves = [
        jnp.asarray(arrays.get(path, leaf), jnp.result_type(leaf)) for path, leaf in own.items()
    ]
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def _by_path(tree: Any) -> dict[str, Any]:
    return {
        "/".join(str(_name(key)) for key in path): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _name(key: Any) -> Any:
    """What one step of a path names: a dict's key, an index, or an attribute."""
    return next(
        (getattr(key, kind) for kind in ("key", "idx", "name") if hasattr(key, kind)), str(key)
    )


def _listed(paths: list[str]) -> str:
    return ", ".join(paths[:_NAMED_PATHS]) + (", ..." if len(paths) > _NAMED_PATHS else "")
