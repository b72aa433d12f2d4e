"""The stored form of a Bayesian linear head, and the earlier forms that still load."""

import torch
from torch import Tensor

from jaxregress.core.migration import Migrations, Record
from torch_compat.test_time._base import check_shapes
from torch_compat.test_time._state import HeadState, Prior


def write(state: HeadState, in_features: int) -> dict[str, Tensor]:
    """The state's tensors, by their stored names."""
    return _write_format_1(state, in_features) | _tensors(_prior_floor=state.prior.floor)


def read(
    saved: dict[str, Tensor],
    prior_shape: tuple[int, int],
    inputs: int,
    rbf_shape: tuple[int, int],
    jitter: float,
) -> HeadState:
    """The state in a record, if it suits a head of these sizes.

    Args:
        saved: A record in today's format.
        prior_shape: (outputs, width).
        inputs: The width without the intercept.
        rbf_shape: (centres, in_features), with 0 centres for a linear head.
        jitter: The head's own.
    """
    size = inputs + 1 + prior_shape[0]
    centres, in_features = rbf_shape
    has_centres = centres > 0 and bool(len(saved["_rbf_centers"]) or saved["_fitted"])
    shapes: dict[str, tuple[int, ...]] = {
        "_gram": (size, size),
        "_prior_mean": prior_shape,
        "_rbf_centers": (centres * has_centres, in_features),
    }
    check_shapes(saved, shapes)
    prior = Prior(
        mean=saved["_prior_mean"],
        precision=float(saved["_prior_precision"]),
        inputs=inputs,
        scale=float(saved["_prior_scale"]),
        floor=float(saved["_prior_floor"]),
    )
    return HeadState(
        prior=prior,
        noise=tuple(saved["_noise_variance"].tolist()),
        jitter=jitter,
        gram=saved["_gram"],
        count=float(saved["_count"]),
        fitted=bool(saved["_fitted"]),
        tunable=bool(saved["_tunable"]),
        rbf=(saved["_rbf_centers"], float(saved["_rbf_gamma"])) if has_centres else None,
    )


def _from_format_1(saved: Record) -> Record:
    return saved | _tensors(_prior_floor=1e-6)


MIGRATIONS: Migrations = {1: _from_format_1}


def from_old_pickle(state: HeadState, in_features: int) -> Record:
    """Format 1, from a stand-in for the state that release 0.1 pickled."""
    return _write_format_1(state, in_features) | _tensors(_format=1)


def _write_format_1(state: HeadState, in_features: int) -> dict[str, Tensor]:
    centres, gamma = state.rbf or (state.gram.new_zeros(0, in_features), 1.0)
    numbers = _tensors(
        _prior_precision=state.prior.precision,
        _prior_scale=state.prior.scale,
        _noise_variance=state.noise,
        _count=state.count,
        _fitted=state.fitted,
        _tunable=state.tunable,
        _rbf_gamma=gamma,
    )
    return {"_gram": state.gram, "_prior_mean": state.prior.mean, "_rbf_centers": centres} | numbers


def _tensors(**values: object) -> dict[str, Tensor]:
    return {name: torch.tensor(v, dtype=torch.float64, device="cpu") for name, v in values.items()}


def from_torchregress(saved: dict[str, Tensor], like: HeadState) -> dict[str, Tensor]:
    """Rewrite torchregress's natural parameters, which have the noise divided in, as format 1."""
    names = ("_Lambda0", "_h0", "_Lambda", "_h", "_n_obs")
    if not all(name in saved for name in names):
        return saved
    outputs, width = like.prior.mean.shape
    ones = like.prior.inputs
    square = width, width
    check_shapes(
        saved, dict(zip(names, [square, (width,), square, (outputs, width), ()], strict=True))
    )
    prior_precision, prior_shift, precision, shift, count = (saved[name] for name in names)
    noise = sum(like.noise) / len(like.noise)
    design = noise * (precision - prior_precision)
    cross = noise * (shift - prior_shift)
    summary = torch.zeros_like(like.gram)
    summary[ones, ones] = count  # stands unless there is an intercept
    summary[:width, :width] = design
    summary[ones + 1 :, :width] = cross
    summary[:width, ones + 1 :] = cross.T
    # The least sum of squared targets that these sums allow.
    summary[ones + 1 :, ones + 1 :] = cross @ torch.linalg.pinv(design, hermitian=True) @ cross.T
    return {name: value for name, value in saved.items() if name not in names} | {
        "_format": count.new_ones(()),
        "_gram": summary,
        "_prior_mean": (prior_shift / prior_precision[0, 0]).repeat(outputs, 1),
        "_prior_precision": prior_precision[0, 0],
        "_prior_scale": count.new_ones(()),
        "_noise_variance": count.new_tensor([noise]),
        "_count": count,
        "_tunable": (summary == 0).all().double(),
    }
