"""Conjugate Bayesian linear heads with torchregress's interface."""

import math
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import torch
from torch import Tensor

from jaxregress.core import checks, head
from jaxregress.core.migration import Record
from torch_compat import _xp as xp
from torch_compat.prediction import PredictiveBatch
from torch_compat.test_time import _rbf, _records
from torch_compat.test_time._base import Float64Head, refuse_non_finite
from torch_compat.test_time._state import HeadState, Prior

__all__ = ["BLRPredictiveAdapter", "BayesianLinearHead", "RecursiveBayesianHead"]


class BayesianLinearHead(Float64Head):
    """Bayesian linear regression with the prior N(prior_mean, I / prior_precision).

    It accumulates in float64. Outputs have the module's dtype and device, and no gradient. Its
    width is the number of features or of RBF centres, plus one for the intercept.

    Args:
        in_features: The number of features in a row.
        out_features: The number of targets in a row.
        fit_intercept: Add a last weight for a column of ones, with the same prior as the others.
        prior_mean: A number, or a tensor with an entry for each weight.
        prior_precision: The inverse of each weight's prior variance.
        noise_variance: The variance of the targets about the linear fit.
        auto_noise: After each fit, set each output's noise variance to maximise the evidence.
        rbf_centers: Replace the features by this many radial basis functions.
        rbf_gamma: Their inverse squared width; by default from the rows' median distance.
        jitter: Precision to add if, and only if, the factorisation fails without it.

    Example:
        >>> features = torch.randn(200, 8)
        >>> fitted = BayesianLinearHead(8, noise_variance=0.01).fit(features, features[:, 0])
        >>> fitted.predict(features[:3], return_std=True)["std"].shape
        torch.Size([3, 1])
    """

    _state: HeadState
    _migrations = _records.MIGRATIONS

    def __init__(
        self,
        in_features: int,
        out_features: int = 1,
        *,
        fit_intercept: bool = True,
        prior_mean: float | Tensor = 0.0,
        prior_precision: float = 1.0,
        noise_variance: float = 1.0,
        auto_noise: bool = False,
        rbf_centers: int | None = None,
        rbf_gamma: float | None = None,
        jitter: float = 1e-6,
    ) -> None:
        super().__init__(in_features, out_features)
        if not isinstance(auto_noise, bool):
            raise TypeError(f"auto_noise must be True or False, got {auto_noise!r}")
        if not isinstance(prior_mean, Real | Tensor):
            raise TypeError(f"prior_mean must be a number or a tensor, got {type(prior_mean)}")
        if rbf_centers is not None:
            checks.count("rbf_centers", rbf_centers)
        checks.positive("rbf_gamma", rbf_gamma)
        checks.non_negative("jitter", jitter)
        self.fit_intercept = bool(fit_intercept)
        self.auto_noise = auto_noise
        self.rbf_centers = rbf_centers
        self.rbf_gamma = rbf_gamma

        inputs = rbf_centers or in_features
        width = inputs + self.fit_intercept
        mean = self._tensor(prior_mean if isinstance(prior_mean, Tensor) else float(prior_mean))
        if mean.numel() not in (1, width) or not mean.isfinite().all():
            raise ValueError(f"prior_mean must have 1 or {width} finite entries, got {mean}")
        mean = mean.double().flatten().expand(out_features, width).clone()
        size = inputs + 1 + out_features
        self._jitter = jitter
        prior = Prior(mean, 1.0, inputs, floor=head.MIN_PRIOR_SCALE)
        self._state = HeadState(prior, (), jitter, mean.new_zeros(size, size))
        self.prior_precision = prior_precision
        self.noise_variance = noise_variance

    @property
    def prior_precision(self) -> float:
        """The inverse of each weight's prior variance. It may be set at any time."""
        return self._state.prior.precision

    @prior_precision.setter
    def prior_precision(self, value: float) -> None:
        checks.positive("prior_precision", float(value))
        self._state = replace(self._state, prior=replace(self._state.prior, precision=float(value)))

    @property
    def noise_variance(self) -> float:
        """The noise variance; where outputs have their own (`output_noise`), the mean of them."""
        return sum(self._state.noise) / len(self._state.noise)

    @noise_variance.setter
    def noise_variance(self, value: float) -> None:
        checks.positive("noise_variance", float(value))
        self._state = replace(self._state, noise=(float(value),))

    @property
    def output_noise(self) -> Tensor:
        """Each output's noise variance, (out_features,)."""
        return self._out(self._state.gram.new_tensor(self._state.noise).expand(self.out_features))

    @property
    def jitter(self) -> float:
        """Precision to add if the factorisation fails without it."""
        return self._jitter

    @jitter.setter
    def jitter(self, value: float) -> None:
        checks.non_negative("jitter", value)
        self._jitter = value
        self._state = replace(self._state, jitter=value)

    @property
    def is_fitted(self) -> bool:
        """Whether the head has learnt since it was made or reset."""
        return self._state.fitted

    @property
    def posterior_mean(self) -> Tensor:
        """The weights' mean, (out_features, width)."""
        return self._out(head.weight_mean(xp, self._state.factored))

    @property
    def posterior_precision(self) -> Tensor:
        """The weights' precision at `noise_variance`, (width, width)."""
        state = self._state
        width = self._state.prior.mean.shape[1]
        return self._out((state.prior.gram + state.gram / self.noise_variance)[:width, :width])

    @property
    def posterior_covariance(self) -> Tensor:
        """The weights' covariance at `noise_variance`, (width, width)."""
        state = self._state
        state = state if len(state.noise) == 1 else replace(state, noise=(self.noise_variance,))
        root = head.weight_root(xp, state.factored)[0]
        return self._out(root @ root.T)

    def reset_posterior(self) -> None:
        """Go back to the prior. An estimated noise stays."""
        self._state = self._prior_state()

    def fit(
        self,
        features: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        generator: torch.Generator | None = None,
    ) -> Self:
        """Forget all earlier rows, and learn these.

        Args:
            features: (rows, in_features).
            y: (rows, out_features), or (rows,) for one output.
            sample_weight: (rows,). Weight 3 counts as three copies; at weight 0 a row may be NaN.
            generator: Picks the RBF centres.

        Returns:
            The head itself.
        """
        self._learn(self._prior_state(), 1.0, features, y, sample_weight, generator)
        return self

    def predict(
        self, features: Any, *, return_std: bool = False, include_noise: bool = True
    ) -> dict[str, Tensor]:
        """Predict new rows.

        Args:
            features: (rows, in_features).
            return_std: Also return "variance" and "std".
            include_noise: Count the noise in the variance, and not only the doubt about the
                weights.

        Returns:
            A dict with "mean" and, if asked, "variance" and "std": each (rows, out_features).
        """
        mean, variance = self._moments(features, return_std)
        out = self._out
        if not return_std:
            return {"mean": out(mean)}
        if include_noise:
            for group, noise in enumerate(self._state.noise):
                variance[:, group] += noise
        if variance.shape != mean.shape:
            variance = variance + 0 * mean
        return {"mean": out(mean), "variance": out(variance), "std": out(variance**0.5)}

    def predictive_batch(self, features: Any, *, include_noise: bool = True) -> PredictiveBatch:
        """Predict new rows, with the parts of the variance.

        Args:
            features: (rows, in_features).
            include_noise: Count the noise in the variance, and not only the doubt about the
                weights.

        Returns:
            A `PredictiveBatch` of tensors (rows, out_features). Its `extra` has
            "epistemic_variance", "aleatoric_variance", "posterior_trace" and
            "n_observations_seen".
        """
        state = self._state
        mean, epistemic = map(torch.as_tensor, self._moments(features, True))
        noise = state.factored.noise_variance * include_noise
        extra = {
            "epistemic_variance": epistemic,
            "aleatoric_variance": noise,
            "posterior_trace": state.trace,
            "n_observations_seen": noise.new_tensor(state.count),
            "std": (noise + epistemic).sqrt(),
        }
        extra = {name: self._out(value).expand(mean.shape).clone() for name, value in extra.items()}
        mean = self._out(mean)
        return PredictiveBatch(point=mean, mean=mean, std=extra.pop("std"), extra=extra)

    def sample_weights(self, n_samples: int, *, generator: torch.Generator | None = None) -> Tensor:
        """Draw weights from the posterior.

        Args:
            n_samples: The number of draws.
            generator: The source of randomness; by default torch's own.

        Returns:
            (n_samples, out_features, width), with the intercept last.
        """
        checks.count("n_samples", n_samples)
        post = self._fitted_state().factored
        mean = head.weight_mean(xp, post)
        # The covariance's lower Cholesky factor, found without squaring its condition number.
        upper = torch.linalg.qr(head.weight_root(xp, post).mT, mode="r").R
        lower = upper.mT * upper.diagonal(dim1=1, dim2=2).sign()[:, None]
        device = self._device if generator is None else generator.device
        normals = torch.randn(
            n_samples, *mean.shape, generator=generator, dtype=self._dtype, device=device
        )
        return self._out(head.sample(mean, lower, normals.to(mean)))

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}"

    def _prior_state(self) -> HeadState:
        state = self._state
        prior = replace(state.prior, scale=1.0)
        return HeadState(prior, state.noise, state.jitter, torch.zeros_like(state.gram))

    def _fitted_state(self) -> HeadState:
        if not self._state.fitted:
            raise RuntimeError("this head has not been fitted; call fit first")
        return self._state

    def _learn(
        self,
        state: HeadState,
        forgetting: float,
        features: Any,
        targets: Any,
        sample_weight: Any,
        generator: torch.Generator | None,
    ) -> None:
        x = design = self._features(features)
        rows = x.shape[0]
        y = self._columns("y", targets, rows)
        w = self._weights(sample_weight, rows)
        basis = state.rbf
        if self.rbf_centers:
            refuse_non_finite(w, features=x)
            kept = x if w is None else x[w != 0]
            basis = basis or _rbf.choose(kept, self.rbf_centers, self.rbf_gamma, generator)
            design = _rbf.expand(x, *basis)
        if (summary := state.added(forgetting, design, y, w)) is None:
            refuse_non_finite(w, features=x, y=y)
            raise ValueError("features or y are so large that their squares overflow")
        count = forgetting * state.count + rows
        state = HeadState(
            state.prior, state.noise, state.jitter, summary, count, True, state.tunable, basis
        )
        # Past nn.Module's __setattr__, whose checks cost as much as a row's arithmetic.
        vars(self)["_state"] = (
            replace(state, noise=state.tuned_noise()) if self.auto_noise else state
        )

    def _moments(self, features: Any, with_variance: bool) -> tuple[Any, Any]:
        """The mean (rows, outputs) and the epistemic variance (rows, groups)."""
        state = self._fitted_state()
        x = design = self._features(features)
        if state.rbf:
            design = _rbf.expand(x, *state.rbf)
        mean, variance = state.moments(design, with_variance, self._dtype != torch.float64)
        if not math.isfinite(mean.sum()):
            refuse_non_finite(features=x)
        return mean, variance

    def _export(self) -> dict[str, Tensor]:
        return _records.write(self._state, self.in_features)

    def _import(self, saved: dict[str, Tensor]) -> None:
        inputs = self.rbf_centers or self.in_features
        prior_shape = self.out_features, inputs + self.fit_intercept
        rbf_shape = self.rbf_centers or 0, self.in_features
        self._state = _records.read(saved, prior_shape, inputs, rbf_shape, self._jitter)

    def _from_foreign(self, saved: dict[str, Tensor]) -> dict[str, Tensor]:
        return _records.from_torchregress(saved, self._state)

    def _from_old_pickle(self, state: Record) -> Record:
        old = state.pop("_state")
        state["_jitter"] = old.jitter
        return _records.from_old_pickle(old, state["in_features"])


class RecursiveBayesianHead(BayesianLinearHead):
    """A `BayesianLinearHead` that also learns batch by batch.

    Args:
        in_features: The number of features in a row.
        out_features: The number of targets in a row.
        forgetting_factor: In (0, 1]: what each `partial_fit` call multiplies the weight of the
            earlier rows by.
        forget_prior: Fade the prior too, down to a millionth.
        **options: Those of `BayesianLinearHead`.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int = 1,
        *,
        forgetting_factor: float = 1.0,
        forget_prior: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(in_features, out_features, **options)
        checks.forgetting("forgetting_factor", float(forgetting_factor))
        self.forgetting_factor = float(forgetting_factor)
        self.forget_prior = forget_prior

    def partial_fit(
        self,
        features: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        generator: torch.Generator | None = None,
    ) -> Self:
        """Fade the earlier rows once, then learn these.

        Args:
            features: (rows, in_features).
            y: (rows, out_features), or (rows,) for one output.
            sample_weight: (rows,). Weight 3 counts as three copies; at weight 0 a row may be NaN.
            generator: Picks the RBF centres.

        Returns:
            The head itself.
        """
        state = self._state
        forgetting = self.forgetting_factor
        if self.forget_prior:
            state = replace(state, prior=replace(state.prior, scale=state.prior.scale * forgetting))
        self._learn(state, forgetting, features, y, sample_weight, generator)
        return self


class BLRPredictiveAdapter:
    """Presents a head as a `SupportsPredictiveBatch`.

    Args:
        head: A fitted head.
    """

    def __init__(self, head: BayesianLinearHead) -> None:
        self.head = head

    def predict_distribution(self, X: Any, **kwargs: Any) -> PredictiveBatch:
        """The head's `predictive_batch`.

        Args:
            X: Features, (rows, in_features).
            **kwargs: Only `include_noise` is used.

        Returns:
            A `PredictiveBatch`.
        """
        return self.head.predictive_batch(X, include_noise=bool(kwargs.get("include_noise", True)))
