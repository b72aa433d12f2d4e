"""The stored form of a Bayesian linear head, and the earlier forms that still load."""

from typing import Any

import torch
from torch import Tensor

from jaxregress.core.migration import Migrations, Record
from torch_compat.test_time._base import check_shapes
from torch_compat.test_time._state import Data, Gaps, HeadState, Prior


def write(state: HeadState, in_features: int) -> dict[str, Tensor]:
    """The state's tensors, by their stored names. A part that it lacks has no rows."""
    data = state.data
    prior = state.given
    size = prior.inputs + 2
    gaps = data.gaps or Gaps(data.gram.new_zeros(0, size, size), data.gram.new_zeros(0))
    tuned = state.tuned or Prior(prior.mean[:0], 1.0, prior.inputs)
    numbers = _tensors(
        _prior_scale=prior.scale,
        _prior_floor=prior.floor,
        _noise_variance=state.noise,
        _count=data.rows,
        _complete=data.complete,
        _fitted=state.fitted,
        _tunable=data.tunable,
    )
    return (numbers | _write_basis(state.rbf, in_features)) | {
        "_gram": data.gram,
        "_gap_gram": gaps.gram,
        "_gap_rows": gaps.rows,
        "_prior_mean": prior.mean,
        "_prior_precision": torch.as_tensor(
            prior.precision, dtype=torch.float64, device=prior.mean.device
        ),
        "_tuned_mean": tuned.mean,
        "_tuned_precision": tuned.precisions,
    }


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
    outputs, width = prior_shape
    size = inputs + 1 + outputs
    centres, in_features = rbf_shape
    has_centres = centres > 0 and bool(len(saved["_rbf_centers"]) or saved["_fitted"])
    has_gaps = len(saved["_gap_rows"]) > 0
    is_tuned = len(saved["_tuned_mean"]) > 0
    shapes: dict[str, tuple[int, ...]] = {
        "_gram": (size, size),
        "_gap_gram": (outputs * has_gaps, inputs + 2, inputs + 2),
        "_prior_mean": prior_shape,
        "_tuned_precision": (outputs * is_tuned, width),
        "_rbf_centers": (centres * has_centres, in_features),
    }
    check_shapes(saved, shapes)
    precision = saved["_prior_precision"]
    given = Prior(
        mean=saved["_prior_mean"],
        precision=precision if precision.ndim else float(precision),
        inputs=inputs,
        scale=float(saved["_prior_scale"]),
        floor=float(saved["_prior_floor"]),
    )
    data = Data(
        gram=saved["_gram"],
        rows=float(saved["_count"]),
        complete=float(saved["_complete"]),
        gaps=Gaps(saved["_gap_gram"], saved["_gap_rows"]) if has_gaps else None,
        tunable=bool(saved["_tunable"]),
    )
    return HeadState(
        given=given,
        noise=tuple(saved["_noise_variance"].tolist()),
        jitter=jitter,
        data=data,
        fitted=bool(saved["_fitted"]),
        rbf=(saved["_rbf_centers"], float(saved["_rbf_gamma"])) if has_centres else None,
        tuned=Prior(saved["_tuned_mean"], saved["_tuned_precision"], inputs) if is_tuned else None,
    )


def _from_format_1(saved: Record) -> Record:
    mean = saved["_prior_mean"]
    size = len(saved["_gram"]) - len(mean) + 1
    return saved | {
        "_prior_floor": mean.new_tensor(1e-6),
        "_complete": saved["_count"],
        "_gap_gram": mean.new_zeros(0, size, size),
        "_gap_rows": mean.new_zeros(0),
        "_tuned_mean": mean[:0],
        "_tuned_precision": mean[:0],
    }


MIGRATIONS: Migrations = {1: _from_format_1}


def from_old_pickle(old: Any, in_features: int) -> Record:
    """Format 1, from a stand-in for the state that release 0.1 pickled."""
    numbers = _tensors(
        _format=1,
        _prior_precision=old.prior.precision,
        _prior_scale=old.prior.scale,
        _noise_variance=old.noise,
        _count=old.count,
        _fitted=old.fitted,
        _tunable=old.tunable,
    )
    arrays = {"_gram": old.gram, "_prior_mean": old.prior.mean}
    return numbers | arrays | _write_basis(old.rbf, in_features)


def _write_basis(basis: tuple[Tensor, float] | None, in_features: int) -> dict[str, Tensor]:
    centres, gamma = basis or (torch.zeros(0, in_features, dtype=torch.float64, device="cpu"), 1.0)
    return {"_rbf_centers": centres} | _tensors(_rbf_gamma=gamma)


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
    summary = torch.zeros_like(like.data.gram)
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
