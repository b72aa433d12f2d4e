"""A head's state as named arrays: the form that model files and `state_dict`s hold.

These names are part of both formats. Arrays may have a leading axis of outputs.
"""

from collections.abc import Mapping

import numpy as np

from jaxregress.core import Array
from jaxregress.core.adaptive.state import Bank, Beliefs, Constants, Observations, State


def write(state: State) -> dict[str, Array]:
    """The state's arrays, by their stored names."""
    return {
        "weights": state.weights,
        "covariance": state.covariance,
        "noise": state.noise,
        "record": state.record,
        "anchor": state.anchor,
        "power": state.power,
        "active": state.active,
        "precision": state.precision,
        "evidence": state.evidence,
        "hits": state.hits,
        "rows": state.rows,
        "earlier_weights": state.earlier.weights,
        "earlier_noise": state.earlier.noise,
        "earlier_record": state.earlier.record,
        "waiting_features": state.waiting.features,
        "waiting_targets": state.waiting.targets,
        "waiting_precisions": state.waiting.precisions,
        "waiting_copies": state.waiting.copies,
        "prior": state.bank.prior,
        "step": state.bank.step,
        "swing": state.bank.swing,
        "persistence": state.bank.persistence,
        "noise_rates": state.constants.noise_rates,
        "memory": state.constants.memory,
        "max_surprise": state.constants.max_surprise,
        "df": state.constants.df,
        "t_scale": state.constants.t_scale,
        "max_deficit": state.constants.max_deficit,
        "caution_rows": state.constants.caution_rows,
    }


def read(arrays: Mapping[str, Array]) -> State:
    """The state that `write` gave these arrays for."""
    return State(
        weights=arrays["weights"],
        covariance=arrays["covariance"],
        noise=arrays["noise"],
        record=arrays["record"],
        anchor=arrays["anchor"],
        power=arrays["power"],
        active=arrays["active"],
        precision=arrays["precision"],
        evidence=arrays["evidence"],
        hits=arrays["hits"],
        rows=arrays["rows"],
        earlier=Beliefs(
            weights=arrays["earlier_weights"],
            noise=arrays["earlier_noise"],
            record=arrays["earlier_record"],
        ),
        waiting=Observations(
            features=arrays["waiting_features"],
            targets=arrays["waiting_targets"],
            precisions=arrays["waiting_precisions"],
            copies=arrays["waiting_copies"],
        ),
        bank=Bank(
            prior=arrays["prior"],
            step=arrays["step"],
            swing=arrays["swing"],
            persistence=arrays["persistence"],
        ),
        constants=Constants(
            noise_rates=arrays["noise_rates"],
            memory=arrays["memory"],
            max_surprise=arrays["max_surprise"],
            df=arrays["df"],
            t_scale=arrays["t_scale"],
            max_deficit=arrays["max_deficit"],
            caution_rows=arrays["caution_rows"],
        ),
    )


def from_format_1(old: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Format 1's NumPy arrays in format 2.

    Format 1 packed the earlier beliefs into `lagged` and the filters' settings into `bank`. It left
    the constants to the code, whose values are written out here.
    """
    lagged = old["lagged"]
    *outputs, delay, _, _ = lagged.shape
    width = old["weights"].shape[-1]
    weights, noise, record = np.split(lagged, [width, width + 3], axis=-1)
    prior, step, swing, persistence = np.moveaxis(old["bank"], -2, 0)
    added: dict[str, Array] = {
        "waiting_features": np.zeros((delay, width - 2)),
        "waiting_targets": np.zeros(delay),
        "waiting_precisions": np.zeros(delay),
        "waiting_copies": np.zeros(delay),
        "noise_rates": (0.0, 0.01, 0.08),
        "memory": 0.99,
        "max_surprise": 4.0,
        "df": 6.0,
        "t_scale": 0.766,
        "max_deficit": 30.0,
        "caution_rows": 4.0,
    }
    return {
        **{name: array for name, array in old.items() if name not in ("lagged", "bank")},
        **{
            name: np.full((*outputs, *np.shape(value)), value, lagged.dtype)
            for name, value in added.items()
        },
        "earlier_weights": weights,
        "earlier_noise": noise.mT,
        "earlier_record": record.mT,
        "prior": prior,
        "step": step,
        "swing": swing,
        "persistence": persistence,
    }
