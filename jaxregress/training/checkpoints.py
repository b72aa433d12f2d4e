"""The folder in which a sweep keeps its finished runs."""

import hashlib
import re
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from jax.experimental import multihost_utils

from jaxregress._runtime.files import PathLike, replacing
from jaxregress.core.migration import check_format

FORMAT = 1
_MANIFEST = "sweep.txt"  # the title and the format, then a line for each accepted fingerprint
_TITLE = "jaxregress sweep"


class RunFolder:
    """One safetensors file for each finished run, and a manifest that says whose they are.

    Of several processes only the first touches the folder, so it need not be shared.
    """

    def __init__(
        self,
        path: PathLike,
        job: Any,
        shared: Any,
        inputs: list[Any],
        *,
        joint: bool,
        vouched: bool,
    ) -> None:
        self.path = Path(path)
        self.joint = joint
        self.owner = not joint or jax.process_index() == 0
        program, shapes = jax.make_jaxpr(job, return_shape=True)(shared, inputs[0])
        self.shapes, self.tree = jax.tree.flatten(shapes)
        fingerprint = _fingerprint(program, shared, inputs)
        claimed = self.owner and self._claim(fingerprint, len(inputs), vouched)
        if not self._agree(np.array(claimed)):
            raise ValueError(
                f"{self.path} was written for other data or settings, or by other versions of JAX "
                "or jaxregress. If this is the very call that wrote it, pass vouch=True; otherwise "
                "give this sweep an empty folder"
            )
        self.finished = self._agree(
            np.array([self.owner and self._file(run).exists() for run in range(len(inputs))])
        )

    def save(self, run: int, result: Any) -> None:
        """Keep a finished run's result."""
        if self.owner:
            leaves = enumerate(jax.tree.leaves(result))
            arrays = {str(i): np.frombuffer(leaf.tobytes(), np.uint8) for i, leaf in leaves}
            with replacing(self._file(run)) as scratch:
                scratch.write_bytes(safetensors.numpy.save(arrays))

    def load(self, run: int) -> Any:
        """A finished run's result."""
        leaves = (
            self._read(run) if self.owner else [np.zeros(a.shape, a.dtype) for a in self.shapes]
        )
        if leaves is None:
            raise ValueError(f"{self._file(run)} is damaged; delete it to redo it")
        return jax.tree.unflatten(self.tree, self._agree(leaves))

    def _read(self, run: int) -> list[np.ndarray] | None:
        """The run's arrays, or None unless the file holds just those that this sweep makes."""
        try:
            arrays = safetensors.numpy.load_file(self._file(run))
            leaves = [
                arrays[str(i)].view(like.dtype).reshape(like.shape)
                for i, like in enumerate(self.shapes)
            ]
        except (safetensors.SafetensorError, KeyError, ValueError):
            return None
        return leaves if len(leaves) == len(arrays) else None

    def _file(self, run: int) -> Path:
        return self.path / f"run-{run:06d}.safetensors"

    def _claim(self, fingerprint: str, runs: int, vouched: bool) -> bool:
        """Whether the folder is this sweep's, or could be made so."""
        accepted = self._accepted()
        if fingerprint in accepted:
            return True
        files = set(self.path.glob("run-*.safetensors"))
        if accepted or files:
            ours = [run for run in range(runs) if self._file(run) in files]
            if not (vouched and len(ours) == len(files) and all(map(self._read, ours))):
                return False
        self.path.mkdir(parents=True, exist_ok=True)
        with replacing(self.path / _MANIFEST) as scratch:
            scratch.write_text("\n".join([f"{_TITLE} {FORMAT}", *accepted, fingerprint, ""]))
        return True

    def _accepted(self) -> list[str]:
        manifest = self.path / _MANIFEST
        if not manifest.exists():
            return []
        title, *fingerprints = manifest.read_text().splitlines() or [""]
        version = title.removeprefix(_TITLE).strip()
        check_format(str(manifest), int(version) if version.isdecimal() else version, FORMAT)
        return fingerprints

    def _agree(self, value: Any) -> Any:
        return multihost_utils.broadcast_one_to_all(value) if self.joint else value


def _fingerprint(program: Any, *inputs: Any) -> str:
    """Hash the traced program and its inputs, so a change inside a model or optimiser counts."""
    digest = hashlib.sha256(re.sub(r"0x[0-9a-f]+", "", str(program)).encode())
    for leaf in jax.tree.leaves((program.consts, inputs)):
        digest.update(np.ascontiguousarray(leaf).view(np.uint8).data)
    return digest.hexdigest()
