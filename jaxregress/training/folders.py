"""A sweep's folder: a file for each finished run, and one that describes them all."""

import hashlib
import json
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxregress._runtime.files import PathLike
from jaxregress.training import grids, stored
from jaxregress.training.layouts import Layout
from jaxregress.training.runs import Run

MANIFEST = "sweep.safetensors"
OLD_MANIFEST = "sweep.txt"  # of format 1
_NAME_LETTERS = 24  # of a hash

Outcome = tuple[Run, dict[str, Any]]


class Identity(NamedTuple):
    """What a sweep's runs depend on, beside their settings and seeds."""

    call: dict[str, Any]  # the data's hash, and the arguments that are not varied
    programs: dict[str, str]  # for each setting, a hash of what its functions compute


class Folder:
    """A folder that is open for one sweep. Of several processes only the first touches it."""

    def __init__(self, path: PathLike, *, joint: bool) -> None:
        self.path = Path(path)
        self._joint = joint
        self._owner = not joint or jax.process_index() == 0

    def open(
        self,
        layout: Layout,
        identity: Identity,
        vouched: bool,
        old_runs: Callable[[], list[Outcome | None]],
    ) -> list[Outcome | None]:
        """Make this sweep part of the folder's, and return the runs that are finished already.

        Args:
            layout: The sweep's runs.
            identity: What they depend on.
            vouched: Whether the user has said that the functions are the same.
            old_runs: Reads the runs of a folder of format 1.
        """
        found: Any = None
        if self._owner:
            try:
                self._claim(layout, identity, vouched, old_runs)
                found = [_read_run(self.path, name) for name in layout.names()]
            except (ValueError, OSError) as error:
                found = error  # the other processes must hear of it too
        found = _broadcast(found) if self._joint else found
        if isinstance(found, Exception):
            raise found
        return found

    def save(self, name: tuple[Any, ...], outcome: Outcome) -> None:
        """Keep a finished run."""
        if self._owner:
            run, metrics = outcome
            stored.save(
                _file(self.path, name),
                "run",
                stored.write_tree(run._asdict() | {"metrics": metrics}),
            )

    def _claim(
        self,
        layout: Layout,
        identity: Identity,
        vouched: bool,
        old_runs: Callable[[], list[Outcome | None]],
    ) -> None:
        programs = identity.programs
        call = json.loads(json.dumps(identity.call))
        if (self.path / MANIFEST).exists():
            record = stored.load(self.path / MANIFEST, "sweep folder")
            if differing := [name for name in call if call[name] != record["call"].get(name)]:
                raise self._refusal(f"its {differing[0]} was not the same. Give")
            if not vouched and any(record["programs"].get(k, v) != v for k, v in programs.items()):
                raise self._refusal(_UNLESS_VOUCHED)
            programs = record["programs"] | programs
            layout = _joined(Layout.read(record["layout"]), layout)
        elif (self.path / OLD_MANIFEST).exists():
            if not vouched:
                raise self._refusal(_UNLESS_VOUCHED)
            for name, outcome in zip(layout.names(), old_runs(), strict=True):
                if outcome:
                    self.save(name, outcome)
        elif any(self.path.glob("run-*.safetensors")):
            raise self._refusal(f"it has lost its {MANIFEST}. Give")
        self.path.mkdir(parents=True, exist_ok=True)
        stored.save(
            self.path / MANIFEST,
            "sweep folder",
            {"call": call, "programs": programs, "layout": layout.write()},
        )

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"{self.path} was written for other data or settings: {reason} this sweep an empty "
            "folder"
        )


_UNLESS_VOUCHED = (
    "its model, optimiser or loss computed something else, or ran under other versions of JAX or "
    "jaxregress. If they are the very same, pass vouch=True; otherwise give"
)


def read(path: PathLike) -> tuple[Layout, list[Outcome | None]]:
    """All the runs that any call has put in a folder."""
    folder = Path(path)
    if not (folder / MANIFEST).exists() and (folder / OLD_MANIFEST).exists():
        raise ValueError(
            f"{folder} is from 0.1; repeat the call that wrote it once, with vouch=True"
        )
    layout = Layout.read(stored.load(folder / MANIFEST, "sweep folder")["layout"])
    return layout, [_read_run(folder, name) for name in layout.names()]


def spelt(labels: Any) -> str:
    """Labels as text, in which 1 and 1.0 are the same."""

    def even(label: Any) -> Any:
        if isinstance(label, tuple):
            return list(map(even, label))
        return int(label) if isinstance(label, float) and label.is_integer() else label

    return json.dumps(even(labels))


def _file(folder: Path, name: tuple[Any, ...]) -> Path:
    return (
        folder
        / f"run-{hashlib.sha256(spelt(name).encode()).hexdigest()[:_NAME_LETTERS]}.safetensors"
    )


def _read_run(folder: Path, name: tuple[Any, ...]) -> Outcome | None:
    file = _file(folder, name)
    if not file.exists():
        return None
    try:
        fields = stored.read_tree(stored.load(file, "run"))
    except ValueError as error:
        raise ValueError(f"{error}; delete it to redo it") from error
    metrics = fields.pop("metrics")
    return Run(**fields), metrics


def _joined(earlier: Layout, later: Layout) -> Layout:
    """With the values of both along each axis."""
    axes = []
    for old, new in zip(earlier.axes, later.axes, strict=True):
        values = dict(zip(old.labels + new.labels, old.values + new.values, strict=True))
        axes.append(grids.Axis(new.name, tuple(values.values()), tuple(values), new.owner))
    return Layout(tuple(axes), tuple(dict.fromkeys(earlier.seeds + later.seeds)), later.held_out)


def _broadcast(value: Any) -> Any:
    """The first process's value, in all the processes of this one program."""
    data = np.frombuffer(pickle.dumps(value), np.uint8)
    size = int(multihost_utils.broadcast_one_to_all(np.int32(len(data))))
    return pickle.loads(
        np.asarray(multihost_utils.broadcast_one_to_all(np.resize(data, size)), np.uint8).tobytes()
    )
