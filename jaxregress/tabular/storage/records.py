"""Today's format: a writer and a reader for each record of a model file.

The names in these dicts are the format; the classes are free to change. A reader ignores keys that
it does not know, and reads a key that was added later with `get` and a default.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxregress.core.adaptive import stored
from jaxregress.core.migration import Record
from jaxregress.predictive.calibration import Calibration
from jaxregress.predictive.links import LogLink, RankLink
from jaxregress.predictive.shapes import Family, Shape
from jaxregress.predictive.sharing import Memory
from jaxregress.predictive.support import Bound, Support
from jaxregress.predictive.tilts import Tilt
from jaxregress.tables.table import DATE, Kind, Meaning, Schema, Table
from jaxregress.tabular.model import seen
from jaxregress.tabular.model.categories import Category, Effects
from jaxregress.tabular.model.clock import Clock, Latest
from jaxregress.tabular.model.doubt import Doubt, Edges, Relations
from jaxregress.tabular.model.encoding import Date, Encoder, Scaling
from jaxregress.tabular.model.ensemble import Ensemble, Members, StandIn
from jaxregress.tabular.model.fitted import HeldOut, Model, Target
from jaxregress.tabular.model.kernel import Blend, Kernel, KernelHead
from jaxregress.tabular.model.network import Dense, Net, Waves
from jaxregress.tabular.model.targets import TargetScale
from jaxregress.tabular.model.tracking import Adaptation, Rules, Strays


class Commands(NamedTuple):
    """What the command line remembers from one command to the next."""

    time: Meaning | None = None  # the column that orders the rows
    last_update: str | None = None  # a hash of the rows that were learnt last
    window: seen.Window = seen.NOTHING  # with a time column, the latest rows learnt


class Contents(NamedTuple):
    """All that a file holds."""

    parameters: dict[str, Any]  # the constructor's
    model: Model
    commands: Commands
    notes: dict[Any, Any]  # the user's


class _Flat(NamedTuple):
    """A record of arrays and plain values, whose keys are spelt out here."""

    type: Any
    keys: str

    def write(self, value: Any) -> Record | None:
        return None if value is None else {key: getattr(value, key) for key in self.keys.split()}

    def read(self, record: Record | None) -> Any:
        if record is None:
            return None
        return self.type(**{key: _tuples(record[key]) for key in self.keys.split()})


_CALIBRATION = _Flat(Calibration, "level typical power trust floor low high")
_DATE = _Flat(Date, "position periods decimals")
_DENSE = _Flat(Dense, "kernel bias")
_EDGES = _Flat(Edges, "slopes costs powers margins sds")
_EFFECTS = _Flat(Effects, "means sds")
_FAMILY = _Flat(Family.of, "means sds nodes")
_HELD_OUT = _Flat(HeldOut, "folds rows rmse nll coverage width")
_LATEST = _Flat(Latest, "time rows before")
_LOG_LINK = _Flat(LogLink, "offset knee_scales knee_limit highest_knee")
_RANK_LINK = _Flat(RankLink, "targets scores")
_BLEND = _Flat(Blend, "share level typical power trust offset")
_BOUND = _Flat(Bound, "value piled inferred margin")
_KERNEL = _Flat(Kernel, "rates smooth linear level")
_STRAYS = _Flat(Strays, "rows known pressure at values ends")
_TILT = _Flat(Tilt, "first bias second reach")
_MEANING = _Flat(Meaning, "name kind style unit zone declared left_out")
_MEMORY = _Flat(Memory, "common shares spans")
_RELATIONS = _Flat(Relations, "axes low high costs")
_RULES = _Flat(
    Rules,
    "trusted_rows head_start shape_rate shape_return log_gives_way "
    "stray_limit stray_memory highest_repeat mean_keeping",
)
_SCALING = _Flat(Scaling, "median spread centre scale low high clock has_gaps")
_WAVES = _Flat(Waves, "low high rates phases kernel")
_WINDOW = _Flat(seen.Window, "times hashes start")

_NET_FUNCTIONS = {"activation": "silu", "wave": "t * (1/2 - |t|)"}


def write_contents(contents: Contents) -> Record:
    """The document of a file."""
    model = contents.model
    return {
        "parameters": contents.parameters,
        "schema": _write_schema(model.schema),
        "targets": [_write_target(target) for target in model.targets],
        "flat": model.flat,
        "mean_weight": model.mean_weight,
        "clock": _write_clock(model.clock),
        "typical": None
        if model.typical is None
        else list(map(_write_column, model.typical.columns)),
        "commands": _write_commands(contents.commands),
        "notes": write_note(contents.notes),
    }


def read_contents(record: Record) -> Contents:
    """The contents of a document in today's format."""
    schema = _read_schema(record["schema"])
    typical = record["typical"]
    model = Model(
        schema=schema,
        typical=typical and Table(schema, list(map(_read_column, typical, schema.kinds))),
        targets=tuple(map(_read_target, record["targets"])),
        flat=record["flat"],
        mean_weight=record["mean_weight"],
        clock=_read_clock(record["clock"]),
    )
    parameters = {name: _tuples(value) for name, value in record["parameters"].items()}
    commands = _read_commands(record["commands"])
    return Contents(parameters, model, commands, _read_note(record["notes"]))


def _write_schema(schema: Schema) -> Record:
    columns = [_MEANING.write(meaning) for meaning in schema.columns]
    return {"columns": columns, "named": schema.named, "missing": schema.missing}


def _read_schema(record: Record) -> Schema:
    columns = tuple(map(_MEANING.read, record["columns"]))
    return Schema(columns, record["named"], tuple(record["missing"]))


def _write_column(values: np.ndarray) -> list[Any]:
    """Dates are in microseconds, and a missing value is None."""
    if values.dtype == DATE:
        return np.where(np.isnat(values), np.array(None), values.astype(np.int64)).tolist()
    return [None if value != value else value for value in values.tolist()]


def _read_column(values: list[Any], kind: Kind) -> np.ndarray:
    return np.array(values, Meaning("", kind).blank(0).dtype)


def _write_clock(clock: Clock | None) -> Record | None:
    if clock is None:
        return None
    return {
        "position": clock.position,
        "step": clock.step,
        "rows_per_step": clock.rows_per_step,
        "span": clock.span,
        "slack": clock.slack,
        "trained": _LATEST.write(clock.trained),
    }


def _read_clock(record: Record | None) -> Clock | None:
    if record is None:
        return None
    return Clock(
        position=record["position"],
        step=record["step"],
        rows_per_step=record["rows_per_step"],
        span=record["span"],
        slack=record["slack"],
        trained=_LATEST.read(record["trained"]),
    )


def _write_commands(commands: Commands) -> Record:
    return {
        "time": _MEANING.write(commands.time),
        "last_update": commands.last_update,
        "window": _WINDOW.write(commands.window),
    }


def _read_commands(record: Record) -> Commands:
    window = _WINDOW.read(record.get("window")) or seen.NOTHING
    return Commands(_MEANING.read(record["time"]), record["last_update"], window)


def _write_target(target: Target) -> Record:
    return {
        "meaning": _MEANING.write(target.meaning),
        "ensemble": _write_ensemble(target.ensemble),
        "adaptation": _write_adaptation(target.adaptation),
        "held_out": _HELD_OUT.write(target.held_out),
        "latest": _LATEST.write(target.latest),
    }


def _read_target(record: Record) -> Target:
    return Target(
        meaning=_MEANING.read(record["meaning"]),
        ensemble=_read_ensemble(record["ensemble"]),
        adaptation=_read_adaptation(record["adaptation"]),
        held_out=_HELD_OUT.read(record["held_out"]),
        latest=_LATEST.read(record["latest"]),
    )


def _write_ensemble(ensemble: Ensemble) -> Record:
    limits = ensemble.lowest_mean, ensemble.highest_mean
    return {
        "encoder": _write_encoder(ensemble.encoder),
        "target": _write_scale(ensemble.target),
        "members": _write_members(ensemble.members),
        "family": _FAMILY.write(ensemble.shape.family),
        "shape_weights": ensemble.shape.weights,
        "tilt": _TILT.write(ensemble.tilt),
        "bias": ensemble.bias,
        "mean_limits": [limit if math.isfinite(limit) else None for limit in limits],
        "projection": _DENSE.write(ensemble.projection),
        "rules": _RULES.write(ensemble.rules),
        "memory": _MEMORY.write(ensemble.memory),
        "doubt": _write_doubt(ensemble.doubt),
        "stand_ins": [
            {"units": each.units, "members": _write_members(each.members)}
            for each in ensemble.stand_ins
        ],
    }


def _read_ensemble(record: Record) -> Ensemble:
    lowest, highest = record["mean_limits"]
    return Ensemble(
        encoder=_read_encoder(record["encoder"]),
        target=_read_scale(record["target"]),
        members=_read_members(record["members"]),
        shape=Shape(_FAMILY.read(record["family"]), record["shape_weights"]),
        tilt=_TILT.read(record["tilt"]),
        bias=record["bias"],
        lowest_mean=-math.inf if lowest is None else lowest,
        highest_mean=math.inf if highest is None else highest,
        projection=_DENSE.read(record["projection"]),
        rules=_RULES.read(record["rules"]),
        memory=_MEMORY.read(record["memory"]),
        doubt=_read_doubt(record["doubt"]),
        stand_ins=tuple(
            StandIn(tuple(each["units"]), _read_members(each["members"]))
            for each in record["stand_ins"]
        ),
    )


def _write_scale(target: TargetScale) -> Record:
    support = target.support
    return {
        "centre": target.centre,
        "scale": target.scale,
        "link": _LOG_LINK.write(target.link) if target.is_logged else None,
        "ranks": None if target.is_logged else _RANK_LINK.write(target.link),
        "low": _BOUND.write(support.low) if math.isfinite(support.low.value) else None,
        "high": _BOUND.write(support.high) if math.isfinite(support.high.value) else None,
        "step": support.step,
        "step_inferred": support.step_inferred,
        "piles": support.piles,
        "pile_widths": support.widths,
        "edges": support.edges,
        "moved_edges": support.moved_edges,
    }


def _read_scale(record: Record) -> TargetScale:
    support = Support(
        low=_BOUND.read(record["low"]) or Bound(-math.inf),
        high=_BOUND.read(record["high"]) or Bound(math.inf),
        step=record["step"],
        step_inferred=record["step_inferred"],
        piles=record["piles"],
        widths=record["pile_widths"],
        edges=record["edges"],
        moved_edges=record["moved_edges"],
    )
    link = _LOG_LINK.read(record["link"]) or _RANK_LINK.read(record["ranks"])
    return TargetScale(record["centre"], record["scale"], link, support)


def _write_doubt(doubt: Doubt) -> Record:
    return {
        "unknown": doubt.unknown,
        "novelty": doubt.novelty,
        "edges": _EDGES.write(doubt.edges),
        "relations": _RELATIONS.write(doubt.relations),
        "allowed": doubt.allowed,
        "drift": doubt.drift,
        "most_logged": doubt.most_logged,
        "shape_weights": doubt.shape_weights,
    }


def _read_doubt(record: Record) -> Doubt:
    return Doubt(
        unknown=record["unknown"],
        novelty=record["novelty"],
        edges=_EDGES.read(record["edges"]),
        relations=_RELATIONS.read(record["relations"]),
        allowed=record["allowed"],
        drift=record["drift"],
        most_logged=record["most_logged"],
        shape_weights=record["shape_weights"],
    )


def _write_members(members: Members) -> Record:
    return {
        "nets": _write_nets(members.nets),
        "calibration": _CALIBRATION.write(members.calibration),
        "head": members.head and _write_head(members.head),
        "blend": _BLEND.write(members.blend),
    }


def _write_head(head: KernelHead) -> Record:
    return {"kernel": _KERNEL.write(head.kernel), "centres": head.centres, "weights": head.weights}


def _read_members(record: Record) -> Members:
    head = record["head"]
    return Members(
        nets=_read_nets(record["nets"]),
        calibration=_CALIBRATION.read(record["calibration"]),
        head=head and KernelHead(_KERNEL.read(head["kernel"]), head["centres"], head["weights"]),
        blend=_BLEND.read(record["blend"]),
    )


def _write_nets(nets: Net) -> Record:
    layers = [_DENSE.write(layer) for layer in nets.layers]
    return {"functions": _NET_FUNCTIONS, "layers": layers, "waves": _WAVES.write(nets.waves)}


def _read_nets(record: Record) -> Net:
    if record["functions"] != _NET_FUNCTIONS:
        raise ValueError(f"this model's nets use {record['functions']}. Upgrade jaxregress")
    return Net(tuple(map(_DENSE.read, record["layers"])), _WAVES.read(record["waves"]))


def _write_encoder(encoder: Encoder) -> Record:
    return {
        "numbers": encoder.numbers,
        "dates": [_DATE.write(date) for date in encoder.dates],
        "categories": [_write_category(category) for category in encoder.categories],
        "scaling": _SCALING.write(encoder.scaling),
    }


def _read_encoder(record: Record) -> Encoder:
    return Encoder(
        numbers=tuple(record["numbers"]),
        dates=tuple(map(_DATE.read, record["dates"])),
        categories=tuple(map(_read_category, record["categories"])),
        scaling=_SCALING.read(record["scaling"]),
    )


def _write_category(category: Category) -> Record:
    return {
        "position": category.position,
        "levels": category.levels,
        "indicators": category.indicators,
        "effects": _EFFECTS.write(category.effects),
    }


def _read_category(record: Record) -> Category:
    return Category(
        position=record["position"],
        levels=tuple(record["levels"]),
        indicators=record["indicators"],
        effects=_EFFECTS.read(record["effects"]),
    )


def _write_adaptation(adaptation: Adaptation) -> Record:
    head = {name: np.asarray(array) for name, array in stored.write(adaptation.head).items()}
    return {
        "head": head,
        "shape_weights": adaptation.shape_weights,
        "strays": _STRAYS.write(adaptation.strays),
    }


def _read_adaptation(record: Record) -> Adaptation:
    head = stored.read(record["head"])
    return Adaptation(head, record["shape_weights"], _STRAYS.read(record["strays"]))


def write_note(value: Any) -> Any:
    """One of the user's values. Containers are tagged, so that each comes back as it was."""
    if isinstance(value, dict):
        return {"dict": [[write_note(key), write_note(item)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return {"list" if isinstance(value, list) else "tuple": list(map(write_note, value))}
    numeric = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf"
    if numeric or value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(
        f"notes_ holds a {type(value).__name__}; a model file keeps only text, numbers, None, "
        "arrays of numbers, and lists, tuples and dicts of those"
    )


def _read_note(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    ((kind, items),) = value.items()
    if kind == "dict":
        return {_read_note(key): _read_note(item) for key, item in items}
    return {"list": list, "tuple": tuple}[kind](map(_read_note, items))


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list | tuple) else value
