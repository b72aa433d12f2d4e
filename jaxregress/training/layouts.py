"""Where each run of a sweep belongs, what it was validated on, and which model it trained."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxregress.core.migration import Record
from jaxregress.training import adapters, grids, stored
from jaxregress.training.grids import Axis
from jaxregress.training.rows import Rows
from jaxregress.training.runs import Attached, Run


class HeldOut(NamedTuple):
    """The rows that the runs were scored on, in NumPy."""

    rows: Rows
    folds: list[np.ndarray] | None  # which of them each fold validated on
    validation_ratio: float | None
    flat: bool  # whether the targets came as (rows,)

    def by_fold(self) -> Iterator[tuple[tuple[int, ...], Rows]]:
        """Each fold's place among the runs, and its rows."""
        if self.folds is None:
            yield (), self.rows
        for fold, index in enumerate(self.folds or ()):
            yield (fold,), jax.tree.map(lambda leaf, index=index: leaf[index], self.rows)


class Layout(NamedTuple):
    """The runs of a sweep: each fold, setting and seed, in that order."""

    axes: tuple[Axis, ...]  # the grid's, the betas and the learning rates
    seeds: tuple[int, ...]
    held_out: HeldOut | None

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the runs."""
        folds = self.held_out and self.held_out.folds
        return (
            *([len(folds)] if folds else []),
            *(len(a.values) for a in self.axes),
            len(self.seeds),
        )

    def names(self) -> Iterator[tuple[Any, ...]]:
        """For each run: its fold, its label on each axis, and its seed."""
        for index in np.ndindex(self.shape):
            fold, *setting, seed = (0, *index)[-2 - len(self.axes) :]
            yield (
                fold,
                *(a.labels[at] for a, at in zip(self.axes, setting, strict=True)),
                self.seeds[seed],
            )

    def write(self) -> Record:
        """As part of a file."""
        axes = [
            {
                "name": a.name,
                "owner": a.owner,
                "labels": a.labels,
                "values": a.without_code().values,
            }
            for a in self.axes
        ]
        held_out = self.held_out and {
            "rows": stored.write_tree(tuple(self.held_out.rows)),
            "folds": self.held_out.folds,
            "validation_ratio": self.held_out.validation_ratio,
            "flat": self.held_out.flat,
        }
        return {"axes": axes, "seeds": self.seeds, "held_out": held_out}

    @classmethod
    def read(cls, record: Record) -> "Layout":
        """The inverse of `write`."""
        axes = tuple(
            Axis(a["name"], grids.frozen(a["values"]), grids.frozen(a["labels"]), a["owner"])
            for a in record["axes"]
        )
        held = record["held_out"]
        held_out = held and HeldOut(
            Rows(*stored.read_tree(held["rows"])),
            held["folds"],
            held["validation_ratio"],
            held["flat"],
        )
        return cls(axes, tuple(record["seeds"]), held_out)


@dataclass(frozen=True)
class Models:
    """The user's model, from which that of each setting is built when it is needed."""

    model: Any
    _built: dict[tuple[int, ...], Attached] = field(default_factory=dict)

    def attached(self, axes: tuple[Axis, ...], setting: tuple[int, ...]) -> Attached | None:
        """The model of the setting at these positions; None if a part is known only by name."""
        own = [(a, at) for a, at in zip(axes, setting, strict=True) if "model" in (a.owner, a.name)]
        if any(a.values[at] == grids.CODE for a, at in own):
            return None
        key = tuple(at for _, at in own)
        if key not in self._built:
            fields = {a.name.rpartition(".")[2]: a.values[at] for a, at in own}
            model = fields.pop("model", self.model)
            if adapters.is_factory(model):
                self._built[key] = Attached.of(partial(model, **fields))
            else:
                adapter, variables = adapters.adapt(model)
                self._built[key] = Attached.adapted(
                    adapter.with_fields(fields) if fields else adapter, variables
                )
        return self._built[key]


def stack(outcomes: list[Any], shape: tuple[int, ...]) -> tuple[Run, dict[str, np.ndarray]]:
    """Each run's `(run, metrics)` in arrays with these leading axes. Whatever one lacks is NaN."""
    blank = Run(None, {}, np.int32(0), np.int32(0), np.False_), {}  # type: ignore[arg-type, var-annotated]
    runs, metrics = zip(*(outcome or blank for outcome in outcomes), strict=True)

    def stacked(*leaves: Any) -> np.ndarray:
        return np.stack(leaves).reshape(shape + np.shape(leaves[0]))

    def filled(records: Any) -> dict[str, np.ndarray]:
        columns = {}
        for name in dict.fromkeys(name for record in records for name in record):
            longest = max((record[name] for record in records if name in record), key=np.size)
            column = np.full((len(records), np.size(longest)), np.nan, longest.dtype)
            for row, record in zip(column, records, strict=True):
                row[: np.size(record.get(name, ()))] = record.get(name, ())
            columns[name] = column.reshape(shape + np.shape(longest))
        return columns

    forms = [
        jax.tree.flatten(jax.tree.map(lambda a: f"{a.dtype}{a.shape}", run.variables))
        for run in runs
    ]
    if all(form == forms[0] for form in forms):
        variables = jax.tree.map(stacked, *(run.variables for run in runs))
    else:
        variables = np.fromiter((run.variables for run in runs), object).reshape(shape)
    counts = (stacked(*(run[field] for run in runs)) for field in range(2, len(Run._fields)))
    return Run(variables, filled([run.history for run in runs]), *counts), filled(metrics)  # type: ignore[arg-type]
