"""Join the members into a calibrated ensemble, and score them on the held-out rows."""

from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from jaxregress.predictive import calibration, heaps, tilts
from jaxregress.predictive.distribution import PredictiveDistribution
from jaxregress.predictive.latent import Latent
from jaxregress.predictive.shape_fitting import fit_shape, likelihoods
from jaxregress.predictive.shapes import Shape
from jaxregress.predictive.sharing import Memory, fit_memory
from jaxregress.tabular.fitting import blending, doubts, kernels, supports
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
    log_gives_way=False,
    stray_limit=2.5,  # three strays within about 70 rows
    stray_memory=0.995,
    highest_repeat=0.0,
    mean_keeping=1.0,
)

_CRPS_LEVELS = (np.arange(20)[:, None] + 0.5) / 20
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
    tilt: tilts.Tilt | None
    bias: float  # the mean of that shape, if it is to be taken off
    memory: Memory
    scores: HeldOut


def calibrated(trainer: Trainer, folds: Folds, pair: list[Committee]) -> Calibrated:
    """Fit the variance to the held-out rows, and then widen it for rows that chose nothing."""
    rows = pair[0].rows
    nets = [net for committee in pair for net in committee.nets]
    standard = pair[0].scaled.values[rows]
    weights = calibration.as_effective_rows(trainer.weights[rows])
    means = np.stack([committee.mean for committee in pair])
    log_vars = np.stack([committee.log_var for committee in pair])

    of_pairs = calibration.calibrate(standard, means, log_vars, weights)
    of_all = calibration.for_ensemble(of_pairs, standard, means, log_vars, len(nets))
    optimism = calibration.optimism(min(weights.sum(), folds.independent))
    held_out = Latent(means.mean(axis=0), *of_pairs.variances(means, log_vars))
    return Calibrated(Members(_stacked(nets), of_all.scaled(optimism)), held_out, weights, optimism)


def score(trainer: Trainer, head: kernels.Fitted, committee: Committee) -> float:
    """How well the blend of a head and one committee predicts the held-out rows; lower is better.

    It is the NLL plus the logarithm of the CRPS. Both are proper, and in the same units: the first
    minds the sharpest rows, and the second the largest. Ties at either end of the targets are
    scored as a pile, since a density could gain without limit there.
    """
    if not np.isfinite(committee.loss):
        return np.inf
    target, cells, values = committee.scaled
    rows = committee.rows
    y = trainer.y[rows]
    weights = calibration.as_effective_rows(trainer.weights[rows])
    variance = calibration.rescaled_variance(
        values[rows] - committee.mean, committee.log_var, weights
    )
    latent = Latent(committee.mean, 0 * variance, variance)
    if blend := blending.fit_blend(cells.take(rows), latent, head.held_out, weights):
        latent = blend(latent, head.held_out)
    errors = cells.take(rows).errors(latent.mean, np.sqrt(latent.variance))
    judged = target._replace(support=supports.with_edge_piles(trainer.y, target.support))
    predicted = judged.marginal(latent, fit_shape(likelihoods(errors), weights), 0.0)
    misses = y - predicted.quantile(_CRPS_LEVELS)
    crps = np.average((misses * (_CRPS_LEVELS - (misses < 0))).mean(axis=0), weights=weights)
    return float(
        np.log(crps + np.finfo(float).tiny) - np.average(predicted.log_prob(y), weights=weights)
    )


def assemble(
    trainer: Trainer,
    folds: Folds,
    pair: list[Committee],
    head: kernels.Fitted,
    rng: np.random.Generator,
) -> Assembled:
    """Calibrate the nets, blend them with the head, fit the errors' shape, and score the result."""
    target = pair[0].scaled.target
    ordered = folds.method == "blocks"
    rows = pair[0].rows
    cells = pair[0].scaled.cells.take(rows)
    members, held_out, weights, optimism = calibrated(trainer, folds, pair)
    if blend := blending.fit_blend(cells, held_out, head.held_out, weights):
        members = replace(members, head=head.head, blend=blend.scaled(optimism))
        held_out = blend(held_out, head.held_out)

    each = likelihoods(cells.errors(held_out.mean, np.sqrt(held_out.variance)))
    inputs = trainer.x[rows]
    by_fold = folds.labels[rows].argsort(kind="stable")
    errors = tilts.Errors(inputs, each, weights)
    shape, tilt = tilts.fit_tilt(fit_shape(each, weights), errors, by_fold, rng.spawn(1)[0])
    own = shape._replace(weights=tilts.tilted(shape.weights, tilt(inputs))) if tilt else shape
    bias = 0.0 if trainer.options.student_t else float(np.mean(own.mean))
    if members.blend and cells.hidden.any():  # hidden targets have no mean for the members to keep
        members = replace(members, blend=members.blend._replace(offset=bias))
        held_out = held_out.shifted(bias * np.sqrt(held_out.variance))

    if target.support.is_discrete or target.is_logged:
        predicted_so_far = target.marginal(held_out, own, bias)
        support = heaps.matched(
            predicted_so_far, trainer.y[rows], weights, logged=target.is_logged, ordered=ordered
        )
        target = target._replace(support=support)

    predicted = PredictiveDistribution((target.marginal(held_out, own, bias),), True)
    z = (pair[0].scaled.values[rows] - held_out.mean) / np.sqrt(held_out.variance)
    memory = fit_memory(z, rows, ordered=ordered)
    scores = HeldOut(folds.method, **scorer(predicted, trainer.y[rows])(trainer.weights[rows]))
    return Assembled(target, members, shape, tilt, bias, memory, _unflattered(scores, optimism))


def complete(
    assembled: Assembled,
    encoder: Encoder,
    trainer: Trainer,
    training: doubts.Training,
    rng: np.random.Generator,
) -> Ensemble:
    """The ensemble, with all that it needs for adapting and for unfamiliar rows, but stand-ins."""
    target = assembled.target
    reach = LOG_REACH / target.scale if target.is_logged else np.inf
    low = target.support.low
    may_be_negative = low.inferred or low.value < 0
    rules = RULES._replace(
        log_gives_way=target.is_logged and trainer.options.transform == "auto" and may_be_negative,
        highest_repeat=float(trainer.y.max() + np.ptp(trainer.y)),
    )
    return Ensemble(
        encoder=encoder,
        target=target,
        members=assembled.members,
        shape=assembled.shape,
        tilt=assembled.tilt,
        bias=assembled.bias,
        lowest_mean=float(training.standard.min() - reach),
        highest_mean=float(training.standard.max() + reach),
        projection=_projection(assembled.members, trainer, rng),
        rules=rules,
        doubt=doubts.learn(encoder, assembled.members, training, rng),
        memory=assembled.memory,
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
    hidden = members.run(sample.astype(float), Dense(np.eye(width), np.zeros(width))).features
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
