"""A head's state as named arrays: the form that model files and `state_dict`s hold.

These names are part of both formats. Arrays may have a leading axis of outputs.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxregress.core import Array
from jaxregress.core.adaptive.state import (
    Bank,
    Constants,
    Observations,
    Pace,
    Snapshots,
    State,
    Watch,
)

_OWN = "weights covariance noise record anchor power active precision evidence hits rows"
_SNAPSHOTS = "weights noise record age"
_CONSTANTS = (
    "noise_rates memory max_surprise df t_scale max_deficit caution_rows periods alike_rows "
    "wild_feature wild_target patience stuck_log_odds"
)

# Each part of the state: its class, the start of its arrays' stored names, and their ends.
_PARTS: dict[str, tuple[Any, str, str]] = {
    "older": (Snapshots, "older_", _SNAPSHOTS),
    "newer": (Snapshots, "newer_", _SNAPSHOTS),
    "watch": (Watch, "", "last run ties changes wild_rows wild_targets opening"),
    "pace": (Pace, "pace_", "stated sizes"),
    "waiting": (Observations, "waiting_", "features offsets targets precisions copies"),
    "bank": (Bank, "", "prior step level_step swing persistence reliance"),
    "constants": (Constants, "", _CONSTANTS),
}


def write(state: State) -> dict[str, Array]:
    """The state's arrays, by their stored names."""
    arrays = {name: getattr(state, name) for name in _OWN.split()}
    for part, (_, prefix, names) in _PARTS.items():
        arrays |= {prefix + name: getattr(getattr(state, part), name) for name in names.split()}
    return arrays


def read(arrays: Mapping[str, Array]) -> State:
    """The state that `write` gave these arrays for."""
    parts = {
        part: record(**{name: arrays[prefix + name] for name in names.split()})
        for part, (record, prefix, names) in _PARTS.items()
    }
    own = {name: arrays[name] for name in _OWN.split()}
    return State(**own, **parts, swing_variance=own["covariance"][..., -1, -1])


def from_format_1(old: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Format 1's NumPy arrays in format 2.

    Format 1 judged its filters at one horizon, for which `lagged` kept snapshots; every rung starts
    from that judgement. It packed the filters' settings into `bank`, and left the constants to the
    code, whose values are written out here.
    """
    lagged = old["lagged"]
    *outputs, delay, filters, _ = lagged.shape
    width = old["weights"].shape[-1]
    periods = (0.0, 3.0, 11.0, 43.0, 171.0, 683.0)
    prior, step, swing, persistence = np.moveaxis(old["bank"], -2, 0)
    added: dict[str, Array] = {
        "older_age": np.zeros(len(periods)),
        "newer_age": np.zeros(len(periods)),
        "last": np.full(width - 1, 1e-30),
        **dict.fromkeys(("run", "ties", "changes", "wild_rows", "wild_targets"), 0.0),
        "opening": np.zeros((12, width - 1)),
        "pace_stated": delay + 1 if delay else 0,
        "pace_sizes": np.zeros(5),
        "waiting_features": np.zeros((delay, width - 2)),
        **{
            f"waiting_{name}": np.zeros(delay)
            for name in ("offsets", "targets", "precisions", "copies")
        },
        "reliance": np.ones(filters),
        "noise_rates": (0.0, 0.01, 0.08),
        "memory": 0.99,
        "max_surprise": 4.0,
        "df": 6.0,
        "t_scale": 0.766,
        "max_deficit": 30.0,
        "caution_rows": 4.0,
        "periods": periods,
        "alike_rows": 5.0,
        "wild_feature": 30.0,
        "wild_target": 6.0,
        "patience": 2.0,
        "stuck_log_odds": 12.0,
    }
    on_rungs = {
        name: np.stack([old[name]] * len(periods), axis=-3)
        for name in ("weights", "noise", "record")
    }
    return {
        **{name: array for name, array in old.items() if name not in ("lagged", "bank")},
        **{
            name: np.full((*outputs, *np.shape(value)), value, lagged.dtype)
            for name, value in added.items()
        },
        **{
            f"{age}_{name}": array for name, array in on_rungs.items() for age in ("older", "newer")
        },
        "noise": on_rungs["noise"],
        "record": on_rungs["record"],
        "prior": prior,
        "step": step,
        "level_step": step,
        "swing": swing,
        "persistence": persistence,
    }
