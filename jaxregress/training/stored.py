"""The files of runs and sweeps. They share the model file's envelope, and hold no code."""

from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxregress._runtime import container
from jaxregress._runtime.files import PathLike, replacing
from jaxregress.core.migration import Record
from jaxregress.training import trees

FORMAT = 2  # 1 was that of 0.1's sweep folders


def save(path: PathLike, kind: str, contents: Any) -> None:
    """Write a file of some kind, atomically."""
    data = container.pack({"kind": kind, "contents": contents}, FORMAT)
    with replacing(path) as scratch:
        scratch.write_bytes(data)


def load(path: PathLike, kind: str) -> Any:
    """The contents of a file, which must be of this kind."""
    with Path(path).open("rb") as file:
        document, _ = container.unpack(file, str(path), FORMAT, kind)
    if document.get("kind") != kind:
        raise ValueError(f"{path} holds a {document.get('kind', 'model')}, not a {kind}")
    return document["contents"]


def write_tree(tree: Any) -> Any:
    """A pytree as a document. Containers are tagged, so that each comes back as it was."""
    return _written(trees.plain(tree))


def _written(tree: Any) -> Record | None:
    if tree is None:
        return None
    if isinstance(tree, dict):
        return {"keys": list(tree), "dict": [_written(value) for value in tree.values()]}
    if isinstance(tree, list | tuple):
        return {type(tree).__name__: [_written(value) for value in tree]}
    array = np.asarray(tree)
    if array.dtype.kind == "V":  # bfloat16 and its like, which NumPy's safetensors cannot read
        return {"bits": array.view(f"u{array.itemsize}"), "dtype": array.dtype.name}
    return {"values": array}


def read_tree(record: Record | None) -> Any:
    """The inverse of `write_tree`, in plain containers and NumPy arrays."""
    if record is None:
        return None
    if "dict" in record:
        return dict(zip(record["keys"], map(read_tree, record["dict"]), strict=True))
    for kind in (list, tuple):
        if kind.__name__ in record:
            return kind(map(read_tree, record[kind.__name__]))
    return record["bits"].view(jnp.dtype(record["dtype"])) if "bits" in record else record["values"]
