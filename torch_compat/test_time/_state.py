"""The state of a Bayesian linear head."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from jaxregress.core import gram, head, sizes, xp_numpy
from jaxregress.core.gram import Cholesky
from torch_compat import _xp as xp
from torch_compat.test_time._base import NARROW

_CHUNK_CELLS = 2**18  # narrow rows are predicted in longer chunks
_SOLVE_ROWS = 8  # up to here, solving with the factor is as quick as using its inverse


@dataclass
class Prior:
    """The weights' Gaussian prior."""

    mean: Tensor  # (outputs, width)
    precision: float | Tensor  # one number, or (1 or outputs, width)
    inputs: int  # the width without the intercept
    scale: float = 1.0  # what `forget_prior` has left of it
    floor: float = head.MIN_PRIOR_SCALE  # below which that counts for no less

    @property
    def effective_precision(self) -> Any:
        return self.precision * max(self.scale, self.floor)

    @property
    def precisions(self) -> Tensor:
        """The effective precision of each weight, (outputs, width)."""
        return self.effective_precision * torch.ones_like(self.mean)

    @property
    def shared(self) -> bool:
        """Whether all outputs have the same precisions."""
        return not isinstance(self.precision, Tensor) or len(self.precision) == 1

    @cached_property
    def gram(self) -> Tensor:
        """For outputs that share it."""
        return gram.prior_gram(xp, self.mean, self.inputs, self.effective_precision)

    @cached_property
    def output_grams(self) -> list[Tensor]:
        pairs = zip(self.mean, self.precisions, strict=True)
        return [gram.prior_gram(xp, mean[None], self.inputs, each) for mean, each in pairs]


class Gaps(NamedTuple):
    """For each output, along a first axis: the rows that had it, and lacked another output."""

    gram: Tensor  # of [design without its ones, 1, that output]
    rows: Tensor


class Data(NamedTuple):
    """A summary of the rows. Its counts fade as they do."""

    gram: Tensor  # of [design without its ones, 1, targets], for the rows that had every output
    rows: float = 0.0  # all that were given
    complete: float = 0.0  # those in `gram` whose weight is positive
    gaps: Gaps | None = None
    tunable: bool = True  # false if the targets' squares are unknown, as in torchregress's files

    def library(self, rows: int, *tensors: Any) -> tuple[Any, ...]:
        """The array namespace for a job of this many rows, then the tensors as its arrays.

        On small matrices the time goes to calls, not arithmetic, and NumPy's calls are cheaper.
        """
        if rows > gram.FEW_ROWS or self.gram.shape[0] > NARROW or not self.gram.is_cpu:
            return xp, *tensors
        return xp_numpy, *[None if tensor is None else tensor.numpy() for tensor in tensors]

    def of_output(self, inputs: int, output: int) -> Tensor:
        """The Gram matrix of all rows that had this output."""
        complete = gram.of_output(self.gram, inputs, output)
        return complete if self.gaps is None else complete + self.gaps.gram[output]

    @np.errstate(all="ignore")  # what is not finite is reported by the caller
    def added(self, forgetting: float, x: Tensor, y: Tensor, w: Tensor | None) -> "Data | None":
        """The faded summary with these complete rows, or None if that is not finite."""
        rows = x.shape[0]
        lib, old, *arrays = self.library(rows, self.gram, x, y, w)
        new = gram.accumulate(lib, old, forgetting, *arrays)
        if not math.isfinite(new.trace()):
            return None
        return Data(
            new if lib is xp else torch.from_numpy(new),
            forgetting * self.rows + rows,
            forgetting * self.complete + (rows if w is None else int(w.count_nonzero())),
            self.gaps and Gaps(*(forgetting * each for each in self.gaps)),
            self.tunable,
        )

    def added_with_gaps(
        self, forgetting: float, x: Tensor, y: Tensor, w: Tensor | None
    ) -> "Data | None":
        """As `added`, for rows that may lack some outputs."""
        had = ~y.isnan()
        w = self.gram.new_ones(len(x)) if w is None else w
        if (data := self.added(forgetting, x, y, w * had.all(dim=1))) is None:
            return None
        had &= ~had.all(dim=1, keepdim=True) & (w > 0)[:, None]
        size = x.shape[1] + 2
        empty = self.gram.new_zeros(y.shape[1], size, size)
        before = data.gaps or Gaps(empty, empty[:, 0, 0])
        grams = torch.stack(
            [
                gram.accumulate(xp, old, 1.0, x[rows], target[rows, None], w[rows])
                for old, target, rows in zip(before.gram, y.T, had.T, strict=True)
            ]
        )
        gaps = Gaps(grams, before.rows + had.sum(dim=0))
        return data._replace(gaps=gaps) if grams.isfinite().all() else None


@dataclass
class HeadState:
    """Never changed, only replaced: so a refused call leaves no trace, and caches stay valid."""

    given: Prior
    noise: tuple[float, ...]  # one variance, or one for each output
    jitter: float
    data: Data
    fitted: bool = False
    rbf: tuple[Tensor, float] | None = None  # centres and gamma
    tuned: Prior | None = None
    _groups: list[Cholesky] | None = field(default=None, init=False)

    @property
    def prior(self) -> Prior:
        """The one in use."""
        return self.tuned or self.given

    @property
    def shared(self) -> bool:
        """Whether all outputs have the same covariance."""
        return len(self.noise) == 1 and self.data.gaps is None and self.prior.shared

    @property
    def output_noise(self) -> Tensor:
        return self.data.gram.new_tensor(self.noise).expand(len(self.given.mean))

    @property
    def output_grams(self) -> list[Tensor]:
        return [self.data.of_output(self.given.inputs, k) for k in range(len(self.given.mean))]

    def without_data(self) -> "HeadState":
        """Back at the prior that was given. An estimated noise stays."""
        data = Data(torch.zeros_like(self.data.gram))
        return HeadState(replace(self.given, scale=1.0), self.noise, self.jitter, data)

    def averaged(self) -> "HeadState":
        """A state of one group, with the outputs' mean noise, prior variance and rows."""
        if self.shared:
            return self
        precision = 1 / (1 / self.prior.precisions).mean(dim=0, keepdim=True)
        prior = Prior(self.prior.mean[:1], precision, self.prior.inputs)
        data = Data(torch.stack(self.output_grams).mean(dim=0))
        return HeadState(prior, (sum(self.noise) / len(self.noise),), self.jitter, data)

    def groups(self) -> list[Cholesky]:
        """The posterior, factorised once for each group."""
        if self._groups is None:
            if self.shared:
                self._groups = [self._factorise(self.data.gram, self.prior.gram, self.noise[0])]
            else:
                each = self.output_grams, self.prior.output_grams, self.output_noise.tolist()
                self._groups = list(map(self._factorise, *each))
        return self._groups

    def _factorise(self, data: Tensor, prior: Tensor, noise: float) -> Cholesky:
        lib, data, prior = self.data.library(0, data, prior)
        return gram.factorise(lib, data, prior, noise, self.given.inputs + 1, self.jitter)

    @cached_property
    def factored(self) -> head.Factored:
        inputs = self.given.inputs
        width = self.given.mean.shape[1]
        rows = self.data.gram if self.data.gaps is None else self.averaged().data.gram
        centre = gram.means(xp, rows, inputs)[:inputs] * (width > inputs)
        groups = [Cholesky(*map(xp.as_tensor, group)) for group in self.groups()]
        post = gram.invert(xp, groups, centre.float().double(), centre.new_tensor(self.noise))
        return post._replace(root=post.root[..., :width])

    @cached_property
    def factored_float32(self) -> head.Factored:
        return head.Factored(*(array.float() for array in self.factored))

    @cached_property
    def trace(self) -> Tensor:
        """Of each group's posterior covariance."""
        return head.weight_root(xp, self.factored).square().sum(dim=(1, 2))

    @np.errstate(all="ignore")
    def moments(self, x: Tensor, with_variance: bool, single: bool) -> tuple[Any, Any]:
        """The mean (rows, outputs) and epistemic variance (rows, groups), as arrays or tensors.

        `single` allows float32 products, which are accurate because the posterior is centred.
        """
        rows = x.shape[0]
        if rows <= _SOLVE_ROWS and len(groups := self.groups()) == 1:
            lib, x = self.data.library(rows, x)
            mean, variance = gram.moments(lib, groups[0], x)
            return mean, variance[:, None]
        post = self.factored_float32 if single and _exact_float32(x) else self.factored
        lib, x, *arrays = self.data.library(rows, x, *post)
        post = head.Factored(*arrays)
        size = max(gram.CHUNK_ROWS, _CHUNK_CELLS // x.shape[1])
        means = []
        variances = []
        for chunk in sizes.chunks(rows, size):
            centred = lib.astype(x[chunk] - post.centre, post.centre.dtype)
            means.append(head.predictive_mean(post, centred))
            if with_variance:
                each = [head.epistemic_variance(lib, r, centred, upper=True) for r in post.root]
                variances.append(each[0][:, None] if len(each) == 1 else lib.stack(each, axis=1))
        return lib.concat(means), lib.concat(variances) if with_variance else None


def _exact_float32(x: Tensor) -> bool:
    """Whether torch is set to multiply float32 in full, not in TF32 or half precision."""
    backend = torch.backends.mkldnn if x.is_cpu else torch.backends.cuda
    full = backend.matmul.fp32_precision in ("none", "ieee")
    return full and not torch.is_autocast_enabled("cpu" if x.is_cpu else x.device.type)
