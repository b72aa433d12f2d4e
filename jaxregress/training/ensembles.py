"""A setting's seeds as a deep ensemble, calibrated as the estimator's nets are."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxregress.predictive import calibration
from jaxregress.predictive.calibration import Calibration
from jaxregress.predictive.cells import Cells
from jaxregress.predictive.distribution import PredictiveDistribution
from jaxregress.predictive.marginal import Marginal
from jaxregress.predictive.shape_fitting import fit_shape, likelihoods
from jaxregress.predictive.shapes import Shape
from jaxregress.predictive.sharing import Memory, Sharing
from jaxregress.training.rows import Rows
from jaxregress.training.runs import Run

_MAX_ERRORS = 50_000  # more would not change a calibration


class Group(NamedTuple):
    """Runs, and rows that none of them trained on."""

    runs: list[Run]
    held_out: Rows


class _Output(NamedTuple):
    """What the held-out rows showed of one output."""

    calibration: Calibration
    shape: Shape


@dataclass(frozen=True, repr=False)
class Ensemble:
    """Trained nets whose average has calibrated intervals, as `SweepResult.ensemble` returns it.

    Attributes:
        runs: Its members.
    """

    runs: tuple[Run, ...]
    _outputs: tuple[_Output, ...]
    _flat: bool
    _rows: int

    def predict_distribution(self, x: Any) -> PredictiveDistribution:
        """Predict each row's whole distribution.

        Args:
            x: Inputs, as in training.

        Returns:
            A `PredictiveDistribution`, with results in the shape of `y`: (rows,) or (rows,
            outputs). For targets with more axes, each time step or pixel is a row, in C order.
        """
        marginals = []
        sharings = []
        for output, means, log_vars in zip(self._outputs, *_predictions(self.runs, x), strict=True):
            epistemic, aleatoric = output.calibration.variances(means, log_vars)
            scale = np.sqrt(epistemic + aleatoric)
            location = means.mean(axis=0)
            marginals.append(Marginal(location, scale, epistemic / scale**2, output.shape, None))
            none = np.zeros(len(scale))
            sharings.append(Sharing(means.T, none, none, none, none, Memory(1 / self._rows)))
        return PredictiveDistribution(tuple(marginals), self._flat, (), self._rows, tuple(sharings))

    def __repr__(self) -> str:
        return f"Ensemble(runs={len(self.runs)}, calibrated on {self._rows:,} rows)"


def assemble(groups: list[Group], *, flat: bool) -> Ensemble:
    """All the groups' runs as one ensemble.

    Args:
        groups: One for each fold.
        flat: Whether the targets came as (rows,).
    """
    nets = min(len(group.runs) for group in groups)
    if nets < 2:
        raise ValueError(
            f"an ensemble needs 2 or more seeds that did not diverge; there are {nets}"
        )
    parts = []
    for runs, (x, y, weights) in groups:
        weights = np.broadcast_to(1.0 if weights is None else weights, y.shape)
        parts.append([_by_output(y), _by_output(weights), *_predictions(runs[:nets], x)])
    columns = [np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)]
    members = tuple(run for group in groups for run in group.runs)
    outputs = [_fit(len(members), *column) for column in zip(*columns, strict=True)]
    return Ensemble(members, tuple(outputs), flat, int(np.count_nonzero(columns[1], axis=1).min()))


def _fit(
    members: int, y: np.ndarray, weights: np.ndarray, means: np.ndarray, log_vars: np.ndarray
) -> _Output:
    rows = np.flatnonzero(weights)
    if not len(rows):
        raise ValueError("an output has no validation row with any weight")
    if len(rows) > _MAX_ERRORS:
        rows = np.random.default_rng(0).choice(rows, _MAX_ERRORS, replace=False)
    weights = calibration.as_effective_rows(weights[rows])
    held_out = y[rows], means[:, rows], log_vars[:, rows]
    of_these = calibration.calibrate(*held_out, weights)
    of_all = calibration.for_ensemble(of_these, *held_out, members)
    errors = y[rows] - means[:, rows].mean(axis=0)
    z = errors / np.sqrt(sum(of_these.variances(*held_out[1:])))
    shape = fit_shape(likelihoods(Cells(z, z)), weights)
    return _Output(of_all.scaled(calibration.optimism(weights.sum())), shape)


def _predictions(runs: Any, x: Any) -> np.ndarray:
    """The means, then the log-variances: each (outputs, runs, rows)."""
    each = [[_by_output(moment) for moment in jax.device_get(run.predict(x))] for run in runs]
    return np.array(each).transpose(1, 2, 0, 3)


def _by_output(array: Any) -> np.ndarray:
    return np.asarray(array, float).reshape(-1, array.shape[-1]).T
