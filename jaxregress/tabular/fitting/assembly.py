"""Join two committees into a calibrated ensemble."""

from typing import NamedTuple

import jax
import numpy as np

from jaxregress.predictive import calibration
from jaxregress.predictive.distribution import PredictiveDistribution
from jaxregress.predictive.latent import Latent
from jaxregress.predictive.shape_fitting import fit_shape
from jaxregress.predictive.shapes import Shape
from jaxregress.tabular.fitting import doubts
from jaxregress.tabular.fitting.committee import Committee, Trainer
from jaxregress.tabular.fitting.folds import Folds
from jaxregress.tabular.model.encoding import Encoder
from jaxregress.tabular.model.ensemble import Ensemble, Members
from jaxregress.tabular.model.fitted import HeldOut
from jaxregress.tabular.model.network import Dense, Net
from jaxregress.tabular.model.targets import TargetScale
from jaxregress.tabular.model.tracking import Rules
from jaxregress.tabular.scoring import scorer

HEAD_FEATURES = 48  # adapting costs their square for each row, and more bring little
LOG_REACH = 1.0  # on the log scale extrapolation is exponential, so means stay this near the data

# Adapting trusts the calibration as it would 200 rows; the errors' shape has a memory of 500.
RULES = Rules(
    trusted_rows=200.0,
    head_start=5.0,
    shape_rate=0.002,
    shape_return=0.02,
    crossings=3,
    mean_keeping=1.0,
)

_SAMPLE_ROWS = 1024  # for the principal components
_LEAST_VARIANCE = 1e-12  # of a component, and beside the largest:
_LEAST_SHARE = 1e-6


class Calibrated(NamedTuple):
    """Two committees' nets as one, and what its pairs of nets predict for the held-out rows."""

    members: Members
    held_out: Latent
    weights: np.ndarray  # of those rows, summing to their effective number
    optimism: float  # new rows' squared errors, over theirs


class Assembled(NamedTuple):
    """Calibrated nets, with the shape of their errors."""

    target: TargetScale
    members: Members
    shape: Shape
    bias: float  # the mean of that shape, if it is to be taken off
    scores: HeldOut
    means: np.ndarray  # for the held-out rows, in the target's units


def calibrated(trainer: Trainer, folds: Folds, pair: list[Committee]) -> Calibrated:
    """Fit the variance to the held-out rows, and then widen it for rows that chose nothing."""
    rows = pair[0].rows
    nets = [net for committee in pair for net in committee.nets]
    standard = pair[0].target.standardise(trainer.y[rows])
    weights = calibration.as_effective_rows(trainer.weights[rows])
    means = np.stack([committee.mean for committee in pair])
    log_vars = np.stack([committee.log_var for committee in pair])

    of_pairs = calibration.calibrate(standard, means, log_vars, weights)
    of_all = calibration.for_ensemble(of_pairs, standard, means, log_vars, len(nets))
    optimism = calibration.optimism(min(weights.sum(), folds.independent))
    held_out = Latent(means.mean(axis=0), *of_pairs.variances(means, log_vars))
    return Calibrated(Members(_stacked(nets), of_all.scaled(optimism)), held_out, weights, optimism)


def assemble(trainer: Trainer, folds: Folds, pair: list[Committee]) -> Assembled:
    """Calibrate the two committees, fit their errors' shape, and score them."""
    target = pair[0].target
    y = trainer.y[pair[0].rows]
    members, held_out, weights, optimism = calibrated(trainer, folds, pair)
    shape = fit_shape((target.standardise(y) - held_out.mean) / np.sqrt(held_out.variance), weights)
    bias = 0.0 if trainer.options.student_t else float(shape.mean)
    predicted = PredictiveDistribution((target.marginal(held_out, shape, bias),), True)
    scores = scorer(predicted, y)(trainer.weights[pair[0].rows])
    return Assembled(
        target,
        members,
        shape,
        bias,
        _unflattered(HeldOut(folds.method, **scores), optimism),
        predicted.mean,
    )


def complete(
    assembled: Assembled,
    encoder: Encoder,
    trainer: Trainer,
    training: doubts.Training,
    rng: np.random.Generator,
) -> Ensemble:
    """The ensemble, with all that it needs for adapting and for unfamiliar rows, but stand-ins."""
    target = assembled.target
    reach = np.inf if target.link is None else LOG_REACH / target.scale
    may_give_way = target.link is not None and trainer.options.transform == "auto"
    return Ensemble(
        encoder=encoder,
        target=target,
        members=assembled.members,
        shape=assembled.shape,
        bias=assembled.bias,
        lowest_mean=float(training.standard.min() - reach),
        highest_mean=float(training.standard.max() + reach),
        projection=_projection(assembled.members, trainer, rng),
        rules=RULES._replace(crossings=RULES.crossings * may_give_way),
        doubt=doubts.learn(encoder, assembled.members, training, rng),
        stand_ins=(),
    )


def _unflattered(scores: HeldOut, optimism: float) -> HeldOut:
    """The scores for errors, and intervals, that are as much larger as new rows' will be."""
    factor = float(np.sqrt(optimism))
    return scores._replace(
        rmse=factor * scores.rmse,
        nll=scores.nll + float(np.log(factor)),
        width=factor * scores.width,
    )


def _projection(members: Members, trainer: Trainer, rng: np.random.Generator) -> Dense:
    """The map from two nets' last hidden layers to their main features."""
    sample = trainer.x[
        rng.choice(len(trainer.x), _SAMPLE_ROWS, replace=len(trainer.x) < _SAMPLE_ROWS)
    ]
    width = 2 * trainer.options.hidden[-1]
    _, hidden = members.run(sample.astype(float), Dense(np.eye(width), np.zeros(width)))
    return principal_components(hidden)


def principal_components(layers: np.ndarray) -> Dense:
    """The map to the layers' leading principal components: half whitened, of mean variance 1."""
    variances, axes = np.linalg.eigh(np.cov(layers.T, bias=True))
    variances = variances[::-1][:HEAD_FEATURES]
    sds = np.sqrt(np.maximum(variances, _LEAST_SHARE * variances[0] + _LEAST_VARIANCE))
    kernel = axes[:, ::-1][:, :HEAD_FEATURES] / np.sqrt(sds * sds.mean())
    return Dense(kernel, -layers.mean(axis=0) @ kernel)


def _stacked(nets: list[Net]) -> Net:
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *nets)
    if (waves := nets[0].waves) is None:
        return stacked
    return stacked._replace(waves=stacked.waves._replace(low=waves.low, high=waves.high))
