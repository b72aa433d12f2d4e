"""Join two committees into a calibrated ensemble, and measure what its nets have learnt."""

from dataclasses import replace

import jax
import numpy as np

from jaxregress.predictive import calibration
from jaxregress.predictive.distribution import PredictiveDistribution
from jaxregress.predictive.shape_fitting import fit_shape
from jaxregress.tabular.fitting.committee import Committee, Trainer
from jaxregress.tabular.model.encoding import Encoder
from jaxregress.tabular.model.ensemble import Ensemble, Moments
from jaxregress.tabular.model.network import Dense, Net
from jaxregress.tabular.model.tracking import Rules

HEAD_FEATURES = 48  # adapting costs their square for each row, and more bring little
LOG_REACH = 1.0  # on the log scale extrapolation is exponential, so means stay this near the data

# Adapting trusts the calibration as it would 200 rows; the errors' shape has a memory of 500.
RULES = Rules(trusted_rows=200.0, head_start=5.0, shape_rate=0.002, shape_return=0.02)

_PROBE_ROWS = 256  # on which each input is shuffled, to see how much the prediction moves
_WIDE_INPUTS = 200
_WIDE_PROBE_ROWS = 64  # a wide table has too many inputs to afford more
_SAMPLE_PROBES = 4  # the principal components take a sample this many times as large
_LEAST_VARIANCE = 1e-12  # of a component, and beside the largest:
_LEAST_SHARE = 1e-6


def assemble(
    encoder: Encoder, trainer: Trainer, pair: list[Committee]
) -> tuple[Ensemble, PredictiveDistribution]:
    """The calibrated ensemble, and what its pairs of nets predict for the held-out rows."""
    target = pair[0].target
    rows = pair[0].rows
    nets = [net for committee in pair for net in committee.nets]
    standard = target.standardise(trainer.y)
    weights = _as_effective_rows(trainer.weights[rows])
    means = np.stack([committee.mean for committee in pair])
    log_vars = np.stack([committee.log_var for committee in pair])

    of_pairs = calibration.calibrate(standard[rows], means, log_vars, weights)
    moments = Moments(means.mean(axis=0), *of_pairs.variances(means, log_vars))
    shape = fit_shape((standard[rows] - moments.mean) / np.sqrt(moments.variance), weights)
    reach = np.inf if target.link is None else LOG_REACH / target.scale
    hidden = 2 * trainer.options.hidden[-1]
    ensemble = Ensemble(
        encoder=encoder,
        target=target,
        nets=_stacked(nets),
        calibration=calibration.for_ensemble(of_pairs, standard[rows], means, log_vars, len(nets)),
        shape=shape,
        bias=0.0 if trainer.options.student_t else float(shape.mean),
        lowest_mean=float(standard.min() - reach),
        highest_mean=float(standard.max() + reach),
        projection=Dense(np.eye(hidden), np.zeros(hidden)),
        rules=RULES,
    )
    return ensemble, PredictiveDistribution((ensemble.marginal(moments, shape.weights),), True)


def probe(ensemble: Ensemble, x: np.ndarray, rng: np.random.Generator) -> Ensemble:
    """Add what the nets show on a sample of rows: their main features, and which inputs count."""
    rows = _PROBE_ROWS if x.shape[1] < _WIDE_INPUTS else _WIDE_PROBE_ROWS
    size = _SAMPLE_PROBES * rows
    sample = x[rng.choice(len(x), size, replace=len(x) < size)].astype(float)
    moments, hidden = ensemble.run_nets(sample, with_features=True)

    def importance(inputs: list[int]) -> float:
        mixed = sample[:rows].copy()
        mixed[:, inputs] = sample[-rows:, inputs]
        moved = ensemble.run_nets(mixed, with_features=False).moments.mean - moments.mean[:rows]
        return np.mean(moved**2) / 2

    importances = np.array([importance(inputs) for inputs in ensemble.encoder.units()])
    encoder = replace(ensemble.encoder, importance=importances)
    return replace(ensemble, encoder=encoder, projection=principal_components(hidden))


def principal_components(layers: np.ndarray) -> Dense:
    """The map to the layers' leading principal components: half whitened, of mean variance 1."""
    variances, axes = np.linalg.eigh(np.cov(layers.T, bias=True))
    variances = variances[::-1][:HEAD_FEATURES]
    sds = np.sqrt(np.maximum(variances, _LEAST_SHARE * variances[0] + _LEAST_VARIANCE))
    kernel = axes[:, ::-1][:, :HEAD_FEATURES] / np.sqrt(sds * sds.mean())
    return Dense(kernel, -layers.mean(axis=0) @ kernel)


def _as_effective_rows(weights: np.ndarray) -> np.ndarray:
    """The weights, scaled to sum to the number of equal rows that would tell as much."""
    return weights * weights.sum() / (weights @ weights)


def _stacked(nets: list[Net]) -> Net:
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *nets)
    if (waves := nets[0].waves) is None:
        return stacked
    return stacked._replace(waves=stacked.waves._replace(low=waves.low, high=waves.high))
