"""Read the runs of a sweep folder that release 0.1 wrote.

Each file holds raw bytes, numbered in the order of a run's leaves, so only the call that wrote them
can tell their shapes.
"""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy

from jaxregress.training.runs import Run

_HISTORY = "loss", "val_loss", "val_nll", "val_rmse"
_METRICS = 5  # they follow a validated run's leaves


def read_runs(folder: Path, count: int, like: Run) -> list[Run | None]:
    """Each of a sweep's runs that the folder has, given the shapes of one as it is today."""
    files = [folder / f"run-{number:06d}.safetensors" for number in range(count)]
    refusal = ValueError(
        f"{folder} was written for other data or settings; give this sweep an empty folder"
    )
    if not set(folder.glob(f"run-{'[0-9]' * 6}.safetensors")) <= set(files):
        raise refusal
    try:
        return [_read(file, like) if file.exists() else None for file in files]
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise refusal from error


def _read(file: Path, like: Run) -> Run:
    validated = len(like.history) > 1
    history = dict.fromkeys(_HISTORY if validated else _HISTORY[:1], like.history["loss"])
    shapes, tree = jax.tree.flatten(like._replace(history=history))
    arrays = safetensors.numpy.load_file(file)
    if len(arrays) != len(shapes) + _METRICS * validated:
        raise ValueError("it has another number of arrays")
    leaves: list[Any] = [
        arrays[str(i)].view(s.dtype).reshape(s.shape) for i, s in enumerate(shapes)
    ]
    run = jax.tree.unflatten(tree, leaves)
    return run._replace(history={name: np.asarray(run.history[name]) for name in like.history})
