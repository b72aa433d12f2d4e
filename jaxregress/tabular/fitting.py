"""Choose, train and calibrate one target's ensemble, all on held-out rows."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxregress.tabular import folds as folding
from jaxregress.tabular import shapes, targets
from jaxregress.tabular.calibration import calibrate
from jaxregress.tabular.committee import STAGES, Committee, Options, Trainer
from jaxregress.tabular.distribution import PredictiveDistribution
from jaxregress.tabular.encoding import Encoder, fit_encoder
from jaxregress.tabular.ensemble import Ensemble, Moments
from jaxregress.tabular.folds import Folds
from jaxregress.tabular.network import Style
from jaxregress.tabular.scoring import scorer
from jaxregress.tabular.table import Table

STIFF = Style(frequency=0.5, amplitude=0.1, learning_rate=1e-2, weight_decay=0.5)
SUPPLE = Style(frequency=0.5, amplitude=1.0, learning_rate=5e-3, weight_decay=0.05)
FINE = Style(frequency=2.0, amplitude=0.3, learning_rate=5e-3, weight_decay=0.05)

CLOSE = 0.03  # styles this close in held-out NLL are both kept
MOST_STAGES = 5 * STAGES
HEAD_FEATURES = 48


def fit_ensemble(
    table: Table,
    y: np.ndarray,
    weights: np.ndarray,
    folds: Folds | None,
    options: Options,
    rng: np.random.Generator,
) -> tuple[Ensemble, dict[str, Any]]:
    """Return the ensemble and its held-out scores. Without `folds`, the rows' order decides."""
    scales = targets.candidates(y, options.transform)

    def first_committee(folds: Folds) -> tuple[Encoder, Trainer, Committee]:
        encoder, x = fit_encoder(table, y, folds.labels, ordered=folds.method == "blocks")
        trainer = Trainer(x, y, weights / weights.mean(), encoder.continuous, options, rng)
        return encoder, trainer, trainer.train(SUPPLE, scales[-1], folds.partitions[0])

    undecided = folds is None and not folding.in_date_order(table)
    if undecided:
        folds = folding.random_folds(len(y), rng, folding.copies(table, y))
    folds = folds or folding.block_folds(len(y), rng)
    encoder, trainer, first = first_committee(folds)
    standard = first.target.standardise(y)
    undecided &= folds.method == "random"
    if undecided and folding.neighbours_alike(standard, first.rows, first.mean):
        del trainer  # it holds a copy of the inputs
        folds = folding.block_folds(len(y), rng)
        encoder, trainer, first = first_committee(folds)

    if len(scales) > 1:
        plain = trainer.train(SUPPLE, scales[0], folds.partitions[0], rival=first)
        first = plain if plain.loss < first.loss + 0.01 else first
    # A net that soon overfits needs more restraint; one that never does can take more detail.
    overfits = np.argmin(first.losses) < STAGES // 2 or len(y) < 2000
    second = trainer.train(STIFF if overfits else FINE, first.target, folds.partitions[1], first)
    pair = [first, second]
    if abs(first.loss - second.loss) > CLOSE:
        worse = int(second.loss > first.loss)
        again = trainer.train(pair[1 - worse].style, first.target, folds.partitions[worse])
        pair[worse] = min(pair[worse], again, key=lambda committee: committee.loss)
    if not np.isfinite(pair[0].loss + pair[1].loss):
        raise ValueError("training diverged; try a beta between 0 and 1, and less extreme weights")
    ensemble, predicted = _assemble(encoder, trainer, pair, options)
    actual, counts = y[first.rows], weights[first.rows]
    if len(scales) > 1 and first.target.offset and _biased(predicted.mean, actual, counts):
        del trainer
        return fit_ensemble(table, y, weights, folds, options._replace(transform=None), rng)
    scores = {"folds": folds.method} | scorer(predicted, actual)(counts)
    return _probed(ensemble, trainer.x, rng), scores


def _biased(mean: np.ndarray, y: np.ndarray, weights: np.ndarray) -> bool:
    """Whether the means miss the total, as on the log scale if zeros stand apart from the rest."""
    errors = weights * (mean - y)
    return bool(abs(errors.sum()) > max(0.07 * weights @ y, 3 * np.linalg.norm(errors)))


def _assemble(
    encoder: Encoder, trainer: Trainer, pair: list[Committee], options: Options
) -> tuple[Ensemble, PredictiveDistribution]:
    """The calibrated ensemble, and what its pairs of nets predict for the held-out rows."""
    target, rows = pair[0].target, pair[0].rows
    standard, weights = target.standardise(trainer.y), trainer.weights[rows]
    weights = weights * weights.sum() / (weights @ weights)  # now summing to the effective rows
    members = [*pair[0].members, *pair[1].members]
    means, log_vars = np.stack([c.mean for c in pair]), np.stack([c.log_var for c in pair])
    calibration, variance = calibrate(standard[rows], means, log_vars, weights, len(members))
    mean = means.mean(axis=0)
    shape = shapes.fit((standard[rows] - mean) / np.sqrt(variance), weights)
    # On the log scale a net's extrapolation grows exponentially, so it is held near the data.
    reach = np.inf if target.offset is None else 1 / target.scale
    hidden = 2 * options.hidden[-1]
    ensemble = Ensemble(
        encoder,
        target,
        options.hidden,
        jax.tree.map(lambda *leaves: np.stack(leaves), *members),
        calibration,
        shape,
        bias=0.0 if options.student_t else float(shapes.moments(shape)[0]),
        limits=(float(standard.min() - reach), float(standard.max() + reach)),
        basis=np.eye(hidden + 1, hidden),
    )
    marginal = ensemble.marginal(Moments(mean, 0 * variance, variance))
    return ensemble, PredictiveDistribution((marginal,), True)


def _probed(ensemble: Ensemble, x: np.ndarray, rng: np.random.Generator) -> Ensemble:
    """Add what the trained nets show on a sample: their main features, and the inputs they use."""
    rows = 256 if x.shape[1] < 200 else 64
    sample = x[rng.choice(len(x), 4 * rows, replace=len(x) < 4 * rows)].astype(float)
    out = np.concatenate([ensemble.run_nets(part, True) for part in np.split(sample, 4)])

    def importance(inputs: list[int]) -> float:
        mixed = sample[:rows].copy()
        mixed[:, inputs] = sample[-rows:, inputs]
        return np.mean((ensemble.run_nets(mixed, True)[:, 0] - out[:rows, 0]) ** 2) / 2

    importances = np.array([importance(inputs) for inputs in ensemble.encoder.units()])
    encoder = replace(ensemble.encoder, importance=importances)
    return replace(ensemble, encoder=encoder, basis=_principal_basis(out[:, 3:]))


def _principal_basis(layers: np.ndarray) -> np.ndarray:
    """The map from [layers, 1] to their leading principal components, half whitened."""
    centre = layers.mean(axis=0)
    variances, axes = np.linalg.eigh(np.cov(layers.T, bias=True))
    variances, axes = variances[::-1][:HEAD_FEATURES], axes[:, ::-1][:, :HEAD_FEATURES]
    variances = np.maximum(variances, 1e-6 * variances[0] + 1e-12)
    axes = axes * variances**-0.25 / np.sqrt(np.sqrt(variances).mean())
    return np.vstack([axes, -centre @ axes])
