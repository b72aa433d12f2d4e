"""Tune a Bayesian linear head's noise and prior, by `jaxregress.core.evidence`, in NumPy."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from jaxregress.core import evidence, gram, xp_numpy
from jaxregress.core.evidence import Spectrum
from torch_compat.test_time._state import HeadState, Prior


def tune(state: HeadState, *, prior: bool, precision_weights: bool) -> HeadState:
    """The state with each output's own noise and, if `prior`, its own prior.

    An output with too few rows keeps the values that it has.
    """
    if not state.data.tunable:
        return state
    data = state.data
    inputs = state.given.inputs
    outputs, width = state.given.mean.shape
    grams = [_array(each) for each in state.output_grams]
    weight = np.array([each[inputs, inputs] for each in grams])
    means = np.array([gram.means(xp_numpy, each, inputs) for each in grams])
    rows = weight
    if precision_weights:
        rows = data.complete + (_array(data.gaps.rows) if data.gaps else np.zeros(outputs))
    centred = prior and width > inputs
    before = _array(state.prior.precisions)
    spectrum = Spectrum(
        *_directions(state, grams, np.ones((outputs, inputs)) if prior else before, centred),
        rows=np.maximum(rows - centred, 0),
        rounding=np.finfo(float).eps * means[:, -1] ** 2 * weight / np.where(rows > 0, rows, 1),
    )
    if prior:
        noise, strength = evidence.tune_both(xp_numpy, spectrum, inputs)
    else:
        noise = evidence.tune_noise(xp_numpy, spectrum, width)
    noise = np.where(spectrum.informative, noise, state.noise)
    state = replace(state, noise=tuple(noise.tolist()))
    if not prior:
        return state
    slopes = np.where(spectrum.informative[:, None], strength[:, None], before[:, :inputs])
    return replace(state, tuned=_tuned_prior(state.given, slopes, noise, means, seen=weight > 0))


def _directions(
    state: HeadState, grams: list[np.ndarray], pattern: np.ndarray, centred: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues and energies: from one decomposition, if the outputs can share it."""
    inputs = state.given.inputs
    mean = _array(state.prior.mean)[:, : pattern.shape[1]]
    if state.data.gaps is None and (pattern == pattern[0]).all():
        return gram.spectrum(_array(state.data.gram), inputs, mean, pattern[0], centred)
    each = [
        gram.spectrum(data, inputs, own_mean[None], own_pattern, centred)
        for data, own_mean, own_pattern in zip(grams, mean, pattern, strict=True)
    ]
    eigenvalues, energy = np.concatenate(each, axis=-1)
    return eigenvalues, energy


def _tuned_prior(
    given: Prior, slopes: np.ndarray, noise: np.ndarray, means: np.ndarray, seen: np.ndarray
) -> Prior:
    """These precisions for the slopes, and a free intercept for each output that was `seen`."""
    inputs = given.inputs
    mean = _array(given.mean).copy()
    precision = _array(given.precisions)
    precision[:, :inputs] = slopes
    if mean.shape[1] > inputs:
        level, vague = evidence.free_intercept(
            means[:, :inputs], means[:, -1], mean[:, :inputs], slopes, noise
        )
        mean[seen, -1] = level[seen]
        precision[seen, -1] = vague[seen]
    return Prior(given.mean.new_tensor(mean), given.mean.new_tensor(precision), inputs)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy()
