"""Tune a Bayesian linear head's noise and prior, by `jaxregress.core.evidence`."""

from dataclasses import replace

import torch
from torch import Tensor

from jaxregress.core import evidence, gram
from jaxregress.core.evidence import Spectrum
from torch_compat import _xp as xp
from torch_compat.test_time._state import HeadState, Prior


def tune(state: HeadState, *, prior: bool, precision_weights: bool) -> HeadState:
    """The state with each output's own noise and, if `prior`, its own prior.

    An output with too few rows keeps the values that it has.
    """
    if not state.data.tunable:
        return state
    inputs = state.given.inputs
    outputs, width = state.given.mean.shape
    first_rows = torch.stack([each[inputs] for each in state.output_grams])
    weight = first_rows[:, inputs]
    means = first_rows / weight.where(weight > 0, 1)[:, None]
    rows = weight
    if precision_weights:
        rows = state.data.complete + (state.data.gaps.rows if state.data.gaps else 0 * weight)
    centred = prior and width > inputs
    pattern = state.given.precisions.new_ones(outputs, inputs) if prior else state.prior.precisions
    rounding = xp.epsilon(means) * means[:, -1] ** 2 * weight / rows.where(rows > 0, 1)
    free_rows = (rows - int(centred)).clamp(min=0)
    lib, *arrays = state.data.library(0, *_directions(state, pattern, centred), free_rows, rounding)
    spectrum = Spectrum(*arrays)
    known = xp.as_tensor(spectrum.informative)
    if prior:
        noise, strength = map(xp.as_tensor, evidence.tune_both(lib, spectrum, inputs))
    else:
        noise = xp.as_tensor(evidence.tune_noise(lib, spectrum, width))
    noise = noise.where(known, state.output_noise)
    state = replace(state, noise=tuple(noise.tolist()))
    if not prior:
        return state
    slopes = strength[:, None].where(known[:, None], state.prior.precisions[:, :inputs])
    return replace(state, tuned=_tuned_prior(state, slopes, means, seen=weight > 0))


def _directions(state: HeadState, pattern: Tensor, centred: bool) -> list[Tensor]:
    """Eigenvalues and energies: from one decomposition, if the outputs can share it."""
    inputs = state.given.inputs
    mean = state.prior.mean[:, : pattern.shape[1]]
    if state.data.gaps is None and bool((pattern == pattern[0]).all()):
        return [*gram.spectrum(xp, state.data.gram, inputs, mean, pattern[0], centred)]
    each = [
        gram.spectrum(xp, data, inputs, own_mean[None], own_pattern, centred)
        for data, own_mean, own_pattern in zip(state.output_grams, mean, pattern, strict=True)
    ]
    return [torch.cat(arrays, dim=1) for arrays in zip(*each, strict=True)]


def _tuned_prior(state: HeadState, slopes: Tensor, means: Tensor, seen: Tensor) -> Prior:
    """These precisions for the slopes, and a free intercept for each output that was `seen`."""
    inputs = state.given.inputs
    mean = state.given.mean.clone()
    precision = state.given.precisions
    precision[:, :inputs] = slopes
    if mean.shape[1] > inputs:
        level, vague = evidence.free_intercept(
            means[:, :inputs], means[:, -1], mean[:, :inputs], slopes, state.output_noise
        )
        mean[:, -1] = level.where(seen, mean[:, -1])
        precision[:, -1] = vague.where(seen, precision[:, -1])
    return Prior(mean, precision, inputs)
