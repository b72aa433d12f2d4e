"""The folder in which a sweep keeps its finished runs."""

import hashlib
import re
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from jax.experimental import multihost_utils

from jaxregress.files import PathLike, replacing

FORMAT = "jaxregress sweep 1"
_MANIFEST = "sweep.txt"


class RunFolder:
    """One safetensors file for each finished run, and a manifest that says whose they are.

    Of several processes only the first touches the folder, so it need not be shared.
    """

    def __init__(self, path: PathLike, job: Any, shared: Any, inputs: list[Any], joint: bool):
        self.path, self.joint = Path(path), joint
        self.owner = not joint or jax.process_index() == 0
        program, shapes = jax.make_jaxpr(job, return_shape=True)(shared, inputs[0])
        self.shapes, self.tree = jax.tree.flatten(shapes)
        manifest = f"{FORMAT}\n{_fingerprint(program, shared, inputs)}\n"
        if not self._agree(np.array(self.owner and self._claim(manifest))):
            raise ValueError(
                f"{self.path} was written for other data or settings, or by other versions of JAX "
                "or jaxregress; give this sweep an empty folder"
            )
        self.finished = self._agree(
            np.array([self.owner and self._file(run).exists() for run in range(len(inputs))])
        )

    def save(self, run: int, result: Any) -> None:
        if self.owner:
            leaves = enumerate(jax.tree.leaves(result))
            arrays = {str(i): np.frombuffer(leaf.tobytes(), np.uint8) for i, leaf in leaves}
            with replacing(self._file(run)) as scratch:
                scratch.write_bytes(safetensors.numpy.save(arrays))

    def load(self, run: int) -> Any:
        leaves = [np.zeros(like.shape, like.dtype) for like in self.shapes]
        if self.owner:
            try:
                arrays = safetensors.numpy.load_file(self._file(run))
                leaves = [
                    arrays[str(i)].view(a.dtype).reshape(a.shape) for i, a in enumerate(leaves)
                ]
            except (safetensors.SafetensorError, KeyError, ValueError) as error:
                raise ValueError(f"{self._file(run)} is damaged; delete it to redo it") from error
        return jax.tree.unflatten(self.tree, self._agree(leaves))

    def _file(self, run: int) -> Path:
        return self.path / f"run-{run:06d}.safetensors"

    def _claim(self, manifest: str) -> bool:
        file = self.path / _MANIFEST
        if file.exists():
            return file.read_text() == manifest
        if any(self.path.glob("run-*.safetensors")):
            return False
        self.path.mkdir(parents=True, exist_ok=True)
        with replacing(file) as scratch:
            scratch.write_text(manifest)
        return True

    def _agree(self, value: Any) -> Any:
        return multihost_utils.broadcast_one_to_all(value) if self.joint else value


def _fingerprint(program: Any, *inputs: Any) -> str:
    """Hash the traced program and its inputs, so a change inside a model or optimiser counts."""
    digest = hashlib.sha256(re.sub(r"0x[0-9a-f]+", "", str(program)).encode())
    for leaf in jax.tree.leaves((program.consts, inputs)):
        digest.update(np.ascontiguousarray(leaf).view(np.uint8).data)
    return digest.hexdigest()
