"""The state of a Bayesian linear head, and its stored forms."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jaxregress.core import evidence, gram, head
from jaxregress.core.gram import Cholesky
from torch_compat import xp, xp_numpy
from torch_compat.base import check_shapes

_NARROW = 100
_SOLVE_ROWS = 8  # up to here, solving with the factor is as quick as using its inverse


@dataclass
class Prior:
    mean: Tensor  # (outputs, width)
    precision: float
    inputs: int  # the width without the intercept
    scale: float = 1.0  # what `forget_prior` has left of it

    @property
    def effective_precision(self) -> float:
        return self.precision * max(self.scale, head.MIN_PRIOR_SCALE)

    @cached_property
    def gram(self) -> Tensor:
        return gram.prior_gram(xp, self.mean, self.inputs, self.effective_precision)


@dataclass
class HeadState:
    """Never changed, only replaced: so a refused call leaves no trace, and caches stay valid."""

    prior: Prior
    noise: tuple[float, ...]  # one variance, or one for each output
    jitter: float
    gram: Tensor  # of [design without its ones, 1, targets]
    count: float = 0.0
    fitted: bool = False
    tunable: bool = True  # false if the targets' squares are unknown, as in torchregress's files
    rbf: tuple[Tensor, float] | None = None  # centres and gamma
    _groups: list[Cholesky] | None = field(default=None, init=False)

    def library(self, rows: int, *tensors: Any) -> tuple[Any, ...]:
        """The array namespace for a job of this many rows, then the tensors as its arrays.

        On small matrices the time goes to calls, not arithmetic, and NumPy's calls are cheaper.
        """
        if rows > gram.FEW_ROWS or self.gram.shape[0] > _NARROW or not self.gram.is_cpu:
            return xp, *tensors
        return xp_numpy, *[None if tensor is None else tensor.numpy() for tensor in tensors]

    def groups(self) -> list[Cholesky]:
        """The posterior, factorised once for each noise variance."""
        if self._groups is None:
            size = self.prior.inputs + 1
            lib, data, prior = self.library(0, self.gram, self.prior.gram)
            groups = [gram.factorise(lib, data, prior, v, size, self.jitter) for v in self.noise]
            if len(groups) > 1:
                groups = [Cholesky(f, p[:, k : k + 1]) for k, (f, p) in enumerate(groups)]
            self._groups = groups
        return self._groups

    @cached_property
    def factored(self) -> head.Factored:
        ones, width = self.prior.inputs, self.prior.mean.shape[1]
        centre = self.gram[ones, :ones] / self.gram[ones, ones].clamp(min=1e-300) * (width > ones)
        groups = [Cholesky(*map(torch.as_tensor, group)) for group in self.groups()]
        post = gram.invert(xp, groups, centre.float().double(), centre.new_tensor(self.noise))
        return post._replace(root=post.root[..., :width])

    @cached_property
    def factored_float32(self) -> head.Factored:
        return head.Factored(*(array.float() for array in self.factored))

    @cached_property
    def trace(self) -> Tensor:
        """Of each group's posterior covariance."""
        return head.weight_root(xp, self.factored).square().sum(dim=(1, 2))

    @np.errstate(all="ignore")  # what is not finite is reported by the caller
    def added(self, forgetting: float, x: Tensor, y: Tensor, w: Tensor | None) -> Tensor | None:
        """The faded Gram matrix with these rows, or None if that is not finite."""
        lib, old, *rows = self.library(x.shape[0], self.gram, x, y, w)
        new = gram.accumulate(lib, old, forgetting, *rows)
        if not math.isfinite(new.trace()):
            return None
        return new if lib is xp else torch.from_numpy(new)

    @np.errstate(all="ignore")
    def moments(self, x: Tensor, with_variance: bool, single: bool) -> tuple[Any, Any]:
        """The mean (rows, outputs) and epistemic variance (rows, groups), as arrays or tensors.

        `single` allows float32 products, which are accurate because the posterior is centred.
        """
        rows = x.shape[0]
        if rows <= _SOLVE_ROWS and len(self.noise) == 1:
            lib, x = self.library(rows, x)
            mean, variance = gram.moments(lib, self.groups()[0], x)
            return mean, variance[:, None]
        post = self.factored_float32 if single and _exact_float32(x) else self.factored
        lib, x, *arrays = self.library(rows, x, *post)
        post, size = head.Factored(*arrays), max(gram.CHUNK_ROWS, 2**18 // x.shape[1])
        means, variances = [], []
        for first in range(0, max(rows, 1), size):
            centred = lib.astype(x[first : first + size] - post.centre, post.centre.dtype)
            means.append(head.predictive_mean(post, centred))
            if with_variance:
                each = [head.epistemic_variance(lib, r, centred, upper=True) for r in post.root]
                variances.append(each[0][:, None] if len(each) == 1 else lib.stack(each, axis=1))
        return lib.concat(means), lib.concat(variances) if with_variance else None

    def tuned_noise(self) -> tuple[float, ...]:
        """The noise variance of each output that maximises the evidence."""
        spectrum = gram.spectrum(xp, self.gram, self.prior.mean, self.prior.inputs)
        if not (self.tunable and spectrum.weight > 0):
            return self.noise
        precision = self.gram.new_tensor(self.prior.effective_precision)
        return tuple(evidence.maximise(xp, spectrum, precision, tune_prior=False)[0].tolist())


def _exact_float32(x: Tensor) -> bool:
    """Whether torch is set to multiply float32 in full, not in TF32 or half precision."""
    backend = torch.backends.mkldnn if x.is_cpu else torch.backends.cuda
    full = backend.matmul.fp32_precision in ("none", "ieee")
    return full and not torch.is_autocast_enabled("cpu" if x.is_cpu else x.device.type)


def export(state: HeadState, in_features: int) -> dict[str, Tensor]:
    centres, gamma = state.rbf or (state.gram.new_zeros(0, in_features), 1.0)
    scalars = {
        "_format": 1,
        "_prior_precision": state.prior.precision,
        "_prior_scale": state.prior.scale,
        "_noise_variance": state.noise,
        "_count": state.count,
        "_fitted": state.fitted,
        "_tunable": state.tunable,
        "_rbf_gamma": gamma,
    }
    tensors = {"_gram": state.gram, "_prior_mean": state.prior.mean, "_rbf_centers": centres}
    return tensors | {
        name: torch.tensor(value, dtype=torch.float64, device="cpu")
        for name, value in scalars.items()
    }


def restore(saved: dict[str, Tensor], like: HeadState, rbf_shape: tuple[int, int]) -> HeadState:
    """The state that `export` saved, if it suits a head like this one."""
    if saved["_format"] != 1:
        raise ValueError("this state_dict was saved by a newer torch_compat; upgrade jaxregress")
    shapes = {"_gram": like.gram.shape, "_prior_mean": like.prior.mean.shape}
    has_centres = bool(len(saved["_rbf_centers"]) or saved["_fitted"]) and rbf_shape[0] > 0
    check_shapes(saved, {**shapes, "_rbf_centers": rbf_shape if has_centres else (0, rbf_shape[1])})
    precision, scale = float(saved["_prior_precision"]), float(saved["_prior_scale"])
    return HeadState(
        Prior(saved["_prior_mean"], precision, like.prior.inputs, scale),
        tuple(saved["_noise_variance"].tolist()),
        like.jitter,
        saved["_gram"],
        float(saved["_count"]),
        bool(saved["_fitted"]),
        bool(saved["_tunable"]),
        (saved["_rbf_centers"], float(saved["_rbf_gamma"])) if has_centres else None,
    )


def from_torchregress(saved: dict[str, Tensor], like: HeadState) -> dict[str, Tensor]:
    """Rewrite torchregress's natural parameters, which have the noise divided in, as ours."""
    names = ("_Lambda0", "_h0", "_Lambda", "_h", "_n_obs")
    if not all(name in saved for name in names):
        return saved
    (outputs, width), ones = like.prior.mean.shape, like.prior.inputs
    square = width, width
    check_shapes(
        saved, dict(zip(names, [square, (width,), square, (outputs, width), ()], strict=True))
    )
    prior_precision, prior_shift, precision, shift, count = (saved[name] for name in names)
    noise = sum(like.noise) / len(like.noise)
    design, cross = noise * (precision - prior_precision), noise * (shift - prior_shift)
    summary = torch.zeros_like(like.gram)
    summary[ones, ones] = count  # stands unless there is an intercept
    summary[:width, :width] = design
    summary[ones + 1 :, :width], summary[:width, ones + 1 :] = cross, cross.T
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
