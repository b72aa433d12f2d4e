"""Rewrite format 1, which release 0.1 wrote, as format 2.

Format 1 was a dump of that release's classes, and left their constants to the code. So the numbers
here are that release's, and must never follow today's.
"""

import math
import re
import sys
from typing import Any

import numpy as np

from jaxregress.core.adaptive import stored
from jaxregress.core.migration import Record
from jaxregress.tables.names import fold
from jaxregress.tabular.storage.records import write_note

_DAY = 86_400e6
_PERIODS = {"day": _DAY, "week": 7 * _DAY, "year": 365.2425 * _DAY}


def migrate(document: Record) -> Record:
    """The document in format 2."""
    old = _untagged(document)
    targets = zip(
        old["target_names_"], old["ensembles_"], old["adaptations_"], old["held_out_"], strict=True
    )
    commands, notes = split_notes(old["notes_"])
    return {
        "parameters": old["parameters"],
        "schema": {
            "columns": _columns(old, commands["styles"]),
            "named": old["schema_"]["named"],
            "missing": commands["missing"],
        },
        "targets": [
            {
                "meaning": _meaning(name, "number", commands["styles"]),
                "ensemble": _ensemble(ensemble, old["parameters"].get("target_transform"))
                | {"memory": _memory(held_out)},
                "adaptation": _adaptation(adaptation),
                "held_out": held_out,
                "latest": None,
            }
            for name, ensemble, adaptation, held_out in targets
        ],
        "flat": old["flat_"],
        "mean_weight": old["mean_weight_"],
        "clock": None,
        "typical": None,
        "commands": {"time": _time(old, commands), "last_update": commands["last_update"]},
        "notes": write_note(notes),
    }


def split_notes(notes: Record) -> tuple[Record, Record]:
    """The commands' record and the user's own notes, which shared one dict."""
    notes = dict(notes)
    commands: Record = {"time": None, "missing": (), "styles": {}, "last_update": None}
    if {"time", "missing", "styles"} <= notes.keys() and isinstance(notes["styles"], dict):
        commands["time"] = notes.pop("time")
        commands["missing"] = notes.pop("missing")
        commands["styles"] = notes.pop("styles")
    if re.fullmatch("[0-9a-f]{64}", str(notes.get("last_update"))):
        commands["last_update"] = notes.pop("last_update")
    return commands, notes


def family() -> Record:
    """The mixture's components, and its grid."""
    centred = [0.35, 0.5, 0.7, 1, 1.4, 2, 3, 5, 10, 25, 60]
    shifted_means = np.array([0.5, 1, 1.5, 1, 2, 3, 6])
    shifted_sds = [0.4, 0.4, 0.4, 0.7, 0.7, 1.5, 3]
    return {
        "means": np.r_[np.zeros(11), shifted_means, -shifted_means, np.linspace(-2, 2, 21)],
        "sds": np.r_[centred, shifted_sds, shifted_sds, np.full(21, 0.11)],
        "nodes": np.sinh(np.linspace(-7, 7, 127)),
    }


def link(offset: float | None) -> Record | None:
    """The log scale with this offset, if there is one."""
    knee = {"knee_scales": 3.0, "knee_limit": 4.0, "highest_knee": sys.float_info.max}
    return None if offset is None else {"offset": offset} | knee


def _untagged(value: Any) -> Any:
    """Each object had one key, which named its class. Each list stood for a tuple."""
    if isinstance(value, list):
        return tuple(map(_untagged, value))
    if not isinstance(value, dict):
        return value
    (fields,) = value.values()
    return {key: _untagged(item) for key, item in fields.items()}


def _meaning(name: str, kind: str, styles: Record) -> Record:
    """Zoned dates became UTC, as they still do in a column without a zone."""
    unknown = {"unit": None, "zone": None, "declared": False, "left_out": None}
    return {"name": name, "kind": kind, "style": styles.get(name)} | unknown


def _columns(old: Record, styles: Record) -> list[Record]:
    used = set()
    for encoder in (ensemble["encoder"] for ensemble in old["ensembles_"]):
        used |= {*encoder["numbers"], *(position for position, _ in encoder["dates"])}
        used |= {category["position"] for category in encoder["categories"]}
    pairs = zip(old["schema_"]["names"], old["schema_"]["kinds"], strict=True)
    unused = {"left_out": "its values are all the same, or all different"}
    return [
        _meaning(name, kind, styles) | ({} if position in used else unused)
        for position, (name, kind) in enumerate(pairs)
    ]


def _time(old: Record, commands: Record) -> Record | None:
    """Its name was kept as the user typed it. If it was no input, its style shows its kind."""
    if commands["time"] is None:
        return None
    kinds = dict(zip(old["schema_"]["names"], old["schema_"]["kinds"], strict=True))
    known = {fold(name): name for name in (*kinds, *commands["styles"])}
    name = known.get(fold(commands["time"])) or commands["time"]
    dated = commands["styles"].get(name) in ("ymd", "dmy", "mdy")
    return _meaning(name, kinds.get(name, "date" if dated else "number"), commands["styles"])


def _ensemble(old: Record, transform: str | None) -> Record:
    target = old["target"]
    return {
        "encoder": _encoder(old["encoder"]),
        "target": {
            "centre": target["centre"],
            "scale": target["scale"],
            "link": link(target["offset"]),
            "ranks": None,
            "low": None,
            "high": None,
            "step": 0.0,
            "step_inferred": False,
            "piles": np.zeros(0),
            "pile_widths": np.zeros(0),
            "edges": np.zeros(0),
            "moved_edges": np.zeros(0),
        },
        "members": {
            "nets": _nets(old["members"]),
            "calibration": old["calibration"] | {"floor": 1e-13},
            "head": None,
            "blend": None,
        },
        "family": family(),
        "shape_weights": old["shape"],
        "tilt": None,
        "bias": old["bias"],
        "mean_limits": [limit if math.isfinite(limit) else None for limit in old["limits"]],
        "projection": {"kernel": old["basis"][:-1], "bias": old["basis"][-1]},
        "rules": {
            "trusted_rows": 200.0,
            "head_start": 5.0,
            "shape_rate": 0.002,
            "shape_return": 0.02,
            "log_gives_way": target["offset"] is not None and transform == "auto",
            "stray_limit": 2.5,
            "stray_memory": 0.995,
            "highest_repeat": 0.0,
            "mean_keeping": 0.0,
        },
        "doubt": _doubt(old["encoder"], old["shape"]),
        "stand_ins": [],
    }


def _memory(held_out: Record) -> Record:
    """Format 1 did not measure how errors run together. For rows in blocks, assume that they do."""
    spans = np.array([10.0, 100.0] if held_out["folds"] == "blocks" else [])
    return {"common": 1 / held_out["rows"], "shares": np.full(len(spans), 0.25), "spans": spans}


def _encoder(old: Record) -> Record:
    scaling = {key: old[key] for key in ("median", "spread", "centre", "scale", "low", "high")}
    return {
        "numbers": old["numbers"],
        "dates": [
            {"position": position, "periods": [_PERIODS[name] for name in cycles], "decimals": 9}
            for position, cycles in old["dates"]
        ],
        "categories": [_category(category) for category in old["categories"]],
        "scaling": scaling | {"clock": old["clocks"], "has_gaps": old["gaps"]},
    }


def _doubt(old: Record, shape: np.ndarray) -> Record:
    """Format 1 knew how much each unit matters, which stands in for what is now measured.

    Its clocks keep the doubt that they had, since an adapted head has learnt its noise beside that.
    """
    clock = old["clocks"]
    measures, categories = np.split(old["importance"], [len(clock)])
    closed = np.array([category["closed"] for category in old["categories"]], bool)
    ends = np.minimum(np.abs([old["low"], old["high"]]), 3.0)
    return {
        "unknown": np.r_[measures, 2.0 * categories * closed],
        "novelty": np.ones(len(old["importance"])),
        "edges": {
            "slopes": np.tile(np.sqrt(measures) / old["scale"], (2, 1)),
            "costs": measures * np.where(clock, 2.0, 1 + ends**2),
            "powers": np.where(clock, 2.0, 4.0),
            "margins": np.where(clock, 0.1, 2.0),
            "sds": old["scale"],
        },
        "relations": {"axes": np.zeros((len(clock), 0))}
        | dict.fromkeys(("low", "high", "costs"), np.zeros(0)),
        "allowed": 0.0,
        "drift": 0.0,
        "most_logged": 4.0,
        "shape_weights": shape,
    }


def _category(old: Record) -> Record:
    if old["effects"] is None:
        return old
    means, sds = old["effects"].T
    return old | {"effects": {"means": means, "sds": sds}}


def _nets(members: Record) -> Record:
    """Multiply the gates and the style into the weights, in the float64 in which the nets ran."""
    params = members["params"]
    dense = [params[f"Dense_{i}"] for i in range(sum(name.startswith("Dense") for name in params))]
    gates = 1 + 5 * params["gate"].astype(float)
    waves = None
    if "rates" in params:
        fixed = members["fixed"]
        low, high = fixed["range"][0]
        wave_gates = np.tile(gates[:, : len(low)], params["rates"].shape[1] // len(low))
        heights = 16 * fixed["amplitude"][:, None].astype(float) * wave_gates
        waves = {
            "low": low,
            "high": high,
            "rates": fixed["frequency"][:, None].astype(float) * params["rates"],
            "phases": params["phases"],
            "kernel": heights[:, :, None] * dense.pop(1)["kernel"],
        }
    dense[0] = dense[0] | {"kernel": gates[:, :, None] * dense[0]["kernel"]}
    functions = {"activation": "silu", "wave": "t * (1/2 - |t|)"}
    return {"functions": functions, "layers": dense, "waves": waves}


def _adaptation(old: Record) -> Record:
    """The rows that waited lay beside the head, as [features, error, precision, weight]."""
    head = stored.from_format_1(old["head"])
    if len(waiting := old["waiting"]):
        head["waiting_features"] = waiting[:, :-3]
        head["waiting_targets"], head["waiting_precisions"], head["waiting_copies"] = waiting.T[-3:]
    head["opening"] = head["opening"][:0]
    shape_weights = np.tile(old["shape"], (len(head["periods"]), 1))
    strays = {"rows": 0, "known": 0, "pressure": np.zeros(4), "at": np.zeros(4)}
    never = {"values": np.full(4, np.inf), "ends": np.full(4, np.inf)}
    return {"head": head, "shape_weights": shape_weights, "strays": strays | never}
